//! How often a new key finds no slot while the table is within its capacity.
//!
//! `.ci/run odds` does the long runs. It compiles this file alone, so nothing here may use `support`.

use std::time::Duration;

use ratecell::{Algorithm, Limiter, ManualClock, Outcome, Quota, WhenFull};

/// One new key a microsecond, each in debt for `in_debt` of them. Returns how many were refused.
fn refusals(algorithm: Algorithm, capacity: u64, in_debt: u64, arrivals: u64) -> u64 {
    let quota = Quota::new(1, Duration::from_micros(in_debt));
    let builder = Limiter::builder(quota, capacity as usize)
        .algorithm(algorithm)
        .seed(capacity)
        .when_full(WhenFull::Deny);
    let (clock, step) = (ManualClock::new(), Duration::from_micros(1));
    let limiter = builder.clock(clock.clone()).build().unwrap();
    let mut refused = 0;
    for key in 0..arrivals {
        clock.advance(step);
        refused += u64::from(limiter.check(key).outcome() == Outcome::TableFull);
    }
    if refused == 0 {
        assert_eq!(limiter.keys_in_debt() as u64, in_debt, "the table was not kept at its load");
    }
    refused
}

#[test]
fn a_table_at_capacity_takes_every_key_and_one_far_past_it_does_not() {
    assert_eq!(refusals(Algorithm::SlidingWindowLog, 2_000, 2_000, 30_000), 0);
    assert!(refusals(Algorithm::SlidingWindowLog, 2_000, 4_000, 30_000) > 0);
}

/// No refusal in 3·10^8 arrivals puts the odds below 1 in 10^8, with 95% confidence.
/// `RATECELL_ARRIVALS` sets another number, as CI does to save time.
fn assert_hardly_ever_full(algorithm: Algorithm, capacity: u64) {
    let arrivals = std::env::var("RATECELL_ARRIVALS").map_or(300_000_000, |it| it.parse().unwrap());
    assert_eq!(refusals(algorithm, capacity, capacity, capacity + arrivals), 0);
}

#[test]
#[ignore = "takes a minute in a release build"]
fn a_large_table_at_capacity_refuses_under_one_in_a_hundred_million() {
    assert_hardly_ever_full(Algorithm::Gcra, 1_000_000);
}

/// A table with rings has no spare home lines, so it is the tightest.
#[test]
#[ignore = "takes a minute in a release build"]
fn a_table_with_rings_at_capacity_refuses_under_one_in_a_hundred_million() {
    assert_hardly_ever_full(Algorithm::SlidingWindowLog, 100_000);
}

#[test]
#[ignore = "takes a minute in a release build"]
fn a_small_table_at_capacity_refuses_under_one_in_a_hundred_million() {
    assert_hardly_ever_full(Algorithm::SlidingWindowLog, 1_000);
}
