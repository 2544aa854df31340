//! Carries one key's usage from one plan to another.

use crate::engine::Timing;
use crate::engine::algorithm::{Due, Owed, Rule, with_meter};
use crate::time::{self, SECOND};
use crate::{Key, Limiter};

impl Limiter {
    /// Counts what `key` has used in `from` against its budget here, up to the burst. Call it when a
    /// client changes [plan](Self::plan). It raises the use and never adds to it, so it is safe to
    /// repeat.
    ///
    /// ```
    /// use ratecell::{Limiter, Quota};
    ///
    /// let free = Limiter::new(Quota::per_day(10), 1_000)?;
    /// let paid = free.plan(Quota::per_day(1_000))?;
    /// assert!(paid.check_n("ann", 7).is_allowed());
    /// free.carry_usage("ann", &paid);
    /// assert_eq!(free.peek("ann").remaining(), 3);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn carry_usage(&self, key: impl Key, from: &Self) {
        let (engine, old) = (self.engine(), from.engine().peek_quota(from.hasher.hash(&key), 0));
        // Holders would give permits back to `from`, and the copies would stay until they lapse.
        if old.used() == 0 || from.quota().is_in_flight() || self.quota().is_in_flight() {
            return;
        }
        let has_same_periods = from.quota().has_periods_of(self.quota());
        // A key that finds no slot is forgotten.
        let _ = engine.update(self.hasher.hash(&key), 0, None, |mut snapshot, rule| {
            (snapshot.state.now, snapshot.timing) = (self.shared.timeline.now(), Timing::After);
            let (had, now) = (rule.owed(snapshot.state), snapshot.state.now);
            if let Rule::Fixed(fixed) = rule
                && rule.has_calendar()
                && has_same_periods
                && snapshot.seen.is_pending()
            {
                // The key keeps its billing day. The second allows for the time since it was read.
                let left = time::ticks(old.reset_after()).saturating_sub(SECOND);
                snapshot.state.word = fixed.word_until(now + left, had.whole_units());
            }
            let missing = Owed::units(old.used().min(rule.limit())).beyond(had);
            let next = rule.take_on(snapshot.state, Due::shown(missing), 0).word;
            with_meter!(rule, |meter| snapshot.restate(meter, next))
        });
    }
}
