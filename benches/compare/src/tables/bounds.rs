//! How near a check of a large table is to the best that its layout allows.

use crate::contenders::bare::{self, BARE};
use crate::contenders::peers::{self, GOVERNOR_AHASH};
use crate::contenders::{EARLIER, Entrant, OURS, ours_beside};
use crate::harness::keys::{Popularity, Traffic};
use crate::harness::load::{Load, Regime};
use crate::harness::rounds::Schedule;
use crate::harness::threads::in_parallel;
use crate::harness::turnover::turned_over;
use crate::markdown::{Comparison, bold, nanos, print_head, print_row};
use crate::{Options, Result};

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Fresh,
    TurnedOver,
    Batches,
}

const ROWS: [(&str, usize, Use); 5] = [
    ("1,000,000 keys", 1_000_000, Use::Fresh),
    ("1,000,000 keys, turned over", 1_000_000, Use::TurnedOver),
    ("1,000,000 keys, batches of 64", 1_000_000, Use::Batches),
    ("10,000,000 keys", 10_000_000, Use::Fresh),
    ("10,000,000 keys, turned over", 10_000_000, Use::TurnedOver),
];

pub fn print(options: &Options) -> Result {
    let rows = options.select(ROWS, |row| row.0.into())?;
    let (schedule, table) = (Schedule::new(options), Comparison::new(&[GOVERNOR_AHASH, BARE]));
    let others = Vec::from_iter([OURS].into_iter().chain(EARLIER).chain([GOVERNOR_AHASH]));
    let ratios = Vec::from_iter(others.iter().map(|name| format!("{name} over {BARE}")));
    println!("Nanoseconds a check on one thread, {schedule}.\n");
    let names = Vec::from_iter(["Size"].into_iter().chain(table.names()));
    print_head(names.into_iter().chain(ratios.iter().map(String::as_str)));
    for (name, keys, used) in rows {
        let traffic = Traffic::new(keys, Popularity::Uniform);
        let loads = in_parallel(&entrants(used), |entrant| load(entrant, &traffic, used));
        let race = schedule.for_keys(keys).race(&loads, 1);
        let time_of = |name| &race.get(name).expect("an entrant's time").nanos;
        let ratios = others.iter().map(|name| bold(&time_of(name).over(time_of(BARE))));
        print_row(name, table.cells(&race, |it| nanos(&it.nanos)).into_iter().chain(ratios));
    }
    Ok(())
}

fn entrants(used: Use) -> Vec<Entrant> {
    let beside = |build| peers::only(&[GOVERNOR_AHASH]).chain([Entrant::new(BARE, build)]);
    match used {
        Use::Batches => ours_beside!(batched, beside(bare::batched)),
        Use::Fresh | Use::TurnedOver => ours_beside!(plain, beside(bare::single)),
    }
}

/// As in `sizes`, the peer keeps its fresh map.
fn load<'a>(entrant: &Entrant, traffic: &'a Traffic<u64>, used: Use) -> Load<'a> {
    if used != Use::TurnedOver || entrant.name == GOVERNOR_AHASH {
        return Load::of(entrant, traffic, Regime::InDebt);
    }
    turned_over(entrant, traffic).0
}
