//! What callers do beyond asking yes or no, beside the peers that can do the same.

use std::hint::black_box;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::StateInformationMiddleware;
use ratecell::{Limiter, Quota};

use crate::common::contenders::{
    Contender, Library, Size, assert_enforces, governor, quota_pool, rate_net, ratecell,
};
use crate::common::keys::{BenchKey, Popularity, Traffic};
use crate::common::load::{Load, Regime};
use crate::report::{bold, nanos, print_head, print_machine, print_row};
use crate::rounds::{Schedule, lead};
use crate::variants::call;
use crate::{Options, Result};

const COLUMNS: [&str; 5] = ["ratecell", "governor-ahash", "quota", "rate-net", "pingora-limits"];
/// Keys between `prepare` and its check, which stand for a caller's other work.
const AHEAD: usize = 8;

type Boxed = Box<dyn Contender<u64>>;
type Build = fn(Quota, Size) -> Boxed;
/// One for each column that can make the call.
type Builds = [Option<Build>; 5];

#[rustfmt::skip]
const ROWS: [(&str, usize, Regime, Builds); 6] = {
    use Regime::{Denied, InDebt};
    const ESTIMATE: Builds = [Some(plain), None, None, None, Some(estimate)];
    [
        ("1,000 keys, reading the remainder", 1_000, InDebt, [Some(remainder), Some(governor_remainder), Some(quota_remainder), None, None]),
        ("1,000 keys denied, reading the wait", 1_000, Denied, [Some(wait), Some(governor_wait), None, Some(rate_net_wait), None]),
        ("1,000,000 keys, prepared 8 ahead", 1_000_000, InDebt, [Some(prepared), Some(plain_governor), Some(plain_pool), None, None]),
        ("1,000 keys, beside an estimate", 1_000, InDebt, ESTIMATE),
        ("1,000 keys denied, beside an estimate", 1_000, Denied, ESTIMATE),
        ("1,000,000 keys, beside an estimate", 1_000_000, InDebt, ESTIMATE),
    ]
};

pub fn print(options: &Options) -> Result {
    let rows = options.select(ROWS, |row| row.0.into())?;
    let schedule = Schedule::new(options);
    print_machine(format!("Nanoseconds a call on one thread, {schedule}"));
    print_head([&["Call"], &COLUMNS[..], &["Ratio"]].concat());
    for (name, keys, regime, builds) in rows {
        let traffic = Traffic::new(keys, Popularity::Uniform);
        let load = |(column, build): (_, Option<Build>)| {
            let build = build?;
            assert_enforces(column, |quota| build(quota, Size::Holds(2)));
            let limiter = build(regime.quota(), Size::Holds(keys));
            Some(Load::known_keys(column, limiter, &traffic, regime))
        };
        let loads: Vec<_> = COLUMNS.into_iter().zip(builds).filter_map(load).collect();
        let times = schedule.for_keys(keys).race(&loads, 1);
        let mut figures = times.iter().map(nanos);
        let cells = builds.map(|build| build.and_then(|_| figures.next()).unwrap_or_default());
        print_row(name, cells.into_iter().chain([bold(&lead(&times))]));
    }
    Ok(())
}

fn plain(quota: Quota, size: Size) -> Boxed {
    Library::Ratecell.build(quota, size)
}

fn plain_governor(quota: Quota, size: Size) -> Boxed {
    Library::GovernorAhash.build(quota, size)
}

fn plain_pool(quota: Quota, size: Size) -> Boxed {
    Library::Quota.build(quota, size)
}

fn remainder(quota: Quota, size: Size) -> Boxed {
    let limiter = ratecell(quota, size);
    call(move |key, cost| {
        let decision = limiter.check_n(key, cost.into());
        black_box(decision.remaining());
        decision.is_allowed()
    })
}

fn governor_remainder(quota: Quota, size: Size) -> Boxed {
    let limiter = governor::<u64, _>(quota, size, ahash::RandomState::new())
        .with_middleware::<StateInformationMiddleware>();
    call(move |key, cost| {
        let state = match cost {
            1 => limiter.check_key(&key),
            _ => limiter.check_key_n(&key, cost.try_into().expect("a cost")).expect("room for it"),
        };
        state.map(|state| black_box(state.remaining_burst_capacity())).is_ok()
    })
}

fn quota_remainder(quota: Quota, size: Size) -> Boxed {
    let pool = quota_pool::<u64>(quota, size);
    call(move |key, cost| {
        pool.consume(&key, cost.into()).map(|left| black_box(left.available())).is_ok()
    })
}

fn wait(quota: Quota, size: Size) -> Boxed {
    let limiter = ratecell(quota, size);
    call(move |key, _| black_box(limiter.check(key).retry_after()).is_none())
}

fn governor_wait(quota: Quota, size: Size) -> Boxed {
    let limiter = governor::<u64, _>(quota, size, ahash::RandomState::new());
    call(move |key, _| {
        let answer = limiter.check_key(&key);
        answer.map_err(|denial| black_box(denial.wait_time_from(limiter.clock().now()))).is_ok()
    })
}

fn rate_net_wait(quota: Quota, size: Size) -> Boxed {
    let limiter = rate_net(rate_net::Algorithm::default(), quota, size);
    call(move |key: u64, _| black_box(key.ask_rate_net(&limiter, 1).retry_after()).is_none())
}

/// A count-min sketch of 4 rows of 1,024 counts, in a fixed window. Keys that collide add up.
struct Estimate(pingora_limits::rate::Rate, isize);

fn estimate(quota: Quota, _: Size) -> Boxed {
    let rate = pingora_limits::rate::Rate::new(Duration::from_secs(86_400));
    Box::new(Estimate(rate, quota.burst_size() as isize))
}

impl Contender<u64> for Estimate {
    #[inline]
    fn check(&self, key: u64) -> bool {
        self.0.observe(&key, 1) <= self.1
    }

    /// Counts the key once and admits it, since collisions would deny some keys' first requests.
    fn charge(&self, key: u64, _: u32) -> bool {
        self.0.observe(&key, 1) > 0
    }
}

struct Prepared(Limiter);

fn prepared(quota: Quota, size: Size) -> Boxed {
    Box::new(Prepared(ratecell(quota, size)))
}

impl Contender<u64> for Prepared {
    fn check(&self, key: u64) -> bool {
        self.0.prepare(key).check().is_allowed()
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0.charge(key, cost)
    }

    fn check_each(&self, keys: &[u64]) -> usize {
        let (mut waiting, mut allowed) = ([None; AHEAD], 0);
        let prepared = keys.iter().map(|&key| Some(self.0.prepare(key)));
        for (index, next) in prepared.chain([None; AHEAD]).enumerate() {
            let due = std::mem::replace(&mut waiting[index % AHEAD], next);
            allowed += usize::from(due.is_some_and(|key| key.check().is_allowed()));
        }
        allowed
    }
}
