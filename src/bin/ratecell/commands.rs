//! What each subcommand does.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::CommandFactory;
use ratecell::policy::PolicyConfig;
use ratecell::{Algorithm, Quota};

use crate::args::{Algorithms, Cli, Command, Misuse, Output, Pick, Replay, Suggest};
use crate::load::{self, load};
use crate::output::units::{counted, period};
use crate::output::{Report, html, json, text};
use crate::progress::Progress;
use crate::replay::{Limit, Replayer, Subject};
use crate::share::Share;
use crate::suggest::{self, Goal};
use crate::tell;

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Replay(args) => replay(&args),
        Command::Suggest(args) => suggest(&args),
        Command::Check { file } => check(&file),
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ratecell", &mut script);
            print(script)
        }
    }
}

fn replay(args: &Replay) -> Result<()> {
    // All that can be wrong with the flags is found before a long log is read.
    let limits = pair(&args.quota, &args.algorithms)?;
    let policies: Vec<_> =
        args.policy.iter().map(PolicyConfig::from_file).collect::<Result<_, _>>()?;
    args.output.html.as_deref().map(html::check_destination).transpose()?;

    let logs = load(&args.input, !policies.is_empty())?;
    let replayer = Replayer::new(
        &logs.traffic,
        args.output.top,
        args.algorithms.names(Algorithm::SlidingWindowLog),
    );
    let progress = replayer.progress("Replaying", limits.len() + policies.len());
    let (mut runs, mut left_out) = (Vec::new(), Vec::new());
    for limit in limits {
        match replayer.measure(limit, Some(&progress)) {
            Ok(run) => runs.push(run),
            // Only a replay shows that a log's rings do not fit.
            Err(cause)
                if limit.algorithm == Algorithm::SlidingWindowLog
                    && !args.algorithms.names(limit.algorithm) =>
            {
                left_out.push(cause)
            }
            Err(cause) => return Err(cause),
        }
    }
    let ipv6_prefix = args.input.ipv6_prefix.unwrap_or(64);
    for (path, config) in args.policy.iter().zip(&policies) {
        runs.push(replayer.measure_policy(
            load::name(path),
            config,
            ipv6_prefix,
            Some(&progress),
        )?);
    }
    drop(progress);

    left_out.iter().for_each(|cause| tell("note", format_args!("left out {cause:#}")));
    for run in &runs {
        if let Subject::Policy(counts) = &run.subject
            && counts.without_address > 0
        {
            let (file, requests) = (&counts.file, counted(counts.without_address, "request"));
            tell(
                "warning",
                format_args!(
                    "{file}: its network lists missed {requests} logged without an address"
                ),
            );
        }
    }
    publish(&Report { logs: &logs, runs, goal: None }, &replayer, &args.output)
}

fn suggest(args: &Suggest) -> Result<()> {
    let default = args.max_clients.is_none().then_some(Share::ONE_PERCENT);
    let goal = Goal { requests: args.max_denied.or(default), clients: args.max_clients };
    let mut algorithms = chosen(&args.algorithms)?;
    if args.burst.is_some() {
        let named = |algorithm: &&Algorithm| args.algorithms.names(**algorithm);
        if let Some(window) =
            algorithms.iter().filter(named).find(|algorithm| !algorithm.is_bucket())
        {
            bail!(Misuse(format!("{window} has no burst; drop --burst, or use gcra")));
        }
        algorithms.retain(|algorithm| algorithm.is_bucket());
    }
    args.output.html.as_deref().map(html::check_destination).transpose()?;

    let logs = load(&args.input, false)?;
    let replayer = Replayer::new(
        &logs.traffic,
        args.output.top,
        args.algorithms.names(Algorithm::SlidingWindowLog),
    );
    let periods =
        if args.per.is_empty() { suggest::periods(&logs.traffic) } else { distinct(&args.per) };
    let progress = Progress::working("Searching", (periods.len() * algorithms.len()) as u64);
    let (mut runs, mut failures) = (Vec::new(), Vec::new());
    for &per in &periods {
        for &algorithm in &algorithms {
            let limit_for = |quota| limit(quota, algorithm, &args.algorithms);
            match suggest::tightest(&replayer, goal, per, args.burst, limit_for) {
                Ok(run) => runs.push(run),
                Err(cause) => failures.push(format!("{algorithm} per {}: {cause:#}", period(per))),
            }
            progress.advance(1);
        }
    }
    drop(progress);

    if runs.is_empty() {
        bail!("found no quota that would {goal}\n  {}", failures.join("\n  "));
    }
    failures.iter().for_each(|failure| tell("note", format_args!("no quota for {failure}")));
    publish(&Report { logs: &logs, runs, goal: Some(goal) }, &replayer, &args.output)
}

