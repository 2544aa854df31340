//! Replays one quota under one algorithm.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hashbrown::HashSet;
use ratecell::{Algorithm, Builder, Decision, Limiter, Outcome, Quota};

use super::debts::Debts;
use super::denials::Tally;
use super::groups::{CLIENTS_IN_A_GROUP, Groups};
use super::window::Window;
use super::{Accuracy, Replayer, Run, SEED, Subject};
use crate::input::Request;
use crate::progress::Progress;

/// The most that a sliding window log may take unless it was asked for by name.
const UNASKED_LOG_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub struct Limit {
    pub quota: Quota,
    pub algorithm: Algorithm,
    pub refill_every: Option<Duration>,
    pub sub_buckets: Option<u32>,
}

impl Limit {
    pub fn new(quota: Quota, algorithm: Algorithm) -> Self {
        Self { quota, algorithm, refill_every: None, sub_buckets: None }
    }

    /// Whether the algorithm can hold the quota.
    pub fn validate(&self) -> Result<(), ratecell::Error> {
        self.builder(1).memory_bytes().map(drop)
    }

    /// Each slot of a log has a ring as long as the quota's count.
    fn ring_length(&self) -> u64 {
        if self.algorithm == Algorithm::SlidingWindowLog { self.quota.count() } else { 0 }
    }

    fn builder(&self, capacity: usize) -> Builder {
        let mut builder =
            Limiter::builder(self.quota, capacity).algorithm(self.algorithm).seed(SEED);
        if let Some(interval) = self.refill_every {
            builder = builder.refill_every(interval);
        }
        if let Some(count) = self.sub_buckets {
            builder = builder.sub_buckets(count);
        }
        builder
    }
}

/// The most requests to deny, and the most clients to deny any to.
#[derive(Clone, Copy)]
pub struct Budget {
    pub requests: u64,
    pub clients: u64,
}

impl Budget {
    pub const UNLIMITED: Self = Self { requests: u64::MAX, clients: u64::MAX };
}

/// Why a pass over the traffic ended early.
enum Stop {
    TableFull,
    OverBudget,
}

impl Replayer<'_> {
    /// Replays `limit` and takes every measure.
    pub fn measure(&self, limit: Limit, progress: Option<&Progress>) -> Result<Run> {
        let (count, period) = (u128::from(limit.quota.count()), limit.quota.period());
        self.with_room(limit, |capacity| {
            let mut tally = Tally::new(self);
            let mut debts = Debts::new(self.traffic.requests());
            let mut accuracy = Accuracy::default();
            let mut worst_burst = 0;
            for group in self.groups(limit) {
                let mut own = Window::new(self.traffic, group, period);
                let mut exact_log = Window::new(self.traffic, group, period);
                let stop =
                    self.check(limit, capacity, group, progress, |index, request, decision| {
                        let cost = self.traffic.cost(request);
                        let with_this = own.offer(|_| decision.is_allowed());
                        let log_allows = exact_log.offer(|total| total <= count) <= count;
                        accuracy.record(&limit, cost, decision, with_this, log_allows);
                        if decision.is_allowed() {
                            debts.charge(index, decision.reset_after());
                        } else {
                            tally.deny(request, decision.retry_after());
                        }
                        Continue(())
                    })?;
                if stop.is_some() {
                    return Ok(None);
                }
                worst_burst = own.peak.max(worst_burst);
                tally.end_group();
                debts.end_group();
            }
            let capacity = debts.peak().max(1);
            Ok(Some(Run {
                subject: Subject::Limit(limit, accuracy),
                denials: tally.finish(),
                worst_burst,
                burst_window: period,
                capacity,
                memory_bytes: limit.builder(capacity).memory_bytes().ok(),
            }))
        })
    }

    /// The number of requests that `limit` denies, or `None` as soon as it is past `budget`.
    pub fn denied_within(&self, limit: Limit, budget: Budget) -> Result<Option<u64>> {
        self.with_room(limit, |capacity| {
            let (mut denied, mut clients) = (0, 0);
            for group in self.groups(limit) {
                let mut affected = HashSet::new();
                let stop = self.check(limit, capacity, group, None, |_, request, decision| {
                    if !decision.is_allowed() {
                        denied += 1;
                        clients += u64::from(affected.insert(request.client));
                    }
                    let is_over = denied > budget.requests || clients > budget.clients;
                    if is_over { Break(Stop::OverBudget) } else { Continue(()) }
                })?;
                match stop {
                    Some(Stop::TableFull) => return Ok(None),
                    Some(Stop::OverBudget) => return Ok(Some(None)),
                    None => {}
                }
            }
            Ok(Some(Some(denied)))
        })
    }

    fn groups(&self, limit: Limit) -> impl Iterator<Item = &[u32]> {
        // Clearing long rings for each group would take far longer than the replay.
        match limit.ring_length() {
            ..=1_024 => self.groups.get_or_init(|| Groups::new(self.traffic)).iter(),
            _ => self.single_group.get_or_init(|| Groups::single(self.traffic)).iter(),
        }
    }

    /// Repeats `attempt` with a larger table for as long as it finds the table full (`None`).
    fn with_room<T>(
        &self,
        limit: Limit,
        attempt: impl Fn(usize) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut capacity = if limit.ring_length() > 64 { 16 } else { CLIENTS_IN_A_GROUP };
        loop {
            let outcome = self.afford(limit, capacity).and_then(|()| attempt(capacity));
            match outcome.with_context(|| format!("{}, {}", limit.quota, limit.algorithm))? {
                Some(result) => return Ok(result),
                None => capacity *= 4,
            }
        }
    }

    fn afford(&self, limit: Limit, capacity: usize) -> Result<()> {
        let bytes = limit.builder(capacity).memory_bytes()?;
        ensure!(
            self.wants_log || bytes <= UNASKED_LOG_BYTES,
            "its rings need over {} MiB; name the algorithm to replay it even so",
            UNASKED_LOG_BYTES >> 20
        );
        Ok(())
    }

    /// Shows `step` each decision of a new limiter on one group.
    fn check(
        &self,
        limit: Limit,
        capacity: usize,
        group: &[u32],
        progress: Option<&Progress>,
        mut step: impl FnMut(usize, &Request, Decision) -> ControlFlow<Stop>,
    ) -> Result<Option<Stop>> {
        let build = |clock| limit.builder(capacity).clock(clock).build();
        self.drive(group, progress, build, |limiter, index, request| {
            let decision = limiter.check_n(request.client, self.traffic.cost(request));
            match decision.outcome() {
                Outcome::TableFull => Break(Stop::TableFull),
                _ => step(index, request, decision),
            }
        })
    }
}
