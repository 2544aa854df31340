//! The `ratecell` command: tells whom a limit would hit, from logs of real traffic.

mod args;
mod commands;
mod input;
mod load;
mod output;
mod progress;
mod read_ahead;
mod replay;
mod share;
mod suggest;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let Err(error) = commands::run(args::Cli::parse().command) else {
        return ExitCode::SUCCESS;
    };
    tell("error", format_args!("{error:#}"));
    ExitCode::from(if error.is::<args::Misuse>() { 2 } else { 1 })
}

/// Writes to standard error. `eprintln!` would panic if that is a closed pipe.
fn tell(kind: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{kind}: {message}");
}
