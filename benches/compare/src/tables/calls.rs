//! What callers do beyond asking yes or no, beside the peers that can do the same.

use std::hint::black_box;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::StateInformationMiddleware;
use ratecell::Quota;

use crate::contenders::peers::{
    self, GOVERNOR_AHASH, QUOTA, RATE_NET, fast_governor, quota_pool, rate_net,
};
use crate::contenders::{Boxed, Contender, Entrant, Size, call, ours_beside};
use crate::harness::keys::BenchKey;
use crate::harness::load::Regime;
use crate::harness::rounds::Schedule;
use crate::markdown::Comparison;
use crate::{Options, Result};

const PINGORA: &str = "pingora-limits";

#[rustfmt::skip]
fn rows() -> [(&'static str, usize, Regime, Vec<Entrant>); 6] {
    use Regime::{Denied, InDebt};
    let remainders = [Entrant::new(GOVERNOR_AHASH, governor_remainder), Entrant::new(QUOTA, quota_remainder)];
    let waits = [Entrant::new(GOVERNOR_AHASH, governor_wait), Entrant::new(RATE_NET, rate_net_wait)];
    let estimates = [Entrant::new(PINGORA, estimate)];
    [
        ("1,000 keys, reading the remainder",     1_000,     InDebt, ours_beside!(reading_remainder, remainders)),
        ("1,000 keys denied, reading the wait",   1_000,     Denied, ours_beside!(reading_wait, waits)),
        ("1,000,000 keys, prepared 8 ahead",      1_000_000, InDebt, ours_beside!(prepared, peers::only(&[GOVERNOR_AHASH, QUOTA]))),
        ("1,000 keys, beside an estimate",        1_000,     InDebt, ours_beside!(plain, estimates)),
        ("1,000 keys denied, beside an estimate", 1_000,     Denied, ours_beside!(plain, estimates)),
        ("1,000,000 keys, beside an estimate",    1_000_000, InDebt, ours_beside!(plain, estimates)),
    ]
}

pub fn print(options: &Options) -> Result {
    let rows = options.select(rows(), |row| row.0.into())?;
    let schedule = Schedule::new(options);
    let table = Comparison::new(&[GOVERNOR_AHASH, QUOTA, RATE_NET, PINGORA]);
    println!("Nanoseconds a call on one thread, {schedule}.\n");
    table.print_head(&["Call"]);
    for (name, keys, regime, entrants) in rows {
        table.print_row(name, &schedule.known_keys(&entrants, keys, regime, 1));
    }
    Ok(())
}

fn governor_remainder(quota: Quota, size: Size) -> Boxed {
    let limiter = fast_governor::<u64>(quota, size).with_middleware::<StateInformationMiddleware>();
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

fn governor_wait(quota: Quota, size: Size) -> Boxed {
    let limiter = fast_governor::<u64>(quota, size);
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
    #[inline(always)]
    fn check(&self, key: u64) -> bool {
        self.0.observe(&key, 1) <= self.1
    }

    /// Counts the key once and admits it, since collisions would deny some keys' first requests.
    fn charge(&self, key: u64, _: u32) -> bool {
        self.0.observe(&key, 1) > 0
    }
}
