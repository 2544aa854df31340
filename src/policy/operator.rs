//! What an operator does to one client of a running policy.

use std::sync::Arc;
use std::time::Duration;

use super::ban::Bans;
use super::compiled::{Compiled, State};
use super::layout::{BanLayout, LimitLayout, Subject};
use super::validate::CUSTOM;
use super::{Client, Policy, Request, Verdict};
use crate::{Error, time};

impl Policy {
    /// What [`check`](Self::check) would answer. Nothing is charged or counted, so each limit's
    /// `remaining` is the balance now, and [`overdraft`](crate::Decision::overdraft) any debt past it.
    ///
    /// ```
    /// use ratecell::Quota;
    /// use ratecell::policy::{Client, Limit, Policy, PolicyConfig, Status, Tier};
    /// use std::time::Duration;
    ///
    /// let free = Tier::new("free").limit(Limit::new(Quota::per_hour(100)));
    /// let (policy, ann) = (Policy::new(PolicyConfig::new().tier(free))?, Client::name("ann"));
    /// policy.ban(ann, Duration::from_secs(600))?;
    /// assert_eq!(policy.peek(ann).status(), Status::Banned);
    /// policy.unban(ann);
    /// assert_eq!(policy.peek(ann).decision().unwrap().remaining(), 100);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn peek<'a>(&self, request: impl Into<Request<'a>>) -> Verdict {
        let mut pending = self.begin();
        pending.peek_locally(&request.into());
        pending.0
    }

    /// Gives the client its whole budget back in every tier and rule, and ends its ban.
    pub fn reset(&self, client: Client<'_>) {
        let _changing = self.lock();
        let states = self.states_of(client);
        states.iter().filter_map(State::table).for_each(|table| table.control.reset(client));
        self.bans().inspect(|bans| bans.lift(client));
    }

    /// Bans a client until `duration` from now, or seven years if that is less, in place of any ban
    /// that it has. Like any ban, it applies to requests on which a limit is enforced.
    ///
    /// # Errors
    /// If the table of bans is full. It holds the policy's capacity, or 10,000 clients if the policy
    /// has no [`ban`](super::PolicyConfig::ban) of its own.
    pub fn ban(&self, client: Client<'_>, duration: Duration) -> Result<(), Error> {
        let _changing = self.lock();
        let current = self.current();
        let bans = match current.bans.get() {
            Some(bans) => bans,
            None => {
                let made = Bans::new(BanLayout::MANUAL, None, self.environment())?;
                current.bans.get_or_init(|| made)
            }
        };
        if bans.set(client, time::ticks(duration)) {
            return Ok(());
        }
        Err(Error::new("the table of bans is full; give the policy a `ban` and a larger capacity"))
    }

    /// Ends a client's ban and forgets its denials. Its debts stay.
    pub fn unban(&self, client: Client<'_>) {
        let _changing = self.lock();
        self.bans().inspect(|bans| bans.lift(client));
    }

    /// Holds such requests until `duration` from now, as [`Pauser::pause`](crate::Pauser::pause)
    /// does. Of the buckets enforced on them, it empties the one that refills soonest.
    ///
    /// # Errors
    /// If no bucket is enforced on the request, or its table is full.
    pub fn pause<'a>(
        &self,
        request: impl Into<Request<'a>>,
        duration: Duration,
    ) -> Result<(), Error> {
        let (request, _changing) = (request.into(), self.lock());
        match self.state_to_pause(&request)?.table() {
            Some(table) if table.generation.limiter.pauser()?.pause(request.client, duration) => {
                Ok(())
            }
            _ => Err(Error::new("the limit's table is full, so nothing was paused")),
        }
    }

    /// Counts what the client has used in the tier `from` against its budget in `to`, up to the
    /// burst there. Call it when a client changes plan. Calling it twice adds nothing.
    ///
    /// Each limit of `to` follows the limit of `from` that has its period or its name, or at best
    /// both. `custom` stands for the client's own limits.
    ///
    /// # Errors
    /// If there is no such tier.
    pub fn carry_usage(&self, client: Client<'_>, from: &str, to: &str) -> Result<(), Error> {
        let _changing = self.lock();
        carry(client, &self.counterparts(client, from, to)?);
        Ok(())
    }

    pub(crate) fn bans(&self) -> Option<Arc<Bans>> {
        self.current().bans.get().cloned()
    }

    /// Every limit that the client may have met.
    pub(crate) fn states_of(&self, client: Client<'_>) -> Vec<State> {
        let current = self.current();
        let own = &current.layout.tiers[current.tier_for(&client.into())].limits;
        let limits = current.layout.limits.iter().zip(&current.limits).enumerate();
        let met = limits.filter(|(index, (limit, _))| limit.owner.is_none() || own.contains(index));
        met.map(|(_, (_, live))| live.state.clone()).collect()
    }

    pub(crate) fn state_to_pause(&self, request: &Request<'_>) -> Result<State, Error> {
        let mut pending = self.begin();
        pending.select_limits(request);
        let Verdict { policy, findings, .. } = &pending.0;
        let settings = |index: usize| policy.layout.limits[index].table.settings;
        let refill_time = |&index: &usize| {
            let quota = settings(index).quota;
            quota.period().as_nanos() * u128::from(quota.burst_size()) / u128::from(quota.count())
        };
        let enforced = findings.applied().iter().filter(|applied| applied.enforced);
        let buckets =
            enforced.map(|it| it.limit as usize).filter(|&it| settings(it).algorithm.is_bucket());
        let index = buckets.min_by_key(refill_time).ok_or_else(|| {
            Error::new(
                "a pause needs a gcra, token-bucket or leaky-bucket limit that is enforced on the \
                 request; a ban works with any algorithm",
            )
        })?;
        Ok(policy.limits[index].state.clone())
    }

    pub(crate) fn counterparts(
        &self,
        client: Client<'_>,
        from: &str,
        to: &str,
    ) -> Result<Vec<[State; 2]>, Error> {
        let current = self.current();
        let own = current.tier_for(&client.into());
        let has_own = current.layout.tiers[own].name == CUSTOM;
        let find = |name: &str| match current.layout.find_tier(name) {
            Err(_) if name == CUSTOM && has_own => Ok(own),
            found => found.map_err(Error::new),
        };
        Ok(counterparts((&current, find(from)?), (&current, find(to)?)))
    }
}

