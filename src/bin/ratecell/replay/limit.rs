//! Replays one quota under one algorithm.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Context, Result, ensure};
use hashbrown::HashSet;
use ratecell::{Algorithm, Decision, Outcome, Settings, WhenFull};

use super::debts::DebtSpells;
use super::denials::DenialCounter;
use super::groups::{self, CLIENTS_IN_A_GROUP, Group};
use super::window::ExactWindow;
use super::{Accuracy, Replayed, Replayer, Run, SEED};
use crate::input::Request;
use crate::progress::Progress;

/// The most that a sliding window log may take unless it was asked for by name.
const UNASKED_LOG_BYTES: usize = 256 << 20;

/// Each slot of a log has a ring as long as the quota's count.
fn ring_length(limit: Settings) -> u64 {
    if limit.algorithm == Algorithm::SlidingWindowLog { limit.quota.count() } else { 0 }
}

/// The most requests to deny, and the most clients to deny any to.
#[derive(Clone, Copy)]
pub struct Budget {
    pub requests: u64,
    pub clients: u64,
}

impl Budget {
    pub const UNLIMITED: Self = Self { requests: u64::MAX, clients: u64::MAX };

    pub fn allows(self, (requests, clients): (u64, u64)) -> bool {
        requests <= self.requests && clients <= self.clients
    }

    /// So many parts in `whole` of each bound that there is.
    pub fn part(self, parts: u64, whole: u64) -> Self {
        let cut = |most: u64| if most == u64::MAX { most } else { most * parts / whole };
        Self { requests: cut(self.requests), clients: cut(self.clients) }
    }
}

/// Why a pass over the traffic ended early.
enum Stop {
    TableFull,
    OverBudget,
}

impl Replayer<'_> {
    /// Replays `limit` and takes every measure.
    pub fn measure(&self, limit: Settings, progress: Option<&Progress>) -> Result<Run> {
        let (count, period) = (u128::from(limit.quota.count()), limit.quota.period());
        self.with_growing_table(limit, |capacity| {
            let mut denials = DenialCounter::new(self);
            let mut debts = DebtSpells::default();
            let mut accuracy = Accuracy::default();
            let mut worst_burst = 0;
            for group in self.groups(limit) {
                let mut own = ExactWindow::new(self.traffic, group, period);
                let mut exact_log = ExactWindow::new(self.traffic, group, period);
                let stop =
                    self.check(limit, capacity, group, progress, |index, request, decision| {
                        let cost = self.traffic.cost(request);
                        let with_this = own.offer(|_| decision.is_allowed());
                        let log_allows = exact_log.offer(|total| total <= count) <= count;
                        accuracy.record(&limit, cost, decision, with_this, log_allows);
                        if decision.is_allowed() {
                            debts.charge(index, request, decision.reset_after());
                        } else {
                            denials.deny(request, decision.retry_after());
                        }
                        Continue(())
                    })?;
                if stop.is_some() {
                    return Ok(None);
                }
                worst_burst = own.peak.max(worst_burst);
                denials.end_group();
                debts.end_group();
            }
            debts.count(self.traffic.requests());
            let capacity = debts.peak.max(1);
            Ok(Some(Run {
                replayed: Replayed::Limit(limit, accuracy),
                denials: denials.finish(),
                worst_burst,
                burst_window: period,
                capacity,
                memory_bytes: limit.builder(capacity).memory_bytes().ok(),
            }))
        })
    }

    /// How many requests `limit` denies, and to how many clients. It stops once past `budget`.
    pub fn count_denials(&self, limit: Settings, budget: Budget) -> Result<(u64, u64)> {
        self.with_growing_table(limit, |capacity| {
            let (mut denied, mut clients) = (0, 0);
            for group in self.groups(limit) {
                let mut affected = HashSet::new();
                let stop = self.check(limit, capacity, group, None, |_, request, decision| {
                    if !decision.is_allowed() {
                        denied += 1;
                        clients += u64::from(affected.insert(request.client));
                    }
                    let is_over = !budget.allows((denied, clients));
                    if is_over { Break(Stop::OverBudget) } else { Continue(()) }
                })?;
                match stop {
                    Some(Stop::TableFull) => return Ok(None),
                    Some(Stop::OverBudget) => break,
                    None => {}
                }
            }
            Ok(Some((denied, clients)))
        })
    }

    fn groups(&self, limit: Settings) -> &[Group] {
        // Clearing long rings for each group would take far longer than the replay.
        match ring_length(limit) {
            ..=1_024 => self.groups.get_or_init(|| groups::divide(self.traffic)),
            _ => std::slice::from_ref(self.everyone()),
        }
    }

    /// Repeats `attempt` with a larger table for as long as it finds the table full (`None`).
    fn with_growing_table<T>(
        &self,
        limit: Settings,
        attempt: impl Fn(usize) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut capacity = if ring_length(limit) > 64 { 16 } else { CLIENTS_IN_A_GROUP };
        loop {
            let outcome = self.check_memory(limit, capacity).and_then(|()| attempt(capacity));
            match outcome.with_context(|| format!("{}, {}", limit.quota, limit.algorithm))? {
                Some(result) => return Ok(result),
                None => capacity *= 4,
            }
        }
    }

    fn check_memory(&self, limit: Settings, capacity: usize) -> Result<()> {
        let bytes = limit.builder(capacity).memory_bytes()?;
        ensure!(
            self.allows_large_rings || bytes <= UNASKED_LOG_BYTES,
            "its rings need over {} MiB; name the algorithm to replay it even so",
            UNASKED_LOG_BYTES >> 20
        );
        Ok(())
    }

    /// Shows `step` each decision of a new limiter on one group.
    fn check(
        &self,
        limit: Settings,
        capacity: usize,
        group: &[u32],
        progress: Option<&Progress>,
        mut step: impl FnMut(usize, &Request, Decision) -> ControlFlow<Stop>,
    ) -> Result<Option<Stop>> {
        // Only a refusal shows that the table is too small for exact answers.
        let build = |clock| {
            limit.builder(capacity).when_full(WhenFull::Deny).seed(SEED).clock(clock).build()
        };
        self.drive(group, progress, build, |limiter, index, request| {
            let decision = limiter.check_n(request.client, self.traffic.cost(request));
            match decision.outcome() {
                Outcome::TableFull => Break(Stop::TableFull),
                _ => step(index, request, decision),
            }
        })
    }
}
