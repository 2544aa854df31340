//! One named limit and its calls to Redis, by the keys' names there.

use std::sync::Arc;

use tokio::time::Instant;

use super::Redis;
use super::denials::Denials;
use super::keys::Prefix;
use super::link::Call;
use super::outage::Fallback;
use super::report::Report;
use super::rule::Rule;
use super::wire::{Operation, Reply, Request};
use crate::{Decision, Error};

pub(super) struct Limit {
    pub redis: Redis,
    pub prefix: Prefix,
    pub rule: Rule,
    pub fallback: Fallback,
    /// Shared with the limiter's plans.
    pub denials: Option<Arc<Denials>>,
    /// A value stored under another rule changes over to this one as of this time.
    pub built_at: u64,
}

impl Limit {
    /// A check or a peek, which always ends in a decision.
    pub async fn decide(
        &self,
        key: &str,
        operation: Operation,
        cost: u64,
        waiting_since: Option<Instant>,
    ) -> Decision {
        if let Some(denial) = self.recall_denial(key, cost) {
            return denial;
        }
        match self.ask(key, operation, cost, waiting_since).await {
            Ok(report) => self.conclude(key, &report),
            Err(_) => self.decide_locally(key, operation, cost),
        }
    }

    pub fn decide_locally(&self, key: &str, operation: Operation, cost: u64) -> Decision {
        match self.fallback.judge(self.rule.limit, cost) {
            Ok(local) if operation == Operation::Peek => local.peek_n(key, cost).degraded(),
            Ok(local) => local.check_n(key, cost).degraded(),
            Err(decision) => decision,
        }
    }

    pub async fn ask(
        &self,
        key: &str,
        operation: Operation,
        cost: u64,
        waiting_since: Option<Instant>,
    ) -> Result<Report, Error> {
        let (request, mut call) = (self.request(key, operation, cost), Call::default());
        request.add_to(&mut call, 1);
        let reply = self.redis.link.run(call, waiting_since).await?;
        self.read(&mut Reply::new(&reply), &request)
    }

    pub fn request<'a>(&'a self, key: &'a str, operation: Operation, cost: u64) -> Request<'a> {
        Request { rule: &self.rule, key, operation, cost, built_at: self.built_at }
    }

    pub fn read(&self, reply: &mut Reply<'_>, request: &Request<'_>) -> Result<Report, Error> {
        reply.read(request).ok_or_else(|| {
            let key = request.key;
            self.redis
                .link
                .report(Error::new(format!("the Redis key {key} holds other data; delete it")))
        })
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