fn check(file: &Path) -> Result<()> {
    let description = PolicyConfig::from_file(file)?.describe()?;
    print(format!("{} is a valid policy.\n\n{description}", load::name(file)))
}

fn publish(report: &Report<'_>, replayer: &Replayer<'_>, output: &Output) -> Result<()> {
    // A failure of either output does not cost the user the other.
    let printed = print(if output.json { json::render(report)? } else { text::render(report) });
    if let Some(path) = &output.html {
        std::fs::write(path, html::render(report, replayer)?).with_context(|| load::name(path))?;
    }
    printed
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("standard output"),
    }
}

/// Each quota under each algorithm. A pair that cannot be built, such as a window with a burst, is
/// left out, unless that leaves a quota or a named algorithm with no run at all.
fn pair(quotas: &[Quota], flags: &Algorithms) -> Result<Vec<Limit>> {
    let algorithms = chosen(flags)?;
    if quotas.is_empty() && !flags.algorithm.is_empty() {
        bail!(Misuse("--algorithm needs --quota; a policy names its own algorithms".into()));
    }
    let (mut limits, mut left_out) = (Vec::new(), Vec::new());
    for quota in distinct(quotas) {
        for &algorithm in &algorithms {
            let limit = limit(quota, algorithm, flags);
            match limit.validate() {
                Ok(()) => limits.push(limit),
                Err(cause) => left_out.push((limit, format!("{quota}, {algorithm}: {cause}"))),
            }
        }
    }
    let is_needed = |bad: &Limit| {
        let is_named = flags.names(bad.algorithm);
        limits.iter().all(|limit| limit.quota != bad.quota)
            || is_named && limits.iter().all(|limit| limit.algorithm != bad.algorithm)
    };
    if let Some((_, message)) = left_out.iter().find(|(limit, _)| is_needed(limit)) {
        bail!(Misuse(message.clone()));
    }
    left_out.iter().for_each(|(_, message)| tell("note", format_args!("left out {message}")));
    Ok(limits)
}

fn chosen(flags: &Algorithms) -> Result<Vec<Algorithm>> {
    let expand = |pick: &Pick| match pick {
        Pick::One(algorithm) => vec![*algorithm],
        Pick::All => Algorithm::ALL.to_vec(),
    };
    let mut algorithms = distinct(&Vec::from_iter(flags.algorithm.iter().flat_map(expand)));
    if algorithms.is_empty() {
        algorithms.push(Algorithm::default());
    }
    for (flag, is_given, needed) in [
        ("--refill-every", flags.refill_every.is_some(), Algorithm::TokenBucket),
        ("--sub-buckets", flags.sub_buckets.is_some(), Algorithm::SlidingWindowCounter),
    ] {
        if is_given && !algorithms.contains(&needed) {
            bail!(Misuse(format!("{flag} needs --algorithm {needed}")));
        }
    }
    Ok(algorithms)
}

fn limit(quota: Quota, algorithm: Algorithm, flags: &Algorithms) -> Limit {
    Limit {
        refill_every: flags.refill_every.filter(|_| algorithm == Algorithm::TokenBucket),
        sub_buckets: flags.sub_buckets.filter(|_| algorithm == Algorithm::SlidingWindowCounter),
        ..Limit::new(quota, algorithm)
    }
}

fn distinct<T: Copy + PartialEq>(items: &[T]) -> Vec<T> {
    let firsts = items.iter().enumerate().filter(|(index, item)| !items[..*index].contains(item));
    firsts.map(|(_, item)| *item).collect()
}
