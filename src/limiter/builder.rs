//! Settings, checked once, and the allocation of everything that a limiter will use.

use alloc::format;
use alloc::sync::Arc;
use core::time::Duration;

use super::shape::Shape;
use super::{GlobalLimiter, Limiter, Lockout, Shared, WhenFull};
use crate::clock::{Home, SharedTime, Timeline};
use crate::engine::table::Geometry;
use crate::engine::{CachedRule, Config, Layout};
use crate::key::KeyHasher;
use crate::storage::Storage;
use crate::time::Ticks;
use crate::{Algorithm, Clock, Error, ErrorKind, Settings};

const MAX_RING_BYTES: u64 = 4 << 30;

/// The settings of a [`Limiter`].
///
/// ```
/// use ratecell::{Algorithm, Limiter, Quota, WhenFull};
///
/// let limiter = Limiter::builder(Quota::per_minute(100), 100_000)
///     .algorithm(Algorithm::SlidingWindowCounter)
///     .when_full(WhenFull::Shared(Quota::per_second(1_000)))
///     .build()?;
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) capacity: usize,
    pub(super) shape: Shape,
    pub(super) when_full: WhenFull,
    /// How many spill cells the table takes over from a file of version 1.
    pub(super) spilled: usize,
    /// Whether the table has floors even if it does not bend, since it takes over another's.
    pub(super) keeps_floors: bool,
    /// How many keys it takes over, from all tables together.
    #[cfg_attr(not(any(feature = "file", feature = "policy")), allow(dead_code))]
    pub(super) inherited_keys: usize,
    pub(super) clock: Clock,
    pub(super) seed: Option<u64>,
    pub(super) lockout: Option<Lockout>,
    /// These two come from the table whose debts this one takes over: how it hashed keys, and the
    /// start of its life with the last time that it saw.
    pub(super) hasher: Option<KeyHasher>,
    pub(super) life: Option<(i64, Ticks)>,
    pub(super) purpose: Purpose,
    #[cfg(feature = "file")]
    pub(super) paths: super::file::Paths,
    /// Whether [`adjustable`](Self::adjustable) was called. A mapped table is adjustable without that.
    #[cfg_attr(
        not(all(feature = "file", any(target_os = "linux", target_os = "macos"))),
        allow(dead_code)
    )]
    pub(super) asks_for_refunds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Keys,
    OneKey,
    /// A policy's bans, whose terms the policy has checked.
    #[cfg_attr(not(feature = "policy"), allow(dead_code))]
    LockoutsAlone,
}

impl Settings {
    /// Starts a limiter with these settings, for up to `capacity` keys in debt at one time.
    pub fn builder(self, capacity: usize) -> Builder {
        Builder {
            capacity,
            shape: Shape::new(self),
            when_full: WhenFull::default(),
            spilled: 0,
            keeps_floors: false,
            inherited_keys: 0,
            clock: Clock::default(),
            seed: None,
            lockout: None,
            hasher: None,
            life: None,
            purpose: Purpose::Keys,
            #[cfg(feature = "file")]
            paths: Default::default(),
            asks_for_refunds: false,
        }
    }
}

