//! Searches for the tightest quota that stays within a budget of denials.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ratecell::{Quota, Settings};

use crate::input::Traffic;
use crate::output::units::counted;
use crate::replay::{Budget, Replayer, Run};
use crate::share::Share;

const PERIODS: [u64; 6] = [1, 10, 60, 600, 3_600, 86_400];

/// What the user accepts. Both shares must hold.
#[derive(Clone, Copy)]
pub struct Goal {
    pub requests: Option<Share>,
    pub clients: Option<Share>,
}

impl Goal {
    /// What may be denied of so many requests and clients.
    pub fn budget(self, requests: usize, clients: usize) -> Budget {
        Budget {
            requests: self.requests.map_or(u64::MAX, |share| share.of(requests)),
            clients: self.clients.map_or(u64::MAX, |share| share.of(clients)),
        }
    }

    pub fn budget_of(self, traffic: &Traffic) -> Budget {
        self.budget(traffic.requests().len(), traffic.client_count())
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = [(self.requests, "request"), (self.clients, "client")].into_iter();
        let bounds = bounds.filter(|(most, _)| *most < u64::MAX);
        f.write_str(&Vec::from_iter(bounds.map(|(most, noun)| counted(most, noun))).join(" and "))
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = self.requests.map(|share| format!("deny at most {share} of requests"));
        let clients = self.clients.map(|share| format!("affect at most {share} of clients"));
        f.write_str(&Vec::from_iter(requests.into_iter().chain(clients)).join(" and "))
    }
}

/// The usual periods, less the long ones that the log is too short to speak for.
pub fn periods(traffic: &Traffic) -> Vec<Duration> {
    let (first, last) = traffic.span();
    let longest = Duration::from_nanos(last - first).max(Duration::from_secs(60));
    PERIODS.into_iter().map(Duration::from_secs).filter(|&period| period <= longest).collect()
}

/// The replay of a limit that meets `goal`, where one with a count lower by one does not, and
/// the reason in words.
///
/// `limit_for` makes the limit of a quota. Without `burst`, the burst is the count.
pub fn tightest(
    replayer: &Replayer<'_>,
    goal: Goal,
    period: Duration,
    burst: Option<u64>,
    limit_for: impl Fn(Quota) -> Settings,
) -> Result<(Run, String)> {
    let budget = goal.budget_of(replayer.traffic);
    let unit = count_step(period, limit_for(Quota::new(1, period)).refill_every);
    let limit = |units: u64| {
        let count = units.saturating_mul(unit);
        limit_for(Quota::new(count, period).burst(burst.unwrap_or(count)))
    };
    let meets = |units| match limit(units) {
        // A rate can be too low to refill a large burst within a limiter's life.
        limit if burst.is_some() && limit.validate().is_err() => Ok(false),
        limit => replayer.count_denials(limit, budget).map(|denied| budget.allows(denied)),
    };

    // A rate that refills the whole burst each microsecond is as good as any higher one.
    let ceiling = burst
        .map_or(u128::MAX, |burst| u128::from(burst).saturating_mul(period.as_micros().max(1)));
    let (mut fails, mut passes) = (0, 1);
    while !meets(passes)? {
        if passes == u64::MAX || u128::from(passes) * u128::from(unit) >= ceiling {
            limit(passes).validate()?;
            bail!("no rate is enough{}", if burst.is_some() { "; raise the burst" } else { "" });
        }
        // A window counts up to one less than a power of two, so this reaches its very limit.
        (fails, passes) = (passes, 2 * passes + 1);
    }
    while passes - fails > 1 {
        let middle = fails + (passes - fails) / 2;
        *(if meets(middle)? { &mut passes } else { &mut fails }) = middle;
    }

    let run = replayer.measure(limit(passes), None)?;
    let confirmed = budget.allows((run.denials.count, run.denials.clients));
    ensure!(confirmed, "a full replay of {} did not confirm the search", run.title());

    if fails == 0 {
        return Ok((run, "no count is lower".to_owned()));
    }
    let quota = limit(fails).quota;
    let reason = match replayer.count_denials(limit(fails), Budget::UNLIMITED) {
        Err(cause) => format!("the next lower is refused ({cause:#})"),
        Ok((requests, clients)) => {
            let (requests, clients) = (counted(requests, "request"), counted(clients, "client"));
            format!("{quota} would deny {requests} from {clients}, and the goal allows {budget}")
        }
    };
    Ok((run, reason))
}

/// Batches of whole tokens exist only for counts that are multiples of this.
pub fn count_step(period: Duration, refill_every: Option<Duration>) -> u64 {
    let period = period.as_nanos();
    refill_every.map_or(1, |interval| (period / gcd(period, interval.as_nanos())) as u64)
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
