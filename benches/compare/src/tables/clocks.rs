//! What each clock costs in a check, and what a caller gains by not reading one every time.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ratecell::{CachedClock, Clock, Limiter, Timestamp};

use crate::contenders::current::ours::{limiter, plain};
use crate::contenders::{Boxed, Contender, Size, assert_enforces};
use crate::harness::keys::{Popularity, Traffic};
use crate::harness::load::{Load, Regime};
use crate::harness::rounds::Schedule;
use crate::markdown::{grouped, nanos, print_head, print_row};
use crate::{Options, Result};

type Build = fn(ratecell::Quota, usize) -> Boxed;

const CLOCKS: [(&str, Build); 5] = [
    ("Default clock", |quota, keys| plain(quota, Size::Holds(keys))),
    ("`CachedClock`, 1 ms", |quota, keys| {
        let clock = CachedClock::start(Duration::from_millis(1)).expect("a clock thread");
        on_clock(clock.into(), quota, keys)
    }),
    ("`check_at` a `Moment`", |quota, keys| {
        Box::new(GivenTime(limiter(quota, Size::Holds(keys)), Limiter::now))
    }),
    ("`check_at` a Unix time", |quota, keys| {
        Box::new(GivenTime(limiter(quota, Size::Holds(keys)), |it| it.clock().unix_time()))
    }),
    ("`Clock::os()`", |quota, keys| on_clock(Clock::os(), quota, keys)),
];

const BARE_READ: &str = "`Instant::now()` alone";

fn on_clock(clock: Clock, quota: ratecell::Quota, keys: usize) -> Boxed {
    let limiter = Limiter::builder(quota, keys).clock(clock).build();
    Box::new(limiter.expect("a valid quota and capacity"))
}

/// `check_at`, with a new time for every 64 checks.
struct GivenTime<T>(Limiter, fn(&Limiter) -> T);

impl<T: Timestamp> Contender<u64> for GivenTime<T> {
    fn check(&self, key: u64) -> bool {
        self.check_each(&[key]) == 1
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0.charge(key, cost)
    }

    fn check_each(&self, keys: &[u64]) -> usize {
        let allowed_in = |batch: &[u64]| {
            let now = self.1(&self.0);
            // Each packet has a stamp of its own, so its conversion must not be hoisted out of the loop.
            let is_allowed = |key: &&u64| self.0.check_at(**key, 1, *black_box(&now)).is_allowed();
            batch.iter().filter(is_allowed).count()
        };
        keys.chunks(64).map(allowed_in).sum()
    }
}

/// Reads the OS's clock and checks nothing.
struct BareRead;

impl Contender<u64> for BareRead {
    #[inline(always)]
    fn check(&self, _: u64) -> bool {
        black_box(Instant::now());
        true
    }

    fn charge(&self, key: u64, _: u32) -> bool {
        self.check(key)
    }
}

pub fn print(options: &Options) -> Result {
    let name = |&(keys, regime): &(usize, Regime)| match regime {
        Regime::Denied => format!("{} keys, denied", grouped(keys as u64)),
        _ => format!("{} keys, allowed", grouped(keys as u64)),
    };
    let rows = [(1_000, Regime::InDebt), (1_000, Regime::Denied), (1_000_000, Regime::InDebt)];
    let rows = options.select(rows, name)?;
    let schedule = Schedule::new(options);
    for (clock, build) in CLOCKS {
        assert_enforces(clock, |quota| build(quota, 2));
    }
    println!("Nanoseconds a check on one thread, {schedule}.\n");
    print_head(["Workload"].into_iter().chain(CLOCKS.map(|clock| clock.0)).chain([BARE_READ]));
    for row @ (keys, regime) in rows {
        let traffic = Traffic::new(keys, Popularity::Uniform);
        let mut loads = Vec::from(CLOCKS.map(|(clock, build)| {
            Load::known_keys(clock, build(regime.quota(), keys), &traffic, regime)
        }));
        loads.push(Load::known_keys(BARE_READ, Box::new(BareRead), &traffic, Regime::InDebt));
        let race = schedule.for_keys(keys).race(&loads, 1);
        print_row(&name(&row), race.0.iter().map(|timings| nanos(&timings.nanos)));
    }
    Ok(())
}