impl Builder {
    /// How the quota is counted. The default is [`Algorithm::Gcra`], unless the quota follows a
    /// calendar or limits requests in flight.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.shape.settings.algorithm = algorithm;
        self
    }

    /// What a new key meets when the table is full. The default is [`WhenFull::Spill`].
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// A [`ManualClock`](crate::ManualClock) or a [`CachedClock`](crate::CachedClock) in place of
    /// the system's.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Fixes where keys land in the table, for repeatable tests. Leave it random in production:
    /// whoever knows the seed can pick keys that crowd out another.
    ///
    /// Without the feature `std` every limiter needs a seed. Draw it at random, and keep it secret.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Refills an [`Algorithm::TokenBucket`] in whole batches, at multiples of `interval` since the
    /// Unix epoch. A batch is the quota's rate times `interval`, and must be a whole number.
    pub fn refill_every(mut self, interval: Duration) -> Self {
        self.shape.settings.refill_every = Some(interval);
        self
    }

    /// Counts an [`Algorithm::SlidingWindowCounter`] in up to 63 steps a period, such as six of 10 s
    /// for a minute. That is closer to the exact log, and takes a ring of counts for each slot.
    ///
    /// An [`Algorithm::StrictWindow`] has 20 unless this sets another number, which need not divide
    /// the period.
    pub fn sub_buckets(mut self, count: u32) -> Self {
        self.shape.settings.sub_buckets = Some(count);
        self
    }

    /// Locks out keys that are denied too often. It takes a second table of the same capacity.
    pub fn lockout(self, lockout: Lockout) -> Self {
        Self { lockout: Some(lockout), ..self }
    }

    /// Allows what can lower a debt: [`Limiter::ledger`], [`Limiter::waiter`], [`Limiter::control`]
    /// and [`Limits`](crate::Limits). It takes 54 more bytes a key, and checks are as fast.
    pub fn adjustable(mut self) -> Self {
        (self.shape.is_adjustable, self.asks_for_refunds) = (true, true);
        self
    }

    #[cfg(feature = "redis")]
    pub(crate) fn with_settings(mut self, settings: Settings) -> Self {
        self.shape.settings = settings;
        self
    }

    /// Whether a table with these settings can stand for one that is `wanted`, given that quota.
    #[cfg(any(feature = "file", feature = "policy"))]
    pub(crate) fn can_serve(&self, wanted: &Self) -> bool {
        let (has, wants) = (self.shape.settings, wanted.shape.settings);
        Settings { quota: wants.quota, sub_buckets: wants.sub_buckets, ..has } == wants
            && has.parts() == wants.parts()
            && self.capacity >= wanted.capacity
            && (self.when_full, self.lockout) == (wanted.when_full, wanted.lockout)
            && self.shape.later_rule(wants.quota).is_ok()
    }

    #[cfg(any(feature = "file", feature = "policy"))]
    pub(crate) fn quota(&self) -> crate::Quota {
        self.shape.settings.quota
    }

    #[cfg(feature = "policy")]
    pub(crate) fn asked_capacity(&self) -> usize {
        self.capacity
    }

    /// A limiter that is only used for its table of lockouts.
    #[cfg(feature = "policy")]
    pub(crate) fn for_lockouts(terms: Lockout, capacity: usize) -> Self {
        let builder =
            Limiter::builder(crate::Quota::per_second(1), capacity).lockout(terms).adjustable();
        Self { purpose: Purpose::LockoutsAlone, ..builder.when_full(WhenFull::Deny) }
    }

    /// The memory that [`build`](Self::build) would take, without taking it.
    ///
    /// # Errors
    /// As for `build`.
    pub fn memory_bytes(&self) -> Result<usize, Error> {
        bytes_for(&self.layout()?)
    }

    /// Allocates the table. The first limiter on the CPU's counter takes 2 ms more, to measure it.
    ///
    /// # Errors
    /// If a setting is out of range, two do not go together, the memory is not there, or a file
    /// cannot be used. Without the feature `std`, also if no [`clock`](Self::clock) or no
    /// [`seed`](Self::seed) was given. The message names the cause and what is allowed.
    pub fn build(self) -> Result<Limiter, Error> {
        let layout = self.layout()?;
        #[cfg(feature = "file")]
        if self.paths != Default::default() {
            return self.build_with_files();
        }
        self.build_on_heap(&layout)
    }

    pub(super) fn build_on_heap(&self, layout: &Layout) -> Result<Limiter, Error> {
        let home = Arc::new(crossbeam_utils::CachePadded::new(SharedTime::default()));
        self.start_in(home, Storage::on_heap(layout)?)
    }

    /// Makes a new limiter in zeroed memory that nobody else can see yet.
    pub(super) fn start_in(&self, home: Arc<dyn Home>, storage: Storage) -> Result<Limiter, Error> {
        home.time().begin(&self.clock)?;
        if let Some((origin, last_seen)) = self.life {
            home.time().resume(&self.clock, origin, last_seen)?;
        }
        let timeline = Timeline::join(self.clock.clone(), home)?;
        Ok(self.assemble(timeline, self.key_hasher()?, storage)?.formatted())
    }

    fn key_hasher(&self) -> Result<KeyHasher, Error> {
        let chosen = self.hasher.clone().or_else(|| self.seed.map(KeyHasher::seeded));
        chosen.map_or_else(KeyHasher::unseeded, Ok)
    }

    /// A limiter in memory that a model brings, which the first of its users formats.
    #[cfg(ratecell_loom)]
    pub(crate) fn build_in(
        &self,
        is_first: bool,
        storage: impl FnOnce(&Layout) -> Storage,
    ) -> Result<Limiter, Error> {
        let (timeline, layout) = (Timeline::start(self.clock.clone())?, self.layout()?);
        let limiter = self.assemble(timeline, self.key_hasher()?, storage(&layout))?;
        Ok(if is_first { limiter.formatted() } else { limiter })
    }

    pub(super) fn assemble(
        &self,
        timeline: Timeline,
        hasher: KeyHasher,
        storage: Storage,
    ) -> Result<Limiter, Error> {
        let is_in_a_file = storage.shared_memory().is_some();
        let shape = Shape { origin: timeline.origin(), is_in_a_file, ..self.shape };
        let (config, layout) = self.plan_out(&shape)?;
        let shared = Shared {
            storage,
            timeline,
            config,
            shape,
            hasher: hasher.clone(),
            capacity: self.capacity,
            when_full: self.when_full,
            lockout: self.lockout,
            purpose: self.purpose,
            memory_bytes: bytes_for(&layout)?,
            #[cfg(feature = "file")]
            saving: None,
            changing: Default::default(),
            listener: Default::default(),
        };
        let cached = CachedRule::own(config.first_rule, 0, &config);
        let limiter =
            Limiter { shared: Arc::new(shared), hasher, cached, quota: shape.settings.quota };
        limiter.align_windows();
        Ok(limiter)
    }

    /// Builds a limiter without keys. The capacity and the seed's value do not matter.
    ///
    /// # Errors
    /// As for [`build`](Self::build), or if a lockout, `adjustable` or `when_full` was asked for.
    /// A keyed limiter with the key `()` has those.
    pub fn build_global(self) -> Result<GlobalLimiter, Error> {
        if self.shape.settings.quota.is_in_flight() {
            return Err(Error::new(
                "a limiter without keys has no ledger to give permits; use `build` and the key `()`",
            ));
        }
        let is_adjustable = self.shape.is_adjustable;
        #[cfg(feature = "file")]
        let is_adjustable = is_adjustable && self.paths.mapped.is_none();
        let admits_untracked = matches!(self.when_full, WhenFull::Allow | WhenFull::Shared(_));
        if self.lockout.is_some() || is_adjustable || admits_untracked {
            return Err(Error::new(
                "a limiter without keys has no `lockout`, `adjustable` or `when_full`; use `build` and the key `()`",
            ));
        }
        let mut one_key = Self { capacity: 1, purpose: Purpose::OneKey, ..self };
        one_key.shape.is_adjustable = true;
        Ok(GlobalLimiter(one_key.when_full(WhenFull::Deny).build()?))
    }

    /// Validates every setting.
    pub(super) fn layout(&self) -> Result<Layout, Error> {
        Ok(self.plan_out(&self.shape)?.1)
    }

    fn plan_out(&self, shape: &Shape) -> Result<(Config, Layout), Error> {
        let Settings { quota, algorithm, .. } = shape.settings;
        let (capacity, most) = (self.capacity, Geometry::MAX_CAPACITY);
        if self.purpose != Purpose::LockoutsAlone {
            self.lockout.map_or(Ok(()), Lockout::validate)?;
        }
        let strikes = self.lockout.map(Lockout::strikes);
        let first_rule = shape.first_rule()?;
        let fallback = self.when_full.fallback()?;
        if !(1..=most).contains(&capacity) {
            return Err(Error::new(format!(
                "the capacity is {capacity}; it must be from 1 to {most} keys"
            )));
        }
        let table = match self.purpose {
            Purpose::Keys => Geometry::new(capacity, first_rule.ring_words(), shape.is_adjustable),
            Purpose::OneKey | Purpose::LockoutsAlone => {
                Geometry::for_one_key(first_rule.ring_words())
            }
        };
        let ring_bytes = (table.all_ring_words() as u64).saturating_mul(8);
        if ring_bytes > MAX_RING_BYTES {
            return Err(Error::new(format!(
                "{algorithm} at {quota} needs {} MiB of rings for a capacity of {capacity}, and the most is {} MiB; \
                 gcra needs none, nor does sliding-window-counter without sub-buckets",
                ring_bytes >> 20,
                MAX_RING_BYTES >> 20,
            )));
        }
        let lockouts =
            strikes.map(|_| Geometry::new(capacity, 0, shape.is_adjustable).without_notes());
        let bends = self.when_full == WhenFull::Spill;
        let has_floors = bends || self.keeps_floors;
        Ok((
            Config { first_rule, first_quota: quota, strikes, bends, fallback },
            Layout { table, lockouts, spilled: self.spilled, has_floors },
        ))
    }
}

fn bytes_for(layout: &Layout) -> Result<usize, Error> {
    usize::try_from(layout.words().saturating_mul(8) + size_of::<Shared>() as u64).map_err(|_| {
        Error::of(ErrorKind::Memory, "the capacity is too large for this machine's address space")
    })
}
