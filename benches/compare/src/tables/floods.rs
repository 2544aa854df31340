//! What new keys get from a table past its capacity. The clock is manual and the seed fixed, so every
//! run on every machine gives the same figures.

use std::time::Duration;

use ratecell::Algorithm::{self, FixedWindow, Gcra, SlidingWindowLog};
use ratecell::{Limiter, ManualClock, Quota, WhenFull};

use crate::markdown::{print_head, print_row};
use crate::{Options, Result};

const CAPACITY: usize = 40_000;
const HOUR: Duration = Duration::from_secs(3_600);
const MULTIPLES: [f64; 4] = [2.0, 3.5, 7.0, 15.0];
/// With the count in an hour.
const ROWS: [(Algorithm, u32); 4] =
    [(Gcra, 5), (Gcra, 20), (FixedWindow, 5), (SlidingWindowLog, 5)];

pub fn print(options: &Options) -> Result {
    let name = |&(algorithm, count): &(Algorithm, u32)| format!("{algorithm}, {count}/h");
    let multiples = MULTIPLES.map(|times| times.to_string());
    print_head(["Times the capacity"].into_iter().chain(multiples.iter().map(String::as_str)));
    for row in options.select(ROWS, name)? {
        let cells = MULTIPLES.into_iter().map(|times| {
            let bending = share_admitted(row, times, WhenFull::Spill)?;
            Ok(format!("{bending:.0}% ({:.0}%)", share_admitted(row, times, WhenFull::Deny)?))
        });
        print_row(&name(&row), cells.collect::<Result<Vec<_>>>()?);
    }
    println!("\nAfter 5,000,000 keys at 100/day, 99% of new keys get {}.", first_percentile()?);
    Ok(())
}

/// In percent, over the last two of six hours.
fn share_admitted(
    (algorithm, count): (Algorithm, u32),
    times: f64,
    when_full: WhenFull,
) -> Result<f64> {
    let (clock, builder) =
        (ManualClock::new(), Limiter::builder(Quota::per_hour(count.into()), CAPACITY));
    let limiter =
        builder.algorithm(algorithm).when_full(when_full).seed(1).clock(clock.clone()).build()?;
    let in_debt = if algorithm == Gcra { HOUR / count } else { HOUR };
    let gap = in_debt.div_f64(times * CAPACITY as f64);
    let keys = (6 * HOUR).div_duration_f64(gap) as u64;
    let is_admitted = |key: &u64| {
        clock.advance(gap);
        limiter.check(key).is_allowed() && *key >= keys / 3 * 2
    };
    Ok(300.0 * (0..keys).filter(is_admitted).count() as f64 / keys as f64)
}

fn first_percentile() -> Result<u64> {
    let builder = Limiter::builder(Quota::per_day(100), 100_000);
    let limiter = builder.seed(1).clock(ManualClock::new()).build()?;
    limiter.check_batch(0..5_000_000, |_, _| {});
    let mut budgets = Vec::from_iter((0..10_000).map(|key| limiter.peek(("new", key)).remaining()));
    Ok(*budgets.select_nth_unstable(100).1)
}
