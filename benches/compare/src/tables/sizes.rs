//! Check time as the table outgrows each cache, and the time to build a large limiter.

use std::hint::black_box;
use std::time::Instant;

use crate::contenders::{Entrant, Size, everybody, is_ours, peers};
use crate::harness::keys::{Popularity, Traffic};
use crate::harness::load::{Load, Regime};
use crate::harness::rounds::{Race, Rounds, Schedule};
use crate::harness::threads::in_parallel;
use crate::harness::turnover::{GENERATIONS, turned_over};
use crate::markdown::{Comparison, grouped, print_head, print_row};
use crate::{Options, Result};

#[derive(Clone, Copy)]
struct Row {
    keys: usize,
    threads: usize,
    is_turned_over: bool,
}

impl Row {
    fn name(&self) -> String {
        let threads = if self.threads == 1 { "1 thread" } else { "2 threads" };
        let age = if self.is_turned_over { ", turned over" } else { "" };
        format!("{} keys, {threads}{age}", grouped(self.keys as u64))
    }
}

fn rows() -> Vec<Row> {
    let row = |keys, (threads, is_turned_over)| Row { keys, threads, is_turned_over };
    let small = [1_000, 10_000, 100_000].map(|keys| row(keys, (1, false)));
    let large = [1_000_000, 10_000_000]
        .map(|keys| [(1, false), (1, true), (2, false), (2, true)].map(|it| row(keys, it)));
    [&small, large.as_flattened()].concat()
}

pub fn print(options: &Options) -> Result {
    let rows = options.select(rows(), Row::name)?;
    let (schedule, table) = (Schedule::new(options), Comparison::new(&peers::NAMES));
    println!("Nanoseconds a check on each thread, {schedule}.\n");
    table.print_head(&["Size"]);
    let fullness = rows
        .chunk_by(|a, b| a.keys == b.keys)
        .flat_map(|rows| print_rows_of_one_size(rows, schedule, &table));
    if let Some(least) = fullness.min_by(f64::total_cmp) {
        println!(
            "\nWhile {GENERATIONS} generations of keys passed, no table averaged less than {:.0}% \
             of its capacity in debt.",
            100.0 * least
        );
    }

    let largest = rows[rows.len() - 1].keys;
    println!();
    print_head(["Milliseconds to build"].into_iter().chain(table.names()));
    let millis = |entrant| format!("{:.2}", build_millis(&entrant, largest));
    print_row(&format!("{} keys", grouped(largest as u64)), everybody().into_iter().map(millis));
    Ok(())
}

/// Returns how full each table was kept while it turned over.
///
/// Only ratecell's tables turn over. The peers keep their fresh maps, which is their best case
/// (`quota` could not forget the passing keys at all), and so one race serves both kinds of row.
fn print_rows_of_one_size(rows: &[Row], schedule: Schedule, table: &Comparison) -> Vec<f64> {
    let keys = rows[0].keys;
    let traffic = Traffic::new(keys, Popularity::Uniform);
    let belongs = |(entrant, is_turned_over): &(Entrant, bool), row: &Row| {
        *is_turned_over == (row.is_turned_over && is_ours(entrant.name))
    };
    // The turnovers take longest, so they start first.
    let jobs = [true, false].map(|age| everybody().into_iter().map(move |entrant| (entrant, age)));
    let mut jobs = Vec::from_iter(jobs.into_iter().flatten());
    jobs.retain(|job| rows.iter().any(|row| belongs(job, row)));

    let prepared = in_parallel(&jobs, |(entrant, is_turned_over)| {
        if !is_turned_over {
            return (Load::of(entrant, &traffic, Regime::InDebt), None);
        }
        let (load, fullness) = turned_over(entrant, &traffic);
        (load, Some(fullness))
    });
    let (loads, fullness): (Vec<_>, Vec<_>) = prepared.into_iter().unzip();

    for rows in rows.chunk_by(|a, b| a.threads == b.threads) {
        let race = schedule.for_keys(keys).race(&loads, rows[0].threads);
        for row in rows {
            let timings = jobs.iter().zip(&race.0).filter(|(job, _)| belongs(job, row));
            table.print_row(&row.name(), &Race(timings.map(|(_, it)| it.clone()).collect()));
        }
    }
    fullness.into_iter().flatten().collect()
}

fn build_millis(entrant: &Entrant, keys: usize) -> f64 {
    let build_once = |_| {
        let start = Instant::now();
        let _limiter = black_box((entrant.build)(Regime::InDebt.quota(), Size::Holds(keys)));
        start.elapsed().as_secs_f64() * 1000.0
    };
    Rounds((0..5).map(build_once).collect()).median()
}
