//! What a caller gains by not reading the clock in every check.

use std::time::Duration;

use ratecell::{CachedClock, Limiter};

use crate::common::contenders::{Contender, Size, assert_enforces, ratecell};
use crate::common::keys::{Popularity, Traffic};
use crate::common::load::{Load, Regime};
use crate::report::{grouped, nanos, print_head, print_machine, print_row};
use crate::rounds::Schedule;
use crate::variants::GivenTime;
use crate::{Options, Result};

type Build = fn(ratecell::Quota, usize) -> Box<dyn Contender<u64>>;

const CLOCKS: [(&str, Build); 3] = [
    ("Default clock", |quota, keys| Box::new(ratecell(quota, Size::Holds(keys)))),
    ("`CachedClock`, 1 ms", |quota, keys| {
        let clock = CachedClock::start(Duration::from_millis(1)).expect("a clock thread");
        let limiter = Limiter::builder(quota, keys).clock(clock).build();
        Box::new(limiter.expect("a valid quota and capacity"))
    }),
    ("`check_at`", |quota, keys| Box::new(GivenTime(ratecell(quota, Size::Holds(keys))))),
];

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
    print_machine(format!("Nanoseconds a check on one thread, {schedule}"));
    print_head(["Workload"].into_iter().chain(CLOCKS.map(|clock| clock.0)));
    for row @ (keys, regime) in rows {
        let traffic = Traffic::new(keys, Popularity::Uniform);
        let loads = CLOCKS.map(|(clock, build)| {
            Load::known_keys(clock, build(regime.quota(), keys), &traffic, regime)
        });
        let times = schedule.for_keys(keys).race(&loads, 1);
        print_row(&name(&row), times.iter().map(nanos));
    }
    Ok(())
}
