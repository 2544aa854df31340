//! Prepares a policy's limits and bans for Redis.

use std::sync::Arc;

use crate::policy::Client;
use crate::policy::layout::BanLayout;
use crate::policy::store::{Handle, Store, TableSettings};
use crate::redis::denials::Denials;
use crate::redis::keys::{Digest, Prefix};
use crate::redis::limit::Limit;
use crate::redis::outage::Fallback;
use crate::redis::rule::ScriptRule;
use crate::redis::{Outage, Redis};
use crate::{Builder, Error};

pub(super) struct RedisStore {
    pub redis: Redis,
    pub prefix: Prefix,
    pub outage: Outage,
    pub caches_denials: bool,
}

/// What the store prepared for a limit, or for the bans.
pub(super) fn limit_of(handle: Option<&Handle>) -> &Arc<Limit> {
    handle.and_then(|it| it.downcast_ref()).expect("a policy's handles all come from its own store")
}

/// The same, and the client's key in it.
pub(super) fn locate<'a>(
    handle: Option<&'a Handle>,
    client: Client<'_>,
) -> (&'a Arc<Limit>, String) {
    let limit = limit_of(handle);
    (limit, limit.prefix.key(None, Digest::of(client)))
}

impl Store for RedisStore {
    fn prepare(
        &self,
        name: &str,
        table: &TableSettings,
        previous: Option<&Handle>,
    ) -> Result<Handle, Error> {
        let TableSettings { settings, capacity, when_full } = *table;
        let rule = ScriptRule::new(settings)?;
        let old = previous.and_then(|previous| limit_of(Some(previous)).fallback.limiter());
        let fallback = Fallback::new(self.outage, settings, capacity, |local| {
            let local = local.clock(self.redis.clock.clone()).when_full(when_full);
            old.into_iter().fold(local, Builder::succeeding)
        })?;
        if let (Some(new), Some(old)) = (fallback.limiter(), old) {
            // So that a reload refills nobody during an outage either.
            new.inherit_debts(old);
        }
        Ok(Arc::new(Arc::new(Limit {
            redis: self.redis.clone(),
            // The keys follow the name alone, since a process that has just started knows no other.
            prefix: self.prefix.limit(name),
            rule,
            fallback,
            denials: self.caches_denials.then(|| Denials::shared(capacity)).transpose()?,
            built_at: self.redis.now(),
        })))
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
}
