//! `ratecell take`: one check, for shell scripts and cron jobs.

use std::error::Error as _;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use ratecell::{Algorithm, Builder, Decision, Limiter, Outcome, Quota, Settings, WhenFull};

use super::decision_json;
use super::key::Naming;
use crate::args::{UsageError, period};
use crate::commands::print;
use crate::output::units::duration;
use crate::tell;

/// With GCRA, a file of 336 kB.
const CAPACITY: usize = 1_000;
const DENIED: u8 = 3;

#[derive(Args)]
#[command(after_help = "\
Examples:
  ratecell take /var/tmp/mail.limit \"$USER\" --quota 100/day && send-mail
  ratecell take /dev/shm/api github --quota 5000/h --cost 3 --wait 30s && curl ...

Exit status: 0 if allowed, 3 if denied, 1 if the file cannot be used, 2 if the command line is wrong.")]
pub struct Take {
    /// The table, which is made if it is not there
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    /// Whose budget to spend
    #[arg(allow_negative_numbers = true)]
    key: OsString,

    /// The limit for each key, such as 100/day [default: the table's]
    #[arg(short, long)]
    quota: Option<Quota>,

    /// How many units to spend
    #[arg(long, value_name = "N", default_value_t = 1)]
    cost: u64,

    /// Wait up to this long for the units, such as 30s
    #[arg(long, value_name = "TIME", value_parser = patience)]
    wait: Option<Duration>,

    /// How many keys may be in debt at one time [default: the table's, or 1000]
    #[arg(long, value_name = "N")]
    capacity: Option<usize>,

    /// How the quota is kept [default: the table's, or gcra]
    #[arg(short, long)]
    algorithm: Option<Algorithm>,

    /// Change the table's quota or other settings for all keys, and keep its debts
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    naming: Naming,

    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
}

impl Take {
    pub fn run(&self) -> Result<ExitCode> {
        let key = self.naming.key(&self.key)?;
        self.quota.map(require_no_permit).transpose()?;
        let limiter = self.naming.budgets_in(&self.table()?)?;
        require_no_permit(limiter.quota())?;
        let decision = match self.wait.filter(|wait| !wait.is_zero()) {
            Some(wait) => {
                let turn = limiter.waiter()?.wait(key, self.cost, wait);
                turn.map_or_else(|denial| denial, |receipt| receipt.decision())
            }
            None => limiter.check_n(key, self.cost),
        };
        // A leaky bucket admits a request on condition that it is held.
        std::thread::sleep(decision.delay());
        if self.json {
            print(format!("{:#}\n", decision_json(decision)))?;
        } else if !decision.is_allowed() {
            tell("denied", reason(decision));
        }
        Ok(if decision.is_allowed() { ExitCode::SUCCESS } else { DENIED.into() })
    }

    fn table(&self) -> Result<Limiter> {
        let (file, found) = (self.file.display(), Limiter::open(&self.file));
        let table = match (found, self.quota) {
            (Ok(table), _) => table,
            (Err(error), _) if !is_absence(&error) => return Err(error.into()),
            (Err(_), Some(quota)) => return Ok(self.builder(quota.into(), CAPACITY)?.build()?),
            (Err(error), None) => bail!(UsageError(format!("{error}; give --quota to make it"))),
        };
        if self.replace {
            let builder = self.builder(table.settings(), table.capacity())?;
            let builder = table.lockout().into_iter().fold(builder, Builder::lockout);
            let when_full = Some(table.when_full()).filter(|&it| it != WhenFull::Deny);
            // A table without floors gets them only while nobody has it open.
            drop(table);
            return Ok(builder
                .when_full(when_full.unwrap_or_default())
                .inherit_from(&self.file)
                .build()?);
        }
        let way_out = "add --replace to replace it and keep its debts";
        if let Some(capacity) = self.capacity.filter(|&it| it > table.capacity()) {
            bail!("the capacity of {file} is {}, not {capacity}; {way_out}", table.capacity());
        }
        if let Some(algorithm) = self.algorithm.filter(|&it| it != table.algorithm()) {
            bail!("the algorithm of {file} is {}, not {algorithm}; {way_out}", table.algorithm());
        }
        if let Some(quota) = self.quota.filter(|&it| it != table.quota()) {
            Settings::new(quota, table.algorithm()).validate().map_err(usage)?;
            bail!(
                "the quota of {file} is {}, not {quota}; give each limit its own file, or add \
                 --replace to change it for all keys",
                table.quota()
            );
        }
        Ok(table)
    }

    /// The arguments stand in for the flags that were not given.
    fn builder(&self, settings: Settings, capacity: usize) -> Result<Builder> {
        let quota = self.quota.unwrap_or(settings.quota);
        // A calendar brings its own algorithm.
        let mut settings = if quota.zone().is_some() { quota.into() } else { settings };
        settings.quota = quota;
        if let Some(algorithm) = self.algorithm.filter(|&it| it != settings.algorithm) {
            settings = Settings::new(quota, algorithm);
        }
        let builder = settings.builder(self.capacity.unwrap_or(capacity));
        builder.memory_bytes().map_err(usage)?;
        Ok(builder.mapped(&self.file))
    }
}

fn require_no_permit(quota: Quota) -> Result<()> {
    if quota.is_in_flight() {
        bail!(UsageError(format!("take ends at once, so it cannot hold a permit of {quota}")));
    }
    Ok(())
}

fn patience(text: &str) -> Result<Duration, &'static str> {
    match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => period(text).map_err(|_| "write a time with its unit, such as 500ms, 30s or 5min"),
    }
}

fn usage(error: ratecell::Error) -> UsageError {
    UsageError(error.to_string())
}

fn is_absence(error: &ratecell::Error) -> bool {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

fn reason(denial: Decision) -> String {
    let why = match denial.outcome() {
        Outcome::TableFull => "the table has no room for another key",
        Outcome::LockedOut => "the key is locked out",
        _ => "the key is over its limit",
    };
    match denial.retry_after() {
        Some(wait) => format!("{why}; retry in {}", duration(wait)),
        None => format!("the cost is above the limit of {}", denial.limit()),
    }
}
