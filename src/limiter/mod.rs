//! The limiter's public face and its set-up: it gives the engine memory, a clock and hashed keys.

mod align;
mod builder;
mod check;
#[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
pub(crate) mod debts;
#[cfg(feature = "file")]
pub(crate) mod file;
mod global;
#[cfg_attr(not(feature = "std"), path = "no_listener.rs")]
pub(crate) mod listener;
mod lockout;
mod shape;
#[cfg_attr(not(feature = "std"), path = "turn_or_refuse.rs")]
mod turn;
mod when_full;

use alloc::format;
use alloc::sync::Arc;
use core::fmt;

pub use builder::Builder;
pub use check::Prepared;
pub use global::GlobalLimiter;
pub use lockout::Lockout;
pub use when_full::WhenFull;

use crate::clock::Timeline;
use crate::engine::algorithm::{Fixed, Rule};
use crate::engine::table::Table;
use crate::engine::{CachedRule, Config, Engine, Host, Region};
use crate::key::KeyHasher;
use crate::platform::hint::unlikely;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::setup::Capability;
use crate::storage::Storage;
use crate::time::Ticks;
use crate::{Algorithm, Clock, ClockSource, Error, Quota, Settings};
use shape::Shape;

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
    pub(crate) shared: Arc<Shared>,
    pub(crate) hasher: KeyHasher,
    pub(crate) cached: CachedRule,
    /// The quota of `cached`.
    quota: Quota,
}

/// What a limiter shares with its clones and plans.
pub(crate) struct Shared {
    pub(crate) storage: Storage,
    pub(crate) timeline: Timeline,
    config: Config,
    pub(crate) shape: Shape,
    hasher: KeyHasher,
    capacity: usize,
    when_full: WhenFull,
    lockout: Option<Lockout>,
    #[cfg_attr(not(any(feature = "file", feature = "policy")), allow(dead_code))]
    purpose: builder::Purpose,
    memory_bytes: usize,
    /// Taken by quota changes and transfers of debts, never by checks.
    changing: Arc<turn::Lock>,
    #[cfg(feature = "file")]
    saving: Option<Box<file::Saving>>,
    pub(crate) listener: listener::Slot,
}

