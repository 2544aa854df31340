//! The keyed check beside its peers, under criterion: `cargo bench --bench check`.

#[allow(dead_code, reason = "`compare` uses the rest")]
mod common;

use std::time::{Duration, Instant};

use common::contenders::Library;
use common::keys::{Popularity, Traffic};
use common::load::{Load, Regime, STEP};
use common::threads::on_pinned_threads;
use criterion::{Criterion, SamplingMode};

/// The time in which each of `threads` threads makes `checks` checks.
fn time_checks(load: &Load<'_>, threads: usize, checks: u64) -> Duration {
    let steps = checks.div_ceil(STEP as u64);
    let times = on_pinned_threads(threads, |_, rng| {
        let start = Instant::now();
        (0..steps).for_each(|_| load.step(rng));
        start.elapsed()
    });
    let slowest = times.into_iter().max().expect("at least one thread");
    slowest.mul_f64(checks as f64 / (steps * STEP as u64) as f64)
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    for keys in [1_000, 1_000_000] {
        let traffic = Traffic::<u64>::new(keys, Popularity::Uniform);
        for threads in [1, 2] {
            let mut group = criterion.benchmark_group(format!("keys={keys}/threads={threads}"));
            group.sampling_mode(SamplingMode::Flat);
            for library in Library::ALL {
                // Built on first use, so that a benchmark that is filtered out costs nothing.
                let mut load = None;
                group.bench_function(library.name(), |bencher| {
                    let load =
                        load.get_or_insert_with(|| Load::of(library, &traffic, Regime::InDebt));
                    bencher.iter_custom(|checks| time_checks(load, threads, checks));
                });
            }
            group.finish();
        }
    }
    criterion.final_summary();
}
