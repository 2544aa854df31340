//! Prints the tables of `docs/performance.md`: `cargo bench --bench compare -- --help`.

#[path = "../common/mod.rs"]
mod common;

mod algorithms;
mod calls;
mod clocks;
mod floods;
mod limits;
mod memory;
mod plot;
mod ratios;
mod report;
mod rounds;
mod scaling;
mod sizes;
mod tails;
mod variants;

use std::error::Error;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use common::contenders::Library;

/// Measures ratecell beside governor, quota and rate-net, and prints Markdown tables.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Arguments {
    #[command(subcommand)]
    table: Option<Table>,

    /// Passed by `cargo bench`.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Table {
    /// The fastest peer's time over ours, in each workload (the default)
    Ratios(Options),
    /// Reading figures, `prepare`, and pingora-limits
    Calls(Options),
    /// Several limits on one request, and a policy (with the feature `policy`)
    Limits(Options),
    /// The cached clock and `check_at`
    Clocks(Options),
    /// Each algorithm beside GCRA and beside the same one in rate-net
    Algorithms(Options),
    /// Throughput from one thread to twice as many as there are cores
    Scaling {
        #[command(flatten)]
        options: Options,
        /// Also plot the table to this file
        #[arg(long, value_name = "FILE")]
        svg: Option<PathBuf>,
    },
    /// Percentiles of the time of single checks
    Tails(Options),
    /// Resident memory (Linux only)
    Memory(Options),
    /// The share of new keys that a full table admits
    Floods(Options),
    /// Check time by number of keys, and the time to build a limiter
    Sizes(Options),
    /// One cell of the memory table, in a process of its own.
    #[command(hide = true)]
    MemoryCell { library: Library, row: usize },
}

#[derive(Args, Default)]
struct Options {
    /// Run only the rows whose name contains one of these, in any letter case
    filters: Vec<String>,

    /// Fewer and shorter rounds: for tuning, not for reporting
    #[arg(long)]
    quick: bool,
}

impl Options {
    /// The rows that the filters choose. Choosing none is an error that lists them all.
    fn select<R>(
        &self,
        rows: impl IntoIterator<Item = R>,
        name: impl Fn(&R) -> String,
    ) -> Result<Vec<R>> {
        let (chosen, others): (Vec<R>, Vec<R>) = rows.into_iter().partition(|row| {
            let name = name(row).to_lowercase();
            let matches = |filter: &String| name.contains(&filter.to_lowercase());
            self.filters.is_empty() || self.filters.iter().any(matches)
        });
        if chosen.is_empty() {
            let names: Vec<String> = others.iter().map(name).collect();
            return Err(format!("no row matches; the rows are:\n  {}", names.join("\n  ")).into());
        }
        Ok(chosen)
    }
}

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if cfg!(debug_assertions) {
        // `cargo test --all-targets` comes here.
        return eprintln!("not measuring a debug build; run `cargo bench --bench compare`");
    }
    let table = Arguments::parse().table;
    let result = match table.unwrap_or(Table::Ratios(Options::default())) {
        Table::Ratios(options) => ratios::print(&options),
        Table::Calls(options) => calls::print(&options),
        Table::Limits(options) => limits::print(&options),
        Table::Clocks(options) => clocks::print(&options),
        Table::Algorithms(options) => algorithms::print(&options),
        Table::Scaling { options, svg } => scaling::print(&options, svg.as_deref()),
        Table::Tails(options) => tails::print(&options),
        Table::Memory(options) => memory::print(&options),
        Table::Floods(options) => floods::print(&options),
        Table::Sizes(options) => sizes::print(&options),
        Table::MemoryCell { library, row } => memory::print_cell(library, row),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