impl Host for Limiter {
    #[inline(always)]
    fn region(&self) -> &Region<'_> {
        self.shared.storage.region()
    }

    #[inline(always)]
    fn config(&self) -> &Config {
        &self.shared.config
    }

    #[inline(always)]
    fn cached_rule(&self) -> &CachedRule {
        &self.cached
    }

    #[inline(always)]
    fn loose_now(&self) -> Ticks {
        self.shared.timeline.loose_now()
    }

    #[inline(always)]
    fn running_now(&self) -> Option<Ticks> {
        self.shared.timeline.running_now()
    }

    #[inline(always)]
    fn stands_still(&self) -> bool {
        self.shared.timeline.stands_still()
    }

    #[inline(always)]
    fn now(&self) -> Ticks {
        self.shared.timeline.now()
    }

    #[inline(always)]
    fn can_step_back(&self) -> bool {
        self.shared.timeline.can_step_back()
    }

    #[inline(always)]
    fn draw_ticket(&self, counter: &AtomicU64) -> u64 {
        self.shared.storage.tickets.draw(counter)
    }

    #[inline(always)]
    fn seat(&self) -> u64 {
        self.shared.storage.shared_memory().map_or(0, |memory| {
            // Marked cold, or a limiter on the heap would also save registers for this call.
            unlikely();
            memory.seat()
        })
    }

    fn has_died(&self, seat: u64) -> bool {
        self.shared.storage.shared_memory().is_some_and(|memory| memory.has_died(seat))
    }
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
        Settings::from(quota).builder(capacity)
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
    /// that the limiter was built with, and a log's count no larger. A limiter that was built for a
    /// calendar takes plans with any calendar.
    pub fn plan(&self, quota: Quota) -> Result<Self, Error> {
        let Shared { shape, hasher, config, .. } = &*self.shared;
        let cached = CachedRule::plan(shape.plan_rule(quota)?, config);
        self.region().header.overflow.note_plan(&cached.rule);
        Ok(Self { shared: self.shared.clone(), hasher: hasher.derive(quota), cached, quota })
    }

    /// This limiter or plan, for keys whose months start on `day`. The 31st falls on a shorter
    /// month's last day.
    ///
    /// The budgets are the same ones. The day counts when a key's first charge opens a month, so a
    /// new day takes effect after the present month, and refills nobody. This call does not allocate.
    ///
    /// ```
    /// # #[cfg(feature = "calendar")] {
    /// use ratecell::{Limiter, Quota};
    ///
    /// let tokens = Limiter::new(Quota::per_month(1_000_000), 10_000)?;
    /// assert!(tokens.billing_day(17)?.check_n("acme", 400_000).is_allowed());
    /// assert_eq!(tokens.peek("acme").remaining(), 600_000);
    /// # }
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the quota's period is not a month, or the day is not from 1 to 31.
    pub fn billing_day(&self, day: u8) -> Result<Self, Error> {
        let mut billed = Self { quota: self.quota.billing_day(day)?, ..self.clone() };
        if let Rule::Fixed(Fixed { periods: Some(periods), .. }) = &mut billed.cached.rule
            && let Some(calendar) = billed.quota.calendar()
        {
            periods.calendar = calendar;
        }
        Ok(billed)
    }

    /// [`billing_day`](Self::billing_day) for a day that comes with a request, and must not fail it.
    /// A day out of range counts as the nearest. `None` if there is no day, or the period is no month.
    #[cfg(any(feature = "policy", ratecell_loom))]
    #[inline(always)]
    pub(crate) fn billed_on(&self, day: Option<u8>) -> Option<Self> {
        let day = day.filter(|_| self.quota.is_monthly())?;
        self.billing_day(day.clamp(1, 31)).ok()
    }

    /// The quota in force.
    #[inline]
    pub fn quota(&self) -> Quota {
        if self.engine().is_up_to_date() {
            self.quota
        } else {
            let current = self.engine().current_quota().unwrap_or(self.shared.shape.settings.quota);
            // This handle may have a billing day of its own.
            self.quota.with_numbers(current.numbers())
        }
    }

    /// The algorithm.
    #[inline]
    pub fn algorithm(&self) -> Algorithm {
        self.shared.shape.settings.algorithm
    }

    /// The quota in force, with how it is counted.
    pub fn settings(&self) -> Settings {
        Settings { quota: self.quota(), ..self.shared.shape.settings }
    }

    /// How many keys may be in debt at one time with every decision exact, plans included. It is
    /// more than was asked for if the table has been joined, or has taken over debts that needed more.
    pub fn capacity(&self) -> usize {
        self.shared.capacity
    }

    /// The size of the table and all that lies beside it. It never changes.
    pub fn memory_bytes(&self) -> usize {
        self.shared.memory_bytes
    }

    /// How many slots are taken, plans included. This reads the whole table.
    pub fn keys_in_debt(&self) -> usize {
        self.table().count_taken(self.engine())
    }

    /// How many new keys have [started with part of their burst used](WhenFull::Spill), plans' keys
    /// included. It counts for all who share the table, from when that was made. If it rises, the
    /// capacity is too small.
    pub fn began_in_debt(&self) -> u64 {
        // Relaxed: only a count.
        self.region().header.began_in_debt.load(Ordering::Relaxed)
    }

    /// Whether a new key may still begin in debt.
    #[cfg(feature = "tracing")]
    pub(crate) fn has_unpaid_floors(&self) -> bool {
        self.engine().has_unpaid_floors(self.loose_now())
    }

    /// What a new key meets when this table is full.
    pub fn when_full(&self) -> WhenFull {
        self.shared.when_full
    }

    /// The terms on which keys are locked out, if they are.
    pub fn lockout(&self) -> Option<Lockout> {
        self.shared.lockout
    }

    /// The clock.
    pub fn clock(&self) -> &Clock {
        self.shared.timeline.clock()
    }

    /// Which clock is in use.
    pub fn clock_source(&self) -> ClockSource {
        self.clock().source()
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Engine<'_, Self> {
        Engine(self)
    }

    /// This handle under the quota now in force, so that its checks take the usual path.
    #[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
    pub(crate) fn caught_up(&self) -> Self {
        // If another change comes between the two, the handle is merely out of date.
        let (changes, quota) =
            (self.region().header.rules.changes(), self.engine().current_quota());
        match quota.and_then(|quota| Some((quota, self.shared.shape.later_rule(quota).ok()?))) {
            Some((quota, rule)) => Self {
                cached: CachedRule::own(rule, changes, self.config()),
                quota,
                ..self.clone()
            },
            None => self.clone(),
        }
    }

    /// The settings that the table was built with.
    #[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
    pub(crate) fn as_builder(&self) -> Builder {
        let Shared { shape, capacity, when_full, lockout, purpose, .. } = *self.shared;
        Builder {
            shape,
            when_full,
            lockout,
            purpose,
            spilled: self.region().spilled.len(),
            keeps_floors: !self.region().floors.is_empty(),
            clock: self.clock().clone(),
            hasher: Some(self.shared.hasher.clone()),
            ..shape.settings.builder(capacity)
        }
    }

    /// Makes a new limiter's region of zeros ready for use.
    fn formatted(self) -> Self {
        self.region().format(self.quota, &self.cached.rule);
        self
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> &Table<'_> {
        &self.region().table
    }

    #[inline]
    pub(crate) fn can(&self, capability: Capability) -> bool {
        self.algorithm().can(capability)
    }

    pub(crate) fn require_adjustable(&self, what: &str) -> Result<(), Error> {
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
