//! Prepares a policy's limits and bans for Redis.

use std::sync::Arc;

use crate::Error;
use crate::policy::layout::BanLayout;
use crate::policy::store::{Handle, Store, TableSettings};
use crate::redis::denials::Denials;
use crate::redis::keys::Prefix;
use crate::redis::limit::Limit;
use crate::redis::outage::Fallback;
use crate::redis::rule::ScriptRule;
use crate::redis::{Outage, Redis};

pub(super) struct RedisStore {
    pub redis: Redis,
    pub prefix: Prefix,
    pub outage: Outage,
    pub caches_denials: bool,
    pub keeps_bans: bool,
}

pub(super) struct Prepared {
    pub limit: Arc<Limit>,
    table: TableSettings,
}

impl Prepared {
    pub fn of(handle: &Handle) -> &Self {
        handle.downcast_ref().expect("a policy's handles all come from its own store")
    }
}

impl Store for RedisStore {
    fn prepare(
        &self,
        name: &str,
        table: &TableSettings,
        previous: Option<&Handle>,
    ) -> Result<Handle, Error> {
        // The keys follow the name alone, since a process that has just started knows no other.
        let prefix = self.prefix.limit(name);
        let is_same = |old: &Prepared| old.limit.prefix == prefix && old.table == *table;
        if let Some(unchanged) = previous.filter(|previous| is_same(Prepared::of(previous))) {
            return Ok(Arc::clone(unchanged));
        }
        let TableSettings { settings, capacity, when_full } = *table;
        let rule = ScriptRule::new(settings)?;
        let old = previous.and_then(|previous| Prepared::of(previous).limit.fallback.limiter());
        let fallback = Fallback::new(self.outage, settings, capacity, |local| {
            let local = local.clock(self.redis.clock.clone()).when_full(when_full);
            match old {
                Some(old) => local.succeeding(old),
                None => local,
            }
        })?;
        if let (Some(new), Some(old)) = (fallback.limiter(), old) {
            // So that a reload refills nobody during an outage either.
            new.inherit_debts(old);
        }
        let limit = Limit {
            redis: self.redis.clone(),
            prefix,
            rule,
            fallback,
            denials: self.caches_denials.then(|| Denials::shared(capacity)).transpose()?,
            built_at: self.redis.now(),
        };
        Ok(Arc::new(Prepared { limit: Arc::new(limit), table: *table }))
    }

    fn prepare_bans(&self, terms: &BanLayout) -> Handle {
        Arc::new(Arc::new(Limit {
            redis: self.redis.clone(),
            prefix: self.prefix.bans(),
            rule: ScriptRule::for_bans(terms.denials, terms.within, terms.duration),
            // In an outage the policy's own table decides.
            fallback: Fallback { outage: Outage::Allow, local: None },
            denials: None,
            built_at: 0,
        }))
    }

    fn keeps_bans(&self) -> bool {
        self.keeps_bans
    }
}
