//! The keyed limiter: a table, a rule and a clock, put together.

mod batch;
mod builder;
mod check;
mod control;
mod global;
#[cfg(any(feature = "policy", ratecell_loom))]
mod inherit;
pub(crate) mod joint;
mod joint_wait;
mod ledger;
mod lockout;
mod overflow;
mod pace;
mod quick;
mod rules;
mod site;
mod visit;
mod wait;

use std::fmt;
use std::sync::Arc;

pub use builder::Builder;
pub use control::Control;
pub use global::GlobalLimiter;
pub use joint::Limits;
pub use joint_wait::{JointReservation, JointWaiter};
pub use ledger::{Ledger, Receipt, Settlement};
pub use lockout::Lockout;
pub use overflow::WhenFull;
pub use pace::Paced;
#[cfg(feature = "tokio")]
pub use pace::PacedStream;
pub use wait::{Reservation, Waiter};

use crate::algorithm::{Rule, Shape};
use crate::clock::Timeline;
use crate::key::KeyHasher;
use crate::table::{Epoch, Table};
use crate::{Algorithm, Clock, ClockSource, Error, Quota};
use lockout::Lockouts;
use overflow::Overflow;
use rules::Rules;

/// A rate limiter with a budget for each key, in a table of fixed size.
///
/// Checks take no lock and never allocate. Clones share the table.
///
/// ```
/// use ratecell::{Limiter, Quota};
///
/// let limiter = Limiter::new(Quota::per_hour(2), 100_000)?;
/// assert!(limiter.check("ann").is_allowed());
/// assert!(limiter.check("ann").is_allowed());
///
/// let third = limiter.check("ann");
/// assert!(!third.is_allowed());
/// println!("try again in {:?}", third.retry_after());
/// assert!(limiter.check("bob").is_allowed());
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone)]
pub struct Limiter {
    shared: Arc<Shared>,
    hasher: KeyHasher,
    /// A plan's rule, or the one that the limiter was built with.
    rule: Rule,
    /// The epoch of words written under `rule`.
    epoch: Epoch,
    /// The largest cost that a check may try without looking for a lockout.
    quick_limit: u64,
    /// All ones, or zero for a plan: a mask spares each check a branch.
    heeds_changes: u64,
    /// The quota of `rule`.
    quota: Quota,
}

/// What a limiter shares with its clones and plans.
struct Shared {
    table: Table,
    timeline: Timeline,
    rules: Rules,
    lockouts: Option<Lockouts>,
    overflow: Overflow,
    shape: Shape,
    hasher: KeyHasher,
    capacity: usize,
    memory_bytes: usize,
}

impl Limiter {
    /// A GCRA limiter on the system clock, for up to `capacity` keys in debt at one time.
    ///
    /// # Errors
    /// As for [`Builder::build`].
    pub fn new(quota: Quota, capacity: usize) -> Result<Self, Error> {
        Self::builder(quota, capacity).build()
    }

    /// Starts a limiter with other settings.
    pub fn builder(quota: Quota, capacity: usize) -> Builder {
        Builder::new(quota, capacity)
    }

    fn over(
        shared: Arc<Shared>,
        hasher: KeyHasher,
        epoch: Epoch,
        quota: Quota,
        rule: Rule,
    ) -> Self {
        let quick_limit = if shared.lockouts.is_none() { rule.limit() } else { 0 };
        let heeds_changes = if epoch == Epoch::PLAN { 0 } else { u64::MAX };
        Self { shared, hasher, rule, epoch, quick_limit, heeds_changes, quota }
    }

    /// A limiter with another quota in the same table.
    ///
    /// The plan is part of each key's identity: a key has one budget under equal plans, and starts
    /// fresh under another. Make a plan once and keep it.
    ///
    /// ```
    /// use ratecell::{Limiter, Quota};
    ///
    /// let free = Limiter::new(Quota::per_minute(10), 100_000)?;
    /// let paid = free.plan(Quota::per_minute(1_000))?;
    /// assert_eq!(paid.check("ann").remaining(), 999);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the algorithm cannot hold the quota. With a window algorithm, the period must be the one
    /// that the limiter was built with, and a log's count no larger.
    pub fn plan(&self, quota: Quota) -> Result<Self, Error> {
        let Shared { shape, rules, hasher, .. } = &*self.shared;
        let rule = shape.later_rule(rules.first_quota(), quota)?;
        shape.require_same_period(rules.first_quota(), quota)?;
        Ok(Self::over(self.shared.clone(), hasher.derive(quota), Epoch::PLAN, quota, rule))
    }

    /// The quota in force.
    #[inline]
    pub fn quota(&self) -> Quota {
        if self.keeps_its_rule() { self.quota } else { self.shared.rules.current_quota() }
    }

    /// The algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.shared.shape.algorithm
    }

    /// How many keys may be in debt at one time, plans included.
    pub fn capacity(&self) -> usize {
        self.shared.capacity
    }

    /// The size of the table and all that lies beside it. It never changes.
    pub fn memory_bytes(&self) -> usize {
        self.shared.memory_bytes
    }

    /// How many slots are taken, plans included. This reads the whole table.
    pub fn keys_in_debt(&self) -> usize {
        self.shared.table.count_taken(&*self.shared)
    }

    /// The clock.
    pub fn clock(&self) -> &Clock {
        self.shared.timeline.clock()
    }

    /// Which clock is in use.
    pub fn clock_source(&self) -> ClockSource {
        self.clock().source()
    }

    /// Whether `self.rule` is in force, and right for any cell of this key read before the call.
    #[inline(always)]
    fn keeps_its_rule(&self) -> bool {
        self.shared.rules.changes() & self.heeds_changes == 0
    }

    fn require_adjustable(&self, what: &str) -> Result<(), Error> {
        if self.shared.shape.is_adjustable {
            return Ok(());
        }
        Err(Error::new(format!(
            "{what} can lower a debt, so build the limiter with `.adjustable()`"
        )))
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("quota", &self.quota())
            .field("algorithm", &self.algorithm())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
