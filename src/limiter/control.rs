//! What an operator does to a running limiter: reset a key, or change the quota.

use super::site::{Reading, Site};
use super::visit::FirstTime;
use super::{Limiter, Shared};
use crate::algorithm::{Meter, Rule, State, with_meter};
use crate::table::{Cell, Epoch, Slot};
use crate::{Error, Key, Quota};

/// Resets keys and changes the quota of the limiter that it came from.
///
/// ```
/// use ratecell::{Limiter, Quota};
///
/// let limiter = Limiter::builder(Quota::per_hour(100), 1_000).adjustable().build()?;
/// let control = limiter.control()?;
/// assert!(limiter.check_n("ann", 4).is_allowed());
///
/// control.set_quota(Quota::per_hour(10))?;
/// assert_eq!(limiter.peek("ann").remaining(), 6);
/// control.reset("ann");
/// assert_eq!(limiter.peek("ann").remaining(), 10);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Control(Limiter);

impl Limiter {
    /// The handle for resets and quota changes.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::Builder::adjustable).
    pub fn control(&self) -> Result<Control, Error> {
        self.require_adjustable("a reset or a quota change")?;
        Ok(Control(self.clone()))
    }
}

impl Control {
    /// Gives the key its whole budget back, and lifts its lockout.
    pub fn reset(&self, key: impl Key) {
        let Self(limiter) = self;
        let tag = limiter.hasher.hash(&key);
        limiter.visit_if_present(tag, FirstTime::After, |visit| {
            let next = with_meter!(visit.rule, |meter| meter.reset(visit.site.state));
            // A log is cleared in place. A second pass would also clear the charges that the first
            // made room for, and a flood could keep that going.
            if matches!(visit.rule, Rule::Log(_)) { Some(()) } else { limiter.lower(visit, next) }
        });
        if let Some(lockouts) = &limiter.shared.lockouts {
            lockouts.clear(tag, &limiter.shared.timeline);
        }
    }

    /// Changes the quota of the limiter and its clones. Each key keeps the units that it has in
    /// use, up to the new burst, so nobody is refilled. Plans keep their own quotas.
    ///
    /// This call walks the whole table, and waits for any other change to end. Checks go on
    /// meanwhile, and each key changes over at some point during the call.
    ///
    /// # Errors
    /// If the algorithm cannot hold the quota, or the handle came from a plan. An algorithm with
    /// rings must keep its period, and a log cannot grow past the count that it was built with.
    pub fn set_quota(&self, quota: Quota) -> Result<(), Error> {
        let (shared, new_rule) = (&*self.0.shared, self.rule_for(quota)?);
        let change = shared.rules.begin_change();
        if quota != shared.rules.current_quota() {
            let old_rule = shared.rules.current_rule();
            let (old, new) = change.publish(quota, &new_rule);
            for slot in shared.table.slots() {
                while convert(shared, slot, (old, &old_rule), (new, &new_rule)).is_none() {}
            }
        }
        Ok(())
    }

    #[cfg(feature = "policy")]
    pub(crate) fn accepts(&self, quota: Quota) -> bool {
        self.rule_for(quota).is_ok()
    }

    fn rule_for(&self, quota: Quota) -> Result<Rule, Error> {
        let Self(Limiter { shared, epoch, .. }) = self;
        if *epoch == Epoch::PLAN {
            return Err(Error::new(
                "a plan's quota is part of its keys and cannot change; make another plan",
            ));
        }
        shared.shape.later_rule(shared.rules.first_quota(), quota)
    }
}

/// Leaves nothing of the old epoch in `slot`, or returns `None` if a race got in the way.
fn convert(shared: &Shared, slot: Slot, old: (Epoch, &Rule), new: (Epoch, &Rule)) -> Option<()> {
    let Shared { table, timeline, .. } = shared;
    let cell = table.cell(slot);
    let seen = cell.load();
    if seen.is_pending() {
        // Its thread may have read the old rule. It will start again.
        return cell.replace(seen, Cell::VACANT).then_some(());
    }
    let Some(word) = seen.word_in(old.0) else { return Some(()) };
    if table.vacate_if_free(slot, shared) {
        return Some(());
    }
    let state = State { word, ring: table.ring(slot), now: timeline.now() };
    let site = Site { cell, seen, epoch: new.0, state, reading: Reading::After };
    table.raise_mark(slot, old.1.idle_at(word, state.ring));
    with_meter!(old.1, |meter| site.commit(meter, new.1.carry_over(old.1, state), || ()))
}
