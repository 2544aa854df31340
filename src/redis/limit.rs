//! One named limit and its calls to Redis, by the keys' names there.

use std::sync::Arc;

use super::Redis;
use super::denials::Denials;
use super::keys::Prefix;
use super::link::Call;
use super::outage::Fallback;
use super::report::Report;
use super::rule::ScriptRule;
use super::wire::{Operation, Reply, Request};
use crate::{Decision, Error};

pub(super) struct Limit {
    pub redis: Redis,
    pub prefix: Prefix,
    pub rule: ScriptRule,
    pub fallback: Fallback,
    /// Shared with the limiter's plans.
    pub denials: Option<Arc<Denials>>,
    /// When the rule came into force, by this process's clock. A value stored under another rule
    /// changes over to this one as of this time.
    pub built_at: u64,
}

impl Limit {
    /// A check or a peek, which always ends in a decision.
    pub async fn decide(&self, key: &str, operation: Operation, cost: u64) -> Decision {
        if let Some(denial) = self.recall_denial(key, cost) {
            return denial;
        }
        match self.ask(key, operation, cost).await {
            Ok(report) => self.conclude(key, &report),
            Err(_) => self.decide_locally(key, operation, cost),
        }
    }

    pub fn decide_locally(&self, key: &str, operation: Operation, cost: u64) -> Decision {
        self.redis.link.count_degraded();
        self.fall_back(key, operation, cost)
    }

    pub async fn ask(&self, key: &str, operation: Operation, cost: u64) -> Result<Report, Error> {
        let (request, mut call) = (Request { limit: self, key, operation, cost }, Call::default());
        request.add_to(&mut call, 1);
        let reply = self.redis.link.run(call).await?;
        Reply::new(&reply).read(&request)
    }

    /// An operation that is only confirmed, and after which a remembered denial may be wrong.
    pub async fn amend(&self, key: &str, operation: Operation, cost: u64) -> Result<(), Error> {
        let confirmation = self.ask(key, operation, cost).await;
        self.forget_denial(key);
        confirmation.map(drop)
    }

    pub async fn reset(&self, key: &str) -> Result<(), Error> {
        if let Some(local) = self.fallback.limiter() {
            local.control()?.reset(key);
        }
        self.amend(key, Operation::Reset, 0).await
    }

    pub async fn carry_usage(&self, key: &str, from: &Self, old_key: &str) -> Result<(), Error> {
        let old = from.ask(old_key, Operation::Peek, 0).await?.figures(&from.rule);
        self.amend(key, Operation::Raise, Decision::known(old).used()).await
    }

    /// The decision in `report`. It is news of the key, so it replaces any remembered denial.
    pub fn conclude(&self, key: &str, report: &Report) -> Decision {
        let figures = report.figures(&self.rule);
        match (&self.denials, figures.retry_after) {
            (Some(denials), Some(wait)) => denials.remember(key, report, wait, self.redis.now()),
            _ if report.moved > 0 => self.forget_denial(key),
            _ => {}
        }
        Decision::known(figures)
    }

    pub fn recall_denial(&self, key: &str, cost: u64) -> Option<Decision> {
        self.denials.as_ref()?.recall(&self.rule, key, cost, self.redis.now())
    }

    pub fn forget_denial(&self, key: &str) {
        if let Some(denials) = &self.denials {
            denials.forget(key);
        }
    }
}
