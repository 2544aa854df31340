//! The main table: the fastest peer's time over ours, workload by workload.

use crate::common::contenders::{Library, Size, assert_enforces, ratecell};
use crate::common::keys::{BenchKey, Popularity, Traffic};
use crate::common::load::{Load, Regime};
use crate::report::{nanos, print_library_head, print_machine, print_row, ratio};
use crate::rounds::{Rounds, Schedule, lead};
use crate::variants::{Batched, Floor};
use crate::{Options, Result};

const THOUSAND: usize = 1_000;
const MILLION: usize = 1_000_000;
const NEW_KEYS_CAPACITY: usize = 65_536;

struct Row {
    name: &'static str,
    /// The ratio that the project aims for.
    target: Option<f64>,
    measure: fn(Schedule) -> Vec<Rounds>,
}

#[rustfmt::skip]
const ROWS: [Row; 12] = {
    use Regime::{Denied, Idle, InDebt};
    const fn row(name: &'static str, target: Option<f64>, measure: fn(Schedule) -> Vec<Rounds>) -> Row {
        Row { name, target, measure }
    }
    [
        row("1,000 keys, 1 thread",            Some(1.2),  |s| known_keys::<u64>(s, THOUSAND, InDebt, 1)),
        row("1,000 keys, 2 threads",           Some(1.15), |s| known_keys::<u64>(s, THOUSAND, InDebt, 2)),
        row("1,000,000 keys, 1 thread",        Some(1.8),  |s| known_keys::<u64>(s, MILLION, InDebt, 1)),
        row("1,000,000 keys, 2 threads",       Some(1.8),  |s| known_keys::<u64>(s, MILLION, InDebt, 2)),
        row("1,000,000 keys, batches of 64",   Some(6.0),  batches),
        row("One hot key, allowed, 2 threads", Some(1.3),  |s| known_keys::<u64>(s, 1, InDebt, 2)),
        row("One key, denied, 2 threads",      Some(1.1),  |s| known_keys::<u64>(s, 1, Denied, 2)),
        row("Every key new",                   Some(4.0),  |s| new_keys(s, None)),
        row("1,000 strings of 32 bytes",       Some(1.3),  |s| known_keys::<&String>(s, THOUSAND, InDebt, 1)),
        row("1,000 idle keys",                 None,       |s| known_keys::<u64>(s, THOUSAND, Idle, 1)),
        row("1,000,000 idle keys",             None,       |s| known_keys::<u64>(s, MILLION, Idle, 1)),
        row("Every key new, peers cleaned up", None,       |s| new_keys(s, Some(NEW_KEYS_CAPACITY as u64 / 2))),
    ]
};

pub fn print(options: &Options) -> Result {
    let rows = options.select(ROWS, |row| row.name.into())?;
    let schedule = Schedule::new(options);
    print_machine(format!("Nanoseconds a check on each thread, {schedule}"));
    print_library_head(&["Workload"], &["Ratio", "Spread", "Target"]);
    for row in rows {
        let times = (row.measure)(schedule);
        let lead = lead(&times);
        let target = match row.target {
            Some(target) if lead.median() < target => format!("{target}, missed"),
            Some(target) => format!("{target}, met"),
            None => "none".into(),
        };
        let verdict = [format!("**{}**", ratio(&lead)), lead.spread(), target];
        print_row(row.name, times.iter().map(nanos).chain(verdict));
    }
    print_floor(schedule);
    Ok(())
}

/// Every library's time on uniform traffic, in the order of `Library::ALL`.
pub fn known_keys<K: BenchKey>(
    schedule: Schedule,
    keys: usize,
    regime: Regime,
    threads: usize,
) -> Vec<Rounds> {
    let traffic = Traffic::<K>::new(keys, Popularity::Uniform);
    let loads = Library::ALL.map(|library| Load::of(library, &traffic, regime));
    schedule.for_keys(keys).race(&loads, threads)
}

/// No peer has a call for a batch of keys, so they make single calls.
fn batches(schedule: Schedule) -> Vec<Rounds> {
    let traffic = Traffic::new(MILLION, Popularity::Uniform);
    let regime = Regime::InDebt;
    let batched = |quota, keys| Box::new(Batched(ratecell(quota, Size::Holds(keys))));
    assert_enforces("check_batch", |quota| batched(quota, 2));
    let loads = Library::ALL.map(|library| match library {
        Library::Ratecell => {
            let limiter = batched(regime.quota(), MILLION);
            Load::known_keys("check_batch", limiter, &traffic, regime)
        }
        peer => Load::of(peer, &traffic, regime),
    });
    schedule.for_keys(MILLION).race(&loads, 1)
}

fn new_keys(schedule: Schedule, clean_up_every: Option<u64>) -> Vec<Rounds> {
    let load = |library| Load::new_keys(library, NEW_KEYS_CAPACITY, clean_up_every);
    schedule.race(&Library::ALL.map(load), 1)
}

fn print_floor(schedule: Schedule) {
    let traffic = Traffic::new(THOUSAND, Popularity::Uniform);
    let floor = Box::new(Floor::default());
    let loads = [
        Load::known_keys("the floor", floor, &traffic, Regime::InDebt),
        Load::of(Library::Ratecell, &traffic, Regime::InDebt),
    ];
    let times = schedule.race(&loads, 1);
    let multiple = times[1].over(&times[0]);
    println!(
        "\nThe floor, a counter read and an uncontended CAS, is {} ns.\n\
         A check at 1,000 keys takes {} times that (spread {}; target 1.5).",
        nanos(&times[0]),
        ratio(&multiple),
        multiple.spread(),
    );
}
