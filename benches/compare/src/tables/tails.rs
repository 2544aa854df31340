//! Percentiles of the time of single checks.

use std::hint::black_box;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use ratecell::Quota;

use crate::contenders::current::ours;
use crate::contenders::{Boxed, OURS, Size, everybody};
use crate::harness::keys::{BenchKey, Popularity, Traffic};
use crate::harness::load::Regime;
use crate::harness::threads::{cpus, on_pinned_threads};
use crate::markdown::{grouped, print_head, print_row};
use crate::{Options, Result};

const KEYS: usize = 1_000_000;
const QUANTILES: [f64; 4] = [0.5, 0.99, 0.999, 0.9999];
const STALL: Duration = Duration::from_micros(100);

type Times = Histogram<u64>;

/// A contender by its name, since the scenarios differ in their type of key.
#[derive(Clone, Copy)]
struct Library(&'static str);

impl Library {
    fn build<K: BenchKey>(self, quota: Quota, size: Size) -> Boxed<K> {
        let entrant = everybody().into_iter().find(|entrant| entrant.name == self.0);
        (entrant.expect("a contender's name").build)(quota, size)
    }
}

/// Returns `None` for a library that the scenario does not apply to.
type Scenario = fn(Library) -> Option<Times>;

const SCENARIOS: [(&str, Scenario); 6] = [
    ("1,000,000 known `IpAddr` keys", known_addresses),
    ("Growing to 1,000,000 keys, sized ahead", |library| Some(growing(library, Size::Holds(KEYS)))),
    ("Growing to 1,000,000 keys, peers not sized", |library| {
        Some(growing(library, Size::GrowsTo(KEYS)))
    }),
    ("1,000,000 keys while peers clean up", during_clean_up),
    ("Four threads a core, new and known keys", oversubscribed),
    ("New keys at a full table, each displacing another", table_full),
];

pub fn print(options: &Options) -> Result {
    let scenarios = options.select(SCENARIOS, |scenario| scenario.0.into())?;
    println!("Nanoseconds for single checks, the timer's own time included.\n");
    print_head(["Scenario", "p50", "p99", "p99.9", "p99.99", "Maximum", "Over 100 µs"]);
    let nothing = time_on_one_thread(&vec![true; 4 * KEYS], black_box);
    print_times("The timer alone", &nothing);
    for (name, scenario) in scenarios {
        print_row(&format!("**{name}**"), vec![String::new(); 6]);
        for entrant in everybody::<u64>() {
            if let Some(times) = scenario(Library(entrant.name)) {
                print_times(entrant.name, &times);
            }
        }
    }
    Ok(())
}

fn print_times(name: &str, times: &Times) {
    let stalls = times.count_between(STALL.as_nanos() as u64, times.high());
    let quantiles = QUANTILES.map(|quantile| times.value_at_quantile(quantile));
    let figures = quantiles.into_iter().chain([times.max(), stalls]);
    print_row(name, figures.map(grouped));
}

fn no_times() -> Times {
    let minute = 60_000_000_000;
    Histogram::new_with_bounds(1, minute, 3).expect("valid bounds")
}

/// Times `is_right` on each request. `Instant` waits for earlier instructions to finish, which a
/// bare counter read does not, so a cache miss is charged to the check that caused it.
fn time_each<K: Copy>(requests: &[K], is_right: impl Fn(K) -> bool) -> Times {
    let mut times = no_times();
    for &key in requests {
        let start = Instant::now();
        let right = is_right(key);
        times.saturating_record(start.elapsed().as_nanos() as u64);
        assert!(right, "a limiter gave the wrong answer");
    }
    times
}

fn time_on_one_thread<K: Copy + Sync>(
    requests: &[K],
    is_right: impl Fn(K) -> bool + Sync,
) -> Times {
    on_pinned_threads(1, |_| time_each(requests, &is_right)).remove(0)
}

/// Allows every request of these scenarios, and keeps each key in debt from its first.
fn slow_quota() -> Quota {
    Quota::per_hour(1).burst(1000)
}

fn known_addresses(library: Library) -> Option<Times> {
    let traffic = Traffic::<IpAddr>::new(KEYS, Popularity::Uniform);
    let limiter = library.build(Regime::InDebt.quota(), Size::Holds(KEYS));
    Regime::InDebt.prepare(&*limiter, &traffic.keys);
    Some(time_on_one_thread(&traffic.requests, |key| limiter.check(key)))
}

fn growing(library: Library, size: Size) -> Times {
    let keys: Vec<u64> = (0..KEYS as u64).map(u64::nth).collect();
    let limiter = library.build(slow_quota(), size);
    time_on_one_thread(&keys, |key| limiter.check(key))
}

/// One thread checks while another calls the library's clean-up, if it has one, ten times a second.
fn during_clean_up(library: Library) -> Option<Times> {
    let traffic = Traffic::<u64>::new(KEYS, Popularity::Uniform);
    let limiter = library.build(Regime::InDebt.quota(), Size::Holds(KEYS));
    Regime::InDebt.prepare(&*limiter, &traffic.keys);
    // Relaxed: the flag publishes nothing.
    let done = AtomicBool::new(false);
    let mut times = on_pinned_threads(2, |index| {
        if index == 0 {
            let _stop_cleaning = SetOnDrop(&done);
            return Some(time_each(&traffic.requests, |key| limiter.check(key)));
        }
        while !done.load(Ordering::Relaxed) {
            limiter.clean_up();
            thread::sleep(Duration::from_millis(100));
        }
        None
    });
    times.remove(0)
}

/// Sets a flag even when a wrong answer ends the thread early.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The table starts empty, so threads are descheduled in the middle of inserts too.
fn oversubscribed(library: Library) -> Option<Times> {
    // Enough for each thread to outlast many time slices, however many cores there are.
    const CHECKS_PER_THREAD: usize = 500_000;
    let traffic = Traffic::<u64>::new(KEYS, Popularity::Uniform);
    let limiter = library.build(Quota::per_minute(1).burst(100_000), Size::Holds(KEYS));
    let per_thread = on_pinned_threads(4 * cpus(), |_| {
        let start = fastrand::usize(..=traffic.requests.len() - CHECKS_PER_THREAD);
        let requests = &traffic.requests[start..start + CHECKS_PER_THREAD];
        time_each(requests, |key| limiter.check(key))
    });
    Some(per_thread.iter().fold(no_times(), |all, times| all + times))
}

/// No peer has this path: they grow, or forget a key with its debt.
fn table_full(library: Library) -> Option<Times> {
    const CAPACITY: usize = 65_536;
    // So many that no slot stays free.
    const FILL: u64 = 20 * CAPACITY as u64;
    (library.0 == OURS).then(|| {
        // The burst has room for the floors of the whole run.
        let limiter = ours::limiter(Quota::per_day(1_000), Size::Bounded(CAPACITY));
        for index in 0..FILL {
            let _ = limiter.check(u64::nth(index));
        }
        let keys: Vec<u64> = (FILL..).take(KEYS).map(u64::nth).collect();
        time_on_one_thread(&keys, |key| limiter.check(key).began_in_debt())
    })
}
