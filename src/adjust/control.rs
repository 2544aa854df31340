//! What an operator does to a running limiter: reset a key, or change the quota.

use alloc::vec::Vec;

use crate::engine::Host;
use crate::engine::algorithm::Rule;
use crate::{Error, GlobalLimiter, Key, Limiter, Quota};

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

    /// The caller has the turn.
    pub(crate) fn change_quota(&self, quota: Quota, rule: &Rule) {
        Self::change_quotas(&[(self, quota, *rule)]);
    }

    /// The caller has each table's turn. All the quotas come into force before any table is walked, so
    /// that a process which dies during the walks leaves them all changed.
    pub(crate) fn change_quotas(changes: &[(&Self, Quota, Rule)]) {
        changes.iter().for_each(|(limiter, ..)| limiter.engine().finish_change());
        let is_new = |(limiter, quota, _): &&(&Self, Quota, Rule)| {
            Some(*quota) != limiter.engine().current_quota()
        };
        let changes = Vec::from_iter(changes.iter().filter(is_new));
        for (limiter, quota, rule) in &changes {
            limiter.shared.announce_amendment(None);
            limiter.engine().begin_change(*quota, rule);
        }
        for (limiter, ..) in changes {
            limiter.engine().finish_change();
            limiter.shared.end_amendment(None);
            limiter.align_windows();
        }
    }
}

impl GlobalLimiter {
    /// Changes the quota of the limiter and its clones, as [`Control::set_quota`] does.
    ///
    /// ```
    /// use ratecell::{GlobalLimiter, Quota};
    ///
    /// let alerts = GlobalLimiter::new(Quota::per_hour(10))?;
    /// assert!(alerts.check_n(4).is_allowed());
    /// alerts.set_quota(Quota::per_hour(5))?;
    /// assert_eq!(alerts.peek().remaining(), 1);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Control::set_quota`].
    pub fn set_quota(&self, quota: Quota) -> Result<(), Error> {
        self.0.control()?.set_quota(quota)
    }
}

impl Control {
    /// Gives the key its whole budget back, and lifts its lockout. Its open receipts become void.
    pub fn reset(&self, key: impl Key) {
        let Self(limiter) = self;
        let (engine, tag) = (limiter.engine(), limiter.hasher.hash(&key));
        limiter.shared.amend(Some(tag), || {
            let has_slot =
                engine.update_if_present(tag, |it, rule| engine.reset(it, rule)).is_some();
            // Others share a floor, so a key that would start from one needs a slot to owe less.
            if !has_slot
                && let before = engine.peek_quota(tag, 0)
                && before.used() > 0
            {
                let _ =
                    engine.update(tag, 0, None, |it, rule| engine.reset(it, rule).map(|()| before));
            }
            engine.lockouts().inspect(|lockouts| lockouts.lift(tag));
        });
    }

    /// Forgets every key, plans' keys included, with their debts and lockouts, and every floor
    /// that a flood has raised. This call walks the whole table while checks go on.
    pub fn clear(&self) {
        let Self(limiter) = self;
        limiter.shared.amend(None, || {
            let (engine, region) = (limiter.engine(), limiter.region());
            // First, so that the keys which come meanwhile do not start from them.
            engine.clear_floors();
            region.lockouts.iter().for_each(|lockouts| lockouts.clear(limiter.seat()));
            if let Rule::Holders(_) = limiter.cached.rule {
                // Only a reset gives a word a number that none of the permits that are out has.
                for tag in region.table.slots().map(|slot| region.table.tag(slot)) {
                    engine.update_if_present(tag, |it, rule| engine.reset(it, rule));
                }
            } else {
                region.table.clear(limiter.seat());
            }
            // And again, for the keys that were displaced before the walk came to them.
            engine.clear_floors();
        });
    }

    /// Changes the quota of the limiter and its clones. Each key keeps the units that it has in
    /// use. What a lower quota cannot show is remembered until the old one would have paid it off,
    /// so lowering a quota and raising it again refills nobody. Plans keep their own quotas.
    ///
    /// This call walks the whole table, and waits for any other change to end. Checks go on
    /// meanwhile, and each key changes over at some point during the call.
    ///
    /// # Errors
    /// If the algorithm cannot hold the quota, or the handle came from a plan. An algorithm with
    /// rings must keep its period, and a log cannot grow past the count that it was built with.
    /// A calendar and a permit's lease cannot change.
    /// In a mapped file, also if a stopped process keeps another change open for five seconds.
    /// Without the feature `std`, which cannot wait, also if another change is under way.
    pub fn set_quota(&self, quota: Quota) -> Result<(), Error> {
        let (Self(limiter), rule) = (self, self.rule_for(quota)?);
        limiter.turn().map(|_turn| limiter.change_quota(quota, &rule))
    }

    fn rule_for(&self, quota: Quota) -> Result<Rule, Error> {
        let Self(Limiter { shared, cached, .. }) = self;
        if cached.is_plan() {
            return Err(Error::new(
                "a plan's quota is part of its keys and cannot change; make another plan",
            ));
        }
        shared.shape.later_rule(quota)
    }
}
