//! A limiter joined to its traffic, with every answer checked.

use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use ratecell::Quota;

use super::contenders::{Contender, Library, Size, assert_enforces};
use super::keys::{BenchKey, Traffic};

/// Checks in one step of a load: enough to hide the harness's own work between steps.
pub const STEP: usize = 2048;

/// The state that the keys are kept in while they are timed.
#[derive(Clone, Copy, PartialEq)]
pub enum Regime {
    /// Allowed, and never paid up, so that every limiter has to hold every key.
    InDebt,
    /// Allowed, and paid up again before the next request, so that a slot may be given away.
    Idle,
    Denied,
}

impl Regime {
    pub fn quota(self) -> Quota {
        match self {
            Self::InDebt => Quota::per_second(100).burst(2_000_000_000),
            Self::Idle => Quota::per_second(100_000_000),
            Self::Denied => Quota::per_day(1),
        }
    }

    /// Shows each key to the limiter once, leaving it in this state.
    pub fn prepare<K: BenchKey>(self, limiter: &dyn Contender<K>, keys: &[K]) {
        // 1,000 s of debt outlasts any run.
        let cost = if self == Self::InDebt { 100_000 } else { 1 };
        let allowed = keys.iter().all(|&key| limiter.charge(key, cost));
        assert!(allowed, "a key's first request should be allowed");
    }
}

type Step<'a> = dyn Fn(&mut Rng) -> usize + Sync + 'a;

pub struct Load<'a> {
    name: &'static str,
    allowed_per_step: usize,
    step: Box<Step<'a>>,
}

impl<'a> Load<'a> {
    /// A library in its default configuration, sized for the traffic's keys.
    pub fn of<K: BenchKey>(library: Library, traffic: &'a Traffic<K>, regime: Regime) -> Self {
        assert_enforces::<K>(library.name(), |quota| library.build(quota, Size::Holds(2)));
        let limiter = library.build(regime.quota(), Size::Holds(traffic.keys.len()));
        Self::known_keys(library.name(), limiter, traffic, regime)
    }

    pub fn known_keys<K: BenchKey>(
        name: &'static str,
        limiter: Box<dyn Contender<K>>,
        traffic: &'a Traffic<K>,
        regime: Regime,
    ) -> Self {
        regime.prepare(&*limiter, &traffic.keys);
        // Each step starts at a random place, so that threads do not follow one another.
        let step = move |rng: &mut Rng| {
            let start = rng.usize(..=traffic.requests.len() - STEP);
            limiter.check_each(&traffic.requests[start..start + STEP])
        };
        Self {
            name,
            allowed_per_step: if regime == Regime::Denied { 0 } else { STEP },
            step: Box::new(step),
        }
    }

    /// Keys that never recur, each allowed 1,000 a second, with `capacity` keys of room.
    pub fn new_keys(library: Library, capacity: usize, clean_up_every: Option<u64>) -> Self {
        let limiter = library.build::<u64>(Quota::per_second(1000), Size::Bounded(capacity));
        let next = AtomicU64::new(0);
        let step = move |_: &mut Rng| {
            // Relaxed: the counter only hands out distinct ranges.
            let first = next.fetch_add(STEP as u64, Ordering::Relaxed);
            if clean_up_every.is_some_and(|keys| first % keys < STEP as u64) {
                limiter.clean_up();
            }
            let keys: [u64; STEP] = std::array::from_fn(|offset| u64::nth(first + offset as u64));
            limiter.check_each(&keys)
        };
        Self { name: library.name(), allowed_per_step: STEP, step: Box::new(step) }
    }

    /// Makes `STEP` checks, and panics if any answer is not the expected one.
    pub fn step(&self, rng: &mut Rng) {
        let allowed = (self.step)(rng);
        assert_eq!(
            allowed, self.allowed_per_step,
            "{} allowed the wrong number of {STEP} requests",
            self.name
        );
    }
}
