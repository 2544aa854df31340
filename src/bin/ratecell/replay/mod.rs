//! Runs traffic through the library on a manual clock, and measures what happens.

mod debts;
mod denials;
mod limit;
mod policy;
mod timeline;
mod window;

use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use anyhow::{Result, bail};
use ratecell::ManualClock;

pub use denials::{Denials, Throttled};
pub use limit::{Accuracy, Budget, Limit};
pub use policy::{LimitCounts, PolicyCounts};
pub use timeline::Timeline;

use crate::input::{Request, Traffic};
use crate::progress::Progress;

const YEAR: u64 = 365 * 86_400 * 1_000_000_000;
/// How long a limiter is promised to keep time.
const LIFE: u64 = 10 * YEAR;
/// Requests between two updates of the progress bar.
const STRIDE: usize = 1 << 16;
/// Fixed, so that even the rare effects of hashing repeat from run to run.
const SEED: u64 = 0;

/// What one limit or policy did to the traffic.
pub struct Run {
    pub subject: Subject,
    pub denials: Denials,
    /// The most cost admitted to one client within `burst_window`.
    pub worst_burst: u128,
    pub burst_window: Duration,
    /// The most clients in debt to one limit at a time.
    pub capacity: usize,
    pub memory_bytes: usize,
}

pub enum Subject {
    Limit(Limit, Accuracy),
    Policy(PolicyCounts),
}

impl Run {
    /// The quota, or the policy's file.
    pub fn quota(&self) -> String {
        match &self.subject {
            Subject::Limit(limit, _) => limit.quota.to_string(),
            Subject::Policy(policy) => policy.file.clone(),
        }
    }

    pub fn algorithm(&self) -> &'static str {
        self.limit().map_or("policy", |limit| limit.algorithm.name())
    }

    pub fn title(&self) -> String {
        format!("{}, {}", self.quota(), self.algorithm())
    }

    pub fn limit(&self) -> Option<&Limit> {
        match &self.subject {
            Subject::Limit(limit, _) => Some(limit),
            Subject::Policy(_) => None,
        }
    }
}

pub struct Replayer<'a> {
    pub traffic: &'a Traffic,
    pub timeline: Timeline,
    /// How many of the most-throttled clients a run lists.
    top: usize,
    /// The requests that each limiter in turn serves. Nearly always there is one stretch.
    stretches: Vec<Range<usize>>,
    /// The size of table that has sufficed so far.
    capacity: Cell<usize>,
}

impl<'a> Replayer<'a> {
    /// `traffic` holds at least one request.
    pub fn new(traffic: &'a Traffic, top: usize) -> Result<Self> {
        Ok(Self {
            traffic,
            timeline: Timeline::covering(traffic.span()),
            top,
            stretches: stretches(traffic.requests())?,
            capacity: Cell::new(traffic.client_count().min(4_096)),
        })
    }

    /// A progress bar for so many passes over the traffic.
    pub fn progress(&self, verb: &str, passes: usize) -> Progress {
        Progress::working(verb, self.traffic.requests().len() as u64 * passes as u64)
    }

    /// Hands each request to `step` in time order, with the clock at its time.
    fn drive<Judge, Stop>(
        &self,
        progress: Option<&Progress>,
        build: impl Fn(ManualClock) -> Result<Judge, ratecell::Error>,
        mut step: impl FnMut(&Judge, usize, &Request) -> ControlFlow<Stop>,
    ) -> Result<Option<Stop>> {
        let requests = self.traffic.requests();
        for stretch in &self.stretches {
            // A limiter's life starts when it is built, so the clock is set first.
            let clock = ManualClock::new();
            let mut now = requests[stretch.start].time;
            clock.set(Duration::from_nanos(now));
            let judge = build(clock.clone())?;
            for (index, request) in stretch.clone().zip(&requests[stretch.clone()]) {
                if request.time != now {
                    now = request.time;
                    clock.set(Duration::from_nanos(now));
                }
                if let ControlFlow::Break(stop) = step(&judge, index, request) {
                    return Ok(Some(stop));
                }
                if let Some(progress) = progress.filter(|_| index % STRIDE == STRIDE - 1) {
                    progress.advance(STRIDE as u64);
                }
            }
        }
        Ok(None)
    }
}

/// Traffic that outlasts a limiter is divided at each silence of over a year.
fn stretches(requests: &[Request]) -> Result<Vec<Range<usize>>> {
    let outlasts =
        |requests: &[Request]| requests[requests.len() - 1].time - requests[0].time > LIFE;
    let is_long = outlasts(requests);
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for stretch in requests.chunk_by(|before, after| !is_long || after.time - before.time <= YEAR) {
        if outlasts(stretch) {
            bail!(
                "the requests run for more than ten years, a limiter's life; replay fewer at once"
            );
        }
        let start = stretches.last().map_or(0, |last| last.end);
        stretches.push(start..start + stretch.len());
    }
    Ok(stretches)
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
