//! Ages a table as a long-running service would, in seconds and on the default clock.
//!
//! Where a key lands depends on which slots are in debt when it comes, and not on how long debts
//! last. So passing keys get debts just long enough to keep the table at its capacity while they
//! come as fast as one thread can bring them. Each group of new keys waits for an earlier group to
//! go idle. The keys that will be timed come last, in the same way, and stay.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use super::keys::{BenchKey, Traffic};
use super::load::{Load, Regime};
use crate::contenders::{Contender, Entrant, Size};

/// The passing keys, as a multiple of the capacity.
pub const GENERATIONS: usize = 10;
/// The groups that are in debt at once.
const GROUPS: usize = 1_000;
/// The mean debt over the time that a generation takes without waiting. With less than 1 the table
/// would never fill.
const SLACK: f64 = 1.15;

/// The entrant, holding the traffic's keys after a turnover, and how full it was kept meanwhile.
pub fn turned_over<'a>(entrant: &Entrant, traffic: &'a Traffic<u64>) -> (Load<'a>, f64) {
    let limiter = (entrant.build)(Regime::InDebt.quota(), Size::Holds(traffic.keys.len()));
    let fullness = turn_over(&*limiter, &traffic.keys);
    (Load::prepared(entrant.name, limiter, traffic, Regime::InDebt), fullness)
}

/// Leaves a limiter with the quota of `Regime::InDebt` holding `keys` in that regime. Returns the
/// share of its capacity that was in debt when a key came, on average after the first generation.
fn turn_over(limiter: &dyn Contender<u64>, keys: &[u64]) -> f64 {
    let quota = Regime::InDebt.quota();
    let unit = quota.period().div_f64(quota.count() as f64);
    let group_size = keys.len() / GROUPS;
    let mut debtors = Debtors::default();
    let mut passing = (keys.len() as u64..).map(u64::nth);
    // A guess, until the first groups have been timed.
    let mut pace = Duration::from_nanos(100) * group_size as u32;
    let mut recent = Vec::new();

    for _ in 0..GENERATIONS * GROUPS {
        let group = Vec::from_iter(passing.by_ref().take(group_size));
        // Debts differ, so that keys do not leave in the order in which they came.
        let debt = pace.mul_f64(GROUPS as f64 * SLACK * (0.5 + fastrand::f64()));
        let cost = debt.div_duration_f64(unit).ceil() as u32;
        let start = debtors.wait_for_room();
        assert!(limiter.charge_each(&group, cost), "a key's first request should be allowed");
        let end = Instant::now();
        debtors.idle_at.push(Reverse(end + unit * cost));
        recent.push(end - start);
        if recent.len() == GROUPS / 20 {
            // The median, so that a thread that was descheduled does not lengthen the debts.
            pace = *recent.select_nth_unstable(GROUPS / 40).1;
            recent.clear();
        }
    }
    for group in keys.chunks(group_size) {
        debtors.wait_for_room();
        Regime::InDebt.prepare(limiter, group);
        debtors.staying += 1;
    }
    let counts = &debtors.counts[GROUPS..];
    counts.iter().sum::<usize>() as f64 / (counts.len() * GROUPS) as f64
}

/// The groups of keys that are in debt.
#[derive(Default)]
struct Debtors {
    /// When each passing group will have paid.
    idle_at: BinaryHeap<Reverse<Instant>>,
    staying: usize,
    /// How many groups were in debt as each one came, itself included.
    counts: Vec<usize>,
}

impl Debtors {
    fn wait_for_room(&mut self) -> Instant {
        loop {
            let now = Instant::now();
            while self.idle_at.peek().is_some_and(|Reverse(idle_at)| *idle_at <= now) {
                self.idle_at.pop();
            }
            let in_debt = self.idle_at.len() + self.staying;
            if in_debt < GROUPS || self.idle_at.is_empty() {
                self.counts.push(in_debt + 1);
                return now;
            }
        }
    }
}
