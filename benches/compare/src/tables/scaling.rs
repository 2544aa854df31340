//! Throughput and latency as threads are added.

use crate::contenders::{Entrant, everybody, ours_beside, peers};
use crate::harness::keys::{Popularity, Traffic};
use crate::harness::load::{Load, Regime};
use crate::harness::rounds::{Race, Rounds, Schedule, Timings};
use crate::harness::threads::in_parallel;
use crate::markdown::{Comparison, grouped, print_head, print_row, ratios};
use crate::{Options, Result};

/// The columns before the contenders', in both tables.
pub const FIRST_COLUMNS: [&str; 2] = ["Workload", "Threads"];

const KEYS: usize = 100_000;
/// Each new key is in debt for a millisecond, so this holds 32,000,000 of them a second.
const NEW_KEYS_CAPACITY_PER_THREAD: usize = 32_768;
/// As in the table `ratios`.
const LEAST_NEW_KEYS_CAPACITY: usize = 65_536;

/// Takes the number of threads.
type Measure = fn(Schedule, usize) -> Race;

#[rustfmt::skip]
const WORKLOADS: [(&str, Measure); 7] = {
    use Popularity::{Uniform, Zipf};
    use Regime::{Denied, InDebt};
    [
        ("100,000 keys, uniform",      |s, n| known_keys(s, n, &everybody(), KEYS, Uniform, InDebt)),
        ("100,000 keys, Zipf",         |s, n| known_keys(s, n, &everybody(), KEYS, Zipf, InDebt)),
        ("100,000 keys, denied",       |s, n| known_keys(s, n, &everybody(), KEYS, Uniform, Denied)),
        ("100,000 keys, two limits",   |s, n| known_keys(s, n, &ours_beside!(two_limits, peers::two_limits()), KEYS, Uniform, InDebt)),
        ("New keys, peers cleaned up", new_keys),
        ("One hot key",                |s, n| known_keys(s, n, &everybody(), 1, Uniform, InDebt)),
        ("One hot key, in blocks",     |s, n| known_keys(s, n, &ours_beside!(in_blocks, peers::for_one_key()), 1, Uniform, InDebt)),
    ]
};

pub fn print(options: &Options) -> Result {
    let workloads = options.select(WORKLOADS, |row| row.0.into())?;
    let schedule = Schedule::new(options).with_latencies();
    let table = Comparison::new(&peers::NAMES);
    println!(
        "Millions of checks a second over all threads, {schedule}, with the lowest and highest round.\n"
    );
    table.print_head(&FIRST_COLUMNS);
    let mut latencies = Vec::new();
    for (name, measure) in workloads {
        for threads in options.thread_counts() {
            let race = measure(schedule, threads);
            let row = |cells: Vec<String>| [threads.to_string()].into_iter().chain(cells);
            let rates = table.cells(&race, |timings| millions_a_second(timings, threads));
            print_row(name, row(rates).chain(ratios(&race)));
            let p99 = |timings: &Timings| grouped(timings.latencies.value_at_quantile(0.99));
            latencies.push((name, row(table.cells(&race, p99))));
        }
    }
    println!(
        "\nThe p99 of single checks under those loads, in nanoseconds, with the timer's own time.\n"
    );
    print_head(FIRST_COLUMNS.into_iter().chain(table.names()));
    latencies.into_iter().for_each(|(name, cells)| print_row(name, cells));
    Ok(())
}

fn millions_a_second(timings: &Timings, threads: usize) -> String {
    let rates = timings.nanos.0.iter().map(|nanos| 1000.0 * threads as f64 / nanos);
    let [lowest, median, highest] = Rounds(rates.collect()).spread();
    format!("{median:.1} ({lowest:.1} to {highest:.1})")
}

fn known_keys(
    schedule: Schedule,
    threads: usize,
    entrants: &[Entrant],
    keys: usize,
    popularity: Popularity,
    regime: Regime,
) -> Race {
    let traffic = Traffic::new(keys, popularity);
    schedule.for_keys(keys).race_afresh(|| Load::of_each(entrants, &traffic, regime), threads)
}

fn new_keys(schedule: Schedule, threads: usize) -> Race {
    let capacity = LEAST_NEW_KEYS_CAPACITY.max(threads * NEW_KEYS_CAPACITY_PER_THREAD);
    // By then all threads together have brought half the capacity.
    let clean_up_every = Some(capacity / 2 / threads);
    let loads = || in_parallel(&everybody(), |it| Load::new_keys(it, capacity, clean_up_every));
    schedule.for_keys(LEAST_NEW_KEYS_CAPACITY).race_afresh(loads, threads)
}
