//! Replays one quota under one algorithm.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use anyhow::{Context, Result};
use hashbrown::HashSet;
use ratecell::{Algorithm, Builder, Decision, Limiter, Outcome, Quota};

use super::debts::Debts;
use super::denials::Tally;
use super::window::Window;
use super::{Replayer, Run, SEED, Subject};
use crate::input::Request;
use crate::progress::Progress;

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

/// How a limit's decisions compare with exact counting over the quota's period.
#[derive(Default)]
pub struct Accuracy {
    /// Allowed here, and denied by an exact log that saw the same traffic.
    pub only_allowed_here: u64,
    pub only_denied_here: u64,
    /// Allowed although it took the client past the count, given what this limit had admitted.
    pub allowed_over_count: u64,
    pub denied_within_count: u64,
    /// For a window: how far its count was from the true one, on average, as a share of that.
    pub count_error: Option<f64>,
    /// Admitted requests that a leaky bucket would hold back.
    pub delayed: u64,
    pub longest_delay: Duration,
}

impl Accuracy {
    pub fn disagreements(&self) -> u64 {
        self.only_allowed_here + self.only_denied_here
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

struct Measures<'a> {
    tally: Tally,
    debts: Debts,
    own: Window<'a>,
    exact_log: Window<'a>,
    accuracy: Accuracy,
    error_sum: f64,
    error_count: u64,
}

impl Measures<'_> {
    fn record(
        &mut self,
        limit: &Limit,
        index: usize,
        request: &Request,
        cost: u64,
        decision: Decision,
    ) {
        let count = u128::from(limit.quota.count());
        let allowed = decision.is_allowed();
        let with_this = self.own.offer(index, |_| allowed);
        let log_allows = self.exact_log.offer(index, |total| total <= count) <= count;
        let accuracy = &mut self.accuracy;
        if allowed {
            accuracy.only_allowed_here += u64::from(!log_allows);
            accuracy.allowed_over_count += u64::from(with_this > count);
            accuracy.delayed += u64::from(!decision.delay().is_zero());
            accuracy.longest_delay = accuracy.longest_delay.max(decision.delay());
            if cost > 0 {
                self.debts.charge(request, decision.reset_after());
            }
        } else {
            accuracy.only_denied_here += u64::from(log_allows);
            accuracy.denied_within_count += u64::from(with_this <= count);
            self.tally.deny(request, decision.retry_after());
        }
        if !limit.algorithm.is_bucket() && cost > 0 && decision.outcome() != Outcome::CostTooLarge {
            // Both counts include this request, whether or not it passed.
            let counted = u128::from(decision.limit() - decision.remaining())
                + u128::from(if allowed { 0 } else { cost });
            self.error_sum += counted.abs_diff(with_this) as f64 / with_this as f64;
            self.error_count += 1;
        }
    }
}

impl Replayer<'_> {
    /// Replays `limit` and takes every measure.
    pub fn measure(&self, limit: Limit, progress: Option<&Progress>) -> Result<Run> {
        let period = limit.quota.period();
        let start = || Measures {
            tally: Tally::new(self.timeline),
            debts: Debts::default(),
            own: Window::new(self.traffic, period),
            exact_log: Window::new(self.traffic, period),
            accuracy: Accuracy::default(),
            error_sum: 0.0,
            error_count: 0,
        };
        let measures =
            self.watch(limit, progress, start, |measures, index, request, decision| {
                measures.record(&limit, index, request, self.traffic.cost(request), decision);
                Continue(())
            })?;
        let Measures { tally, debts, own, mut accuracy, error_sum, error_count, .. } = measures;
        accuracy.count_error = (error_count > 0).then(|| error_sum / error_count as f64);
        let capacity = debts.peak.max(1);
        Ok(Run {
            subject: Subject::Limit(limit, accuracy),
            denials: tally.finish(self),
            worst_burst: own.peak,
            burst_window: period,
            capacity,
            memory_bytes: limit.builder(capacity).memory_bytes()?,
        })
    }

    /// The number of requests that `limit` denies, or `None` as soon as it is past `budget`.
    pub fn denied_within(&self, limit: Limit, budget: Budget) -> Result<Option<u64>> {
        let start = || (Some(0), HashSet::new());
        let (denied, _) =
            self.watch(limit, None, start, |(denied, clients), _, request, decision| {
                if !decision.is_allowed() {
                    if budget.clients < self.traffic.client_count() as u64 {
                        clients.insert(request.client);
                    }
                    let within = |&count: &u64| {
                        count <= budget.requests && clients.len() as u64 <= budget.clients
                    };
                    *denied = denied.map(|count| count + 1).filter(within);
                }
                if denied.is_some() { Continue(()) } else { Break(()) }
            })?;
        Ok(denied)
    }

    /// Shows `step` each decision of a limiter that never runs out of room.
    ///
    /// A table for every client of a long log would dwarf the log. So this starts with a small one,
    /// and starts over with a larger whenever a key finds no slot.
    fn watch<State>(
        &self,
        limit: Limit,
        progress: Option<&Progress>,
        start: impl Fn() -> State,
        step: impl Fn(&mut State, usize, &Request, Decision) -> ControlFlow<()>,
    ) -> Result<State> {
        enum Stop {
            TableFull,
            Enough,
        }
        let clients = self.traffic.client_count();
        // Each slot of a log has a ring as long as the quota's count, so those start smaller still.
        let has_rings = limit.algorithm == Algorithm::SlidingWindowLog;
        let mut capacity = if has_rings { clients.min(64) } else { self.capacity.get() };
        loop {
            let mut state = start();
            let build = |clock| limit.builder(capacity).clock(clock).build();
            let stop = self.drive(progress, build, |limiter, index, request| {
                let decision = limiter.check_n(request.client, self.traffic.cost(request));
                match decision.outcome() {
                    Outcome::TableFull => Break(Stop::TableFull),
                    _ => step(&mut state, index, request, decision).map_break(|()| Stop::Enough),
                }
            });
            let stop = stop.with_context(|| format!("{}, {}", limit.quota, limit.algorithm))?;
            if !matches!(stop, Some(Stop::TableFull)) {
                self.capacity.set(self.capacity.get().max(capacity));
                return Ok(state);
            }
            capacity = if capacity < clients { clients.min(4 * capacity) } else { 2 * capacity };
        }
    }
}
