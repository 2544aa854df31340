//! The main table: the fastest peer's time over ours, workload by workload.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::contenders::{Contender, everybody, ours_beside, peers};
use crate::harness::keys::{Popularity, Traffic};
use crate::harness::load::{Load, Regime};
use crate::harness::rounds::{Race, Schedule};
use crate::markdown::{Comparison, nanos, ratio};
use crate::{Options, Result};

const THOUSAND: usize = 1_000;
const MILLION: usize = 1_000_000;
const NEW_KEYS_CAPACITY: usize = 65_536;

type Measure = fn(Schedule) -> Race;

#[rustfmt::skip]
const ROWS: [(&str, Measure); 14] = {
    use Regime::{Denied, Idle, InDebt};
    [
        ("1,000 keys, 1 thread",            |s| s.known_keys::<u64>(&everybody(), THOUSAND, InDebt, 1)),
        ("1,000 keys, 2 threads",           |s| s.known_keys::<u64>(&everybody(), THOUSAND, InDebt, 2)),
        ("1,000,000 keys, 1 thread",        |s| s.known_keys::<u64>(&everybody(), MILLION, InDebt, 1)),
        ("1,000,000 keys, 2 threads",       |s| s.known_keys::<u64>(&everybody(), MILLION, InDebt, 2)),
        ("1,000,000 keys, batches of 64",   |s| s.known_keys(&ours_beside!(batched, peers::all()), MILLION, InDebt, 1)),
        ("One hot key, allowed, 2 threads", |s| s.known_keys::<u64>(&everybody(), 1, InDebt, 2)),
        ("The same, in blocks of 64",       |s| s.known_keys(&ours_beside!(in_blocks, peers::for_one_key()), 1, InDebt, 2)),
        ("One key, denied, 2 threads",      |s| s.known_keys::<u64>(&everybody(), 1, Denied, 2)),
        ("1,000 keys denied, in batches",   |s| s.known_keys(&ours_beside!(batched, peers::all()), THOUSAND, Denied, 1)),
        ("Every key new",                   |s| new_keys(s, None)),
        ("Every key new, peers cleaned up", |s| new_keys(s, Some(NEW_KEYS_CAPACITY / 2))),
        ("1,000 strings of 32 bytes",       |s| s.known_keys::<&String>(&everybody(), THOUSAND, InDebt, 1)),
        ("1,000 idle keys",                 |s| s.known_keys::<u64>(&everybody(), THOUSAND, Idle, 1)),
        ("1,000,000 idle keys",             |s| s.known_keys::<u64>(&everybody(), MILLION, Idle, 1)),
    ]
};

pub fn print(options: &Options) -> Result {
    let rows = options.select(ROWS, |row| row.0.into())?;
    let (schedule, table) = (Schedule::new(options), Comparison::new(&peers::NAMES));
    println!("Nanoseconds a check on each thread, {schedule}.\n");
    table.print_head(&["Workload"]);
    for (name, measure) in rows {
        table.print_row(name, &measure(schedule));
    }
    print_floor(schedule);
    Ok(())
}

fn new_keys(schedule: Schedule, clean_up_every: Option<usize>) -> Race {
    let load = |entrant| Load::new_keys(&entrant, NEW_KEYS_CAPACITY, clean_up_every);
    schedule.for_keys(NEW_KEYS_CAPACITY).race(&Vec::from_iter(everybody().into_iter().map(load)), 1)
}

fn print_floor(schedule: Schedule) {
    let traffic = Traffic::new(THOUSAND, Popularity::Uniform);
    let loads = [
        Load::known_keys("the floor", Box::new(Floor::default()), &traffic, Regime::InDebt),
        Load::of(&everybody()[0], &traffic, Regime::InDebt),
    ];
    let race = schedule.race(&loads, 1);
    let (floor, ours) = (&race.0[0].nanos, &race.0[1].nanos);
    println!(
        "\nThe floor, a counter read and an uncontended CAS, is {} ns.\n\
         A check at 1,000 keys takes {} times that.",
        nanos(floor),
        ratio(&ours.over(floor)),
    );
}

/// The least that an exact shared limiter must do: read the CPU's counter, and swap it into a
/// word that no other thread wants.
#[derive(Default)]
struct Floor {
    clock: quanta::Clock,
    word: AtomicU64,
}

impl Contender<u64> for Floor {
    #[inline(always)]
    fn check(&self, _: u64) -> bool {
        // The orderings are a limiter's; only one thread runs this.
        let old = self.word.load(Ordering::Acquire);
        self.word
            .compare_exchange(old, self.clock.raw(), Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }

    fn charge(&self, key: u64, _: u32) -> bool {
        self.check(key)
    }
}
