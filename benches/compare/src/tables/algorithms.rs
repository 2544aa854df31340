//! Each algorithm beside GCRA and beside the same algorithm in `rate-net`.

use std::time::Duration;

use rate_net::Algorithm as Theirs;
use ratecell::{Algorithm, Builder, Limiter, Quota};

use crate::contenders::current::ours::plain;
use crate::contenders::peers::rate_net;
use crate::contenders::{Boxed, Size, assert_enforces};
use crate::harness::keys::{Popularity, Traffic};
use crate::harness::load::{Load, Regime};
use crate::harness::rounds::Schedule;
use crate::markdown::{bold, nanos, print_head, print_row, ratio};
use crate::{Options, Result};

const KEYS: usize = 1_000;

/// Large enough that the fixed part of a table does not show in the bytes a key.
const KEYS_FOR_BYTES: usize = 1_000_000;

struct Row {
    name: &'static str,
    algorithm: Algorithm,
    settings: fn(Builder, Quota) -> Builder,
    /// The nearest thing in `rate-net`, which has no batches and no sub-buckets.
    theirs: Theirs,
}

impl Row {
    fn new(name: &'static str, algorithm: Algorithm, theirs: Theirs) -> Self {
        Self { name, algorithm, settings: |builder, _| builder, theirs }
    }

    fn with(self, settings: fn(Builder, Quota) -> Builder) -> Self {
        Self { settings, ..self }
    }

    /// A quota that the benchmark's traffic never exhausts. A log keeps a time for each unit, so
    /// it gets a count of a usual size and a window short enough to keep up.
    fn quota(&self) -> Quota {
        match self.algorithm {
            Algorithm::SlidingWindowLog => Quota::new(100, Duration::from_micros(500)),
            _ => roomy_quota(),
        }
    }

    fn builder(&self, quota: Quota, capacity: usize) -> Builder {
        let builder = Limiter::builder(quota, capacity).algorithm(self.algorithm);
        (self.settings)(builder, quota)
    }

    fn build_ours(&self, quota: Quota) -> Boxed {
        Box::new(self.builder(quota, KEYS).build().expect(self.name))
    }

    fn build_theirs(&self, quota: Quota) -> Boxed {
        Box::new(rate_net(self.theirs, quota, Size::Holds(KEYS)))
    }
}

fn roomy_quota() -> Quota {
    Quota::per_minute(240_000)
}

#[rustfmt::skip]
fn rows() -> [Row; 9] {
    use Algorithm::{FixedWindow, Gcra, LeakyBucket, SlidingWindowCounter, SlidingWindowLog, StrictWindow, TokenBucket};
    [
        // rate-net's leaky bucket is its GCRA.
        Row::new("GCRA", Gcra, Theirs::LeakyBucket),
        Row::new("Token bucket", TokenBucket, Theirs::TokenBucket),
        Row::new("Token bucket, in batches", TokenBucket, Theirs::TokenBucket)
            .with(|builder, quota| builder.refill_every(quota.period() / 6)),
        Row::new("Leaky bucket", LeakyBucket, Theirs::LeakyBucket),
        Row::new("Fixed window", FixedWindow, Theirs::FixedWindow),
        Row::new("Sliding window counter", SlidingWindowCounter, Theirs::SlidingWindowCounter),
        Row::new("Sliding window counter, 6 sub-buckets", SlidingWindowCounter, Theirs::SlidingWindowCounter)
            .with(|builder, _| builder.sub_buckets(6)),
        Row::new("Strict window", StrictWindow, Theirs::SlidingWindowCounter),
        Row::new("Sliding window log of 100", SlidingWindowLog, Theirs::SlidingWindowLog),
    ]
}

pub fn print(options: &Options) -> Result {
    let rows = options.select(rows(), |row| row.name.into())?;
    let schedule = Schedule::new(options);
    let traffic = Traffic::new(KEYS, Popularity::Uniform);
    println!("Nanoseconds a check, 1,000 keys, allowed, one thread, {schedule}.\n");
    print_head(["Algorithm", "Bytes a key", "Nanoseconds", "Times GCRA", "rate-net, ns", "Ratio"]);
    for row in rows {
        assert_enforces(row.name, |quota| row.build_ours(quota));
        assert_enforces("rate-net", |quota| row.build_theirs(quota));
        let loads = [
            (row.name, row.build_ours(row.quota())),
            ("GCRA", plain(roomy_quota(), Size::Holds(KEYS))),
            ("rate-net", row.build_theirs(row.quota())),
        ]
        // These limiters bring their own quotas: the regime only has each key seen once.
        .map(|(name, limiter)| Load::known_keys(name, limiter, &traffic, Regime::Idle));
        let race = schedule.race(&loads, 1);
        let [ours, gcra, theirs] = [0, 1, 2].map(|index| &race.0[index].nanos);
        let bytes = row.builder(row.quota(), KEYS_FOR_BYTES).memory_bytes()?;
        let cells = [
            format!("{:.0}", bytes as f64 / KEYS_FOR_BYTES as f64),
            nanos(ours),
            ratio(&ours.over(gcra)),
            nanos(theirs),
            bold(&theirs.over(ours)),
        ];
        print_row(row.name, cells);
    }
    Ok(())
}
