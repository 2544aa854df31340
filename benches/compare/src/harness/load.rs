//! A limiter joined to its traffic, with every answer checked.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use fastrand::Rng;
use hdrhistogram::Histogram;
use ratecell::Quota;

use super::keys::{BenchKey, Traffic};
use super::threads::in_parallel;
use crate::contenders::{Boxed, Contender, Entrant, Size};

/// The most checks in one step of a load: enough to hide the harness's own work between steps.
pub const LONGEST_STEP: usize = 2048;
/// Only one check in this many is timed singly, so that the timer barely eases the contention.
/// It is a prime, so that it does not keep missing work that comes with every 64th check.
const SAMPLE_EVERY: usize = 17;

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
        assert!(limiter.charge_each(keys, cost), "a key's first request should be allowed");
    }
}

/// What one thread keeps for one turn. Threads share nothing that they write but the limiter.
pub struct Worker {
    index: usize,
    rng: Rng,
    /// The new keys that this thread has left to use, by their indices from here on.
    next_key: Option<u64>,
    keys_since_clean_up: usize,
    keys: [u64; LONGEST_STEP],
    /// While this is set, single checks are timed into it, in nanoseconds.
    pub latencies: Option<Histogram<u64>>,
}

impl Worker {
    pub fn new(index: usize) -> Self {
        let (rng, keys) = (Rng::new(), [0; LONGEST_STEP]);
        Self { index, rng, next_key: None, keys_since_clean_up: 0, keys, latencies: None }
    }

    /// Fills the start of `keys` with keys that no thread has had before.
    fn draw_new_keys(&mut self, count: usize) {
        // Relaxed: the counter only hands out distinct ranges, one for a thread's whole turn.
        static NEXT_RANGE: AtomicU64 = AtomicU64::new(0);
        let next =
            self.next_key.get_or_insert_with(|| NEXT_RANGE.fetch_add(1 << 32, Ordering::Relaxed));
        for (key, index) in self.keys[..count].iter_mut().zip(*next..) {
            *key = u64::nth(index);
        }
        *next += count as u64;
    }
}

/// Makes so many checks, and returns how many were allowed.
type Step<'a> = dyn Fn(&mut Worker, usize) -> usize + Send + Sync + 'a;

pub struct Load<'a> {
    pub name: &'static str,
    expects_denials: bool,
    step: Box<Step<'a>>,
}

impl<'a> Load<'a> {
    /// The entrant, sized for the traffic's keys and holding them all.
    pub fn of<K: BenchKey>(entrant: &Entrant<K>, traffic: &'a Traffic<K>, regime: Regime) -> Self {
        entrant.assert_enforces();
        let limiter = (entrant.build)(regime.quota(), Size::Holds(traffic.keys.len()));
        Self::known_keys(entrant.name, limiter, traffic, regime)
    }

    pub fn of_each<K: BenchKey>(
        entrants: &[Entrant<K>],
        traffic: &'a Traffic<K>,
        regime: Regime,
    ) -> Vec<Self> {
        in_parallel(entrants, |entrant| Self::of(entrant, traffic, regime))
    }

    pub fn known_keys<K: BenchKey>(
        name: &'static str,
        limiter: Boxed<K>,
        traffic: &'a Traffic<K>,
        regime: Regime,
    ) -> Self {
        regime.prepare(&*limiter, &traffic.keys);
        Self::prepared(name, limiter, traffic, regime)
    }

    /// For a limiter that already holds the traffic's keys in that regime.
    pub fn prepared<K: BenchKey>(
        name: &'static str,
        limiter: Boxed<K>,
        traffic: &'a Traffic<K>,
        regime: Regime,
    ) -> Self {
        // Each step starts at a random place, so that threads do not follow one another.
        let step = move |worker: &mut Worker, count: usize| {
            let start = worker.rng.usize(..=traffic.requests.len() - count);
            check_each(&*limiter, &traffic.requests[start..start + count], &mut worker.latencies)
        };
        Self { name, expects_denials: regime == Regime::Denied, step: Box::new(step) }
    }

    /// Keys that never recur, each allowed 1,000 a second, with `capacity` keys of room. The first
    /// thread calls the clean-up whenever it has used `clean_up_every` keys itself.
    pub fn new_keys(entrant: &Entrant, capacity: usize, clean_up_every: Option<usize>) -> Self {
        entrant.assert_enforces();
        let limiter = (entrant.build)(Quota::per_second(1000), Size::Bounded(capacity));
        let step = move |worker: &mut Worker, count: usize| {
            if let (0, Some(every)) = (worker.index, clean_up_every) {
                // Also in a turn's first step, or a slow peer might never come to a clean-up.
                if worker.keys_since_clean_up == 0 {
                    limiter.clean_up();
                }
                worker.keys_since_clean_up += count;
                if worker.keys_since_clean_up >= every {
                    worker.keys_since_clean_up = 0;
                }
            }
            worker.draw_new_keys(count);
            check_each(&*limiter, &worker.keys[..count], &mut worker.latencies)
        };
        Self { name: entrant.name, expects_denials: false, step: Box::new(step) }
    }

    /// Makes `count` checks, and panics if any answer is not the expected one.
    pub fn step(&self, worker: &mut Worker, count: usize) {
        let allowed = (self.step)(worker, count);
        let expected = if self.expects_denials { 0 } else { count };
        assert_eq!(allowed, expected, "{} allowed the wrong number of {count} requests", self.name);
    }
}

fn check_each<K: Copy>(
    limiter: &dyn Contender<K>,
    keys: &[K],
    latencies: &mut Option<Histogram<u64>>,
) -> usize {
    let Some(latencies) = latencies else { return limiter.check_each(keys) };
    let allowed_in = |keys: &[K]| {
        let (last, others) = keys.split_last().expect("no chunk is empty");
        // The key is fetched before the timer starts.
        let (allowed, last) = (limiter.check_each(others), black_box(*last));
        let start = Instant::now();
        let last_is_allowed = limiter.check(last);
        latencies.saturating_record(start.elapsed().as_nanos() as u64);
        allowed + usize::from(last_is_allowed)
    };
    keys.chunks(SAMPLE_EVERY).map(allowed_in).sum()
}