/// For the limits of the tier `to`: the limit of `from` that each follows, and itself.
fn counterparts((old, from): (&Compiled, usize), (new, to): (&Compiled, usize)) -> Vec<[State; 2]> {
    let period = |limit: &LimitLayout| limit.table.settings.quota.period();
    let pair = |target: usize| {
        let heir = &new.layout.limits[target];
        let likeness = |&source: &usize| {
            let limit = &old.layout.limits[source];
            let is_namesake = limit.name[limit.parent.len()..] == heir.name[heir.parent.len()..];
            (period(limit) == period(heir), is_namesake)
        };
        let sources = old.layout.tiers[from].limits.clone().rev();
        let source =
            sources.filter(|&it| !old.layout.limits[it].is_in_flight()).max_by_key(likeness);
        let source = source.filter(|source| likeness(source) != (false, false))?;
        Some([old.limits[source].state.clone(), new.limits[target].state.clone()])
    };
    new.layout.tiers[to].limits.clone().filter_map(pair).collect()
}

fn carry(client: Client<'_>, counterparts: &[[State; 2]]) {
    for pair in counterparts {
        if let [Some(from), Some(to)] = pair.each_ref().map(State::table) {
            to.generation.limiter.carry_usage(client, &from.generation.limiter);
        }
    }
}

/// For each client that either policy lists, if a reload gives it another tier.
pub(super) fn carry_usage_of_moved_clients(old: &Compiled, new: &Compiled) {
    for (subject, _) in old.layout.clients.iter().chain(&new.layout.clients) {
        let client = match subject {
            Subject::Name(name) => Client::name(name),
            Subject::Network(network) => Client::address(network.addr()),
        };
        let [from, to] = [old, new].map(|policy| policy.tier_for(&client.into()));
        if old.layout.tiers[from].name != new.layout.tiers[to].name {
            carry(client, &counterparts((old, from), (new, to)));
        }
    }
}
