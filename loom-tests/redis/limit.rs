//! Stands in for `src/redis/limit.rs`: a Redis that grants at once all that it is asked for.

use std::time::Duration;

use tokio::time::Instant;

use super::wire::Operation;
use crate::Decision;
use crate::Outcome::Allowed;

pub const NOW: u64 = 0;

#[derive(Default)]
pub struct Limit {
    pub redis: Redis,
    pub rule: Rule,
    pub denials: Option<Denials>,
}

#[derive(Default)]
pub struct Redis;

#[derive(Default)]
pub struct Rule {
    pub limit: u64,
}

pub struct Denials;

pub struct Report {
    pub moved: u64,
}

impl Limit {
    pub async fn ask(
        &self,
        _key: &str,
        Operation::Take { extra }: Operation,
        cost: u64,
        _waiting_since: Option<Instant>,
    ) -> Result<Report, ()> {
        Ok(Report { moved: cost + extra })
    }

    pub fn conclude(&self, _key: &str, _: &Report) -> Decision {
        Decision::barred(Allowed, self.rule.limit, 0)
    }

    pub fn recall_denial(&self, _key: &str, _cost: u64) -> Option<Decision> {
        None
    }
}

impl Redis {
    pub fn now(&self) -> u64 {
        NOW
    }
}

impl Denials {
    pub fn remember(&self, _key: &str, _: &Report, _wait: Duration, _now: u64) {}
}
