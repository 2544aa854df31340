//! `ratecell table`: what a live table holds.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueHint};
use ratecell::{Decision, Limiter, WhenFull};
use serde_json::{Value, json};

use super::key::Naming;
use super::{decision_json, outcome_name};
use crate::commands::print;
use crate::output::units::{bytes, duration, number, percent};

#[derive(Args)]
#[command(after_help = "\
Examples:
  ratecell table /dev/shm/api
  ratecell table /dev/shm/api --peek ann --json
  ratecell table /dev/shm/api --reset 203.0.113.7 --key-type address")]
pub struct Inspect {
    /// A mapped table
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    /// Show this key's budget, and spend nothing
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    peek: Option<OsString>,

    /// Give this key its whole budget back, and lift its lockout
    #[arg(long, value_name = "KEY", allow_negative_numbers = true, conflicts_with = "peek")]
    reset: Option<OsString>,

    #[command(flatten)]
    naming: Naming,

    /// Print JSON in place of the text
    #[arg(long)]
    json: bool,
}

type Rows = Vec<(&'static str, String)>;

impl Inspect {
    pub fn run(&self) -> Result<()> {
        let key = self.peek.as_ref().or(self.reset.as_ref());
        let key = key.map(|key| self.naming.key(key)).transpose()?;
        let table = Limiter::open(&self.file)?;
        let (json, rows) = match key {
            None => fullness(&table),
            Some(key) => {
                let budgets = self.naming.budgets_in(&table)?;
                let before = budgets.peek(&key);
                if self.reset.is_some() {
                    budgets.control()?.reset(&key);
                    after_reset(before, budgets.peek(&key))
                } else {
                    (decision_json(before), budget(before))
                }
            }
        };
        if self.json {
            return print(format!("{json:#}\n"));
        }
        print(String::from_iter(rows.iter().map(|(name, value)| format!("{name:<15}{value}\n"))))
    }
}

fn fullness(table: &Limiter) -> (Value, Rows) {
    let (keys, capacity, quota) =
        (table.keys_in_debt() as u64, table.capacity() as u64, table.quota());
    let when_full = match table.when_full() {
        WhenFull::Spill => "spill".to_owned(),
        WhenFull::Allow => "allow".to_owned(),
        WhenFull::Shared(quota) => quota.to_string(),
        _ => "deny".to_owned(),
    };
    let json = json!({
        "quota": quota.to_string(),
        "algorithm": table.algorithm().name(),
        "capacity": capacity,
        "keys_in_debt": keys,
        "when_full": when_full,
        "began_in_debt": table.began_in_debt(),
        "memory_bytes": table.memory_bytes(),
    });
    let rows = vec![
        ("Quota", quota.to_string()),
        ("Algorithm", table.algorithm().to_string()),
        ("Capacity", number(capacity)),
        ("Keys in debt", format!("{} ({})", number(keys), percent(keys, capacity))),
        ("When full", when_full),
        ("Began in debt", number(table.began_in_debt())),
        ("Memory", bytes(table.memory_bytes())),
    ];
    (json, rows)
}

fn budget(peeked: Decision) -> Rows {
    let mut rows = vec![
        ("Next request", outcome_name(peeked.outcome()).replace('_', " ")),
        ("Remaining", format!("{} of {}", number(peeked.remaining()), number(peeked.limit()))),
        ("Full in", duration(peeked.reset_after())),
    ];
    let wait = peeked.retry_after().filter(|_| !peeked.is_allowed());
    rows.extend(wait.map(|wait| ("Retry in", duration(wait))));
    rows
}

/// What the key had before shows whether it was the one that was meant.
fn after_reset(before: Decision, after: Decision) -> (Value, Rows) {
    let (mut json, mut rows) = (decision_json(after), budget(after));
    json["remaining_before"] = before.remaining().into();
    rows.push(("Had before", number(before.remaining())));
    (json, rows)
}
