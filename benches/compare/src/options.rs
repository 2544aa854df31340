//! The command line.

use std::env;
use std::iter::successors;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, value_parser};

use crate::Result;
use crate::contenders::EARLIER;
use crate::harness::threads::cpus;
use crate::host::topology::Placement;
use crate::tables::Table;

/// Measures ratecell beside governor, quota and rate-net, and writes each table as Markdown.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
pub struct Options {
    #[arg(value_name = "TABLE", default_value = "scaling")]
    pub tables: Vec<Table>,

    /// The thread counts of `scaling` [default: the powers of two below the number of CPUs that the
    /// process may use, and that number]
    #[arg(long, value_name = "N,N,...", value_delimiter = ',')]
    threads: Vec<NonZeroUsize>,

    /// The order in which threads are pinned to CPUs
    #[arg(long, default_value = "cores")]
    pub placement: Placement,

    /// Allow more threads than CPUs, which then share the CPUs
    #[arg(long)]
    oversubscribe: bool,

    /// Only the rows whose name contains this, in any letter case. May be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,

    /// An earlier revision of ratecell, as one more contender in the same rounds
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,

    /// Report each figure's median over this many separate runs. More than one needs python3
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,

    /// The rounds of one run. More of them resolve smaller differences
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..=200))]
    pub rounds: u32,

    /// Three short rounds: to try things out, not to report
    #[arg(long, conflicts_with = "rounds")]
    pub quick: bool,

    /// Where the files go [default: target/bench]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,

    /// Measure this table in this process, and only print it.
    #[arg(long, hide = true)]
    pub measure: Option<Table>,

    /// Measure one cell of the memory table, given as its row and column.
    #[arg(long, hide = true, num_args = 2)]
    pub memory_cell: Option<Vec<usize>>,
}

impl Options {
    /// Refuses what would fail or mislead later.
    pub fn check(&self) -> Result {
        if cfg!(debug_assertions) {
            return Err("this is a debug build; use `benches/run`".into());
        }
        if self.against.is_some() && EARLIER.is_none() {
            return Err("this build has no earlier revision; use `benches/run --against`".into());
        }
        if !self.threads.is_empty() && !self.tables.contains(&Table::Scaling) {
            return Err("--threads applies only to the table `scaling`".into());
        }
        let (most, cpus) = (self.thread_counts().pop().expect("a count"), cpus());
        if most > cpus && !self.oversubscribe {
            return Err(format!(
                "{most} threads need as many CPUs, and this process may use {cpus}; \
                 ask for fewer, or let them share with --oversubscribe"
            )
            .into());
        }
        Ok(())
    }

    /// In rising order.
    pub fn thread_counts(&self) -> Vec<usize> {
        let mut counts = Vec::from_iter(self.threads.iter().map(|count| count.get()));
        if counts.is_empty() {
            let powers = successors(Some(1), |count| Some(count * 2));
            counts.extend(powers.take_while(|&count| count < cpus()).chain([cpus()]));
        }
        counts.sort_unstable();
        counts.dedup();
        counts
    }

    pub fn directory(&self) -> PathBuf {
        let from_script = || env::var_os("RATECELL_BENCH_OUT").map(PathBuf::from);
        self.out.clone().or_else(from_script).unwrap_or_else(|| "target/bench".into())
    }

    /// The rows that `--only` chooses. Choosing none is an error that lists them all.
    pub fn select<R>(
        &self,
        rows: impl IntoIterator<Item = R>,
        name: impl Fn(&R) -> String,
    ) -> Result<Vec<R>> {
        let (chosen, others): (Vec<R>, Vec<R>) = rows.into_iter().partition(|row| {
            let name = name(row).to_lowercase();
            let matches = |filter: &String| name.contains(&filter.to_lowercase());
            self.only.is_empty() || self.only.iter().any(matches)
        });
        if chosen.is_empty() {
            let names: Vec<String> = others.iter().map(name).collect();
            return Err(format!("no row matches; the rows are:\n  {}", names.join("\n  ")).into());
        }
        Ok(chosen)
    }
}
