//! Several limits on one request, in one run of the script.

use std::sync::Arc;

use super::RedisLimiter;
use super::keys::Digest;
use super::limit::Limit;
use super::link::Call;
use super::wire::{Operation, Reply};
use crate::limiter::joint::{self, MAX_LIMITS};
use crate::{Decision, Error, Key, Outcome};

/// Up to eight shared limits that are charged all or nothing, atomically and in one round trip.
///
/// A denial [names the limit](Decision::refused_by) with the longest wait. An admission reports
/// the limit with the least left.
///
/// ```no_run
/// use ratecell::Quota;
/// use ratecell::redis::RedisLimits;
///
/// # async fn run(redis: ratecell::redis::Redis) -> Result<(), ratecell::Error> {
/// let limits = RedisLimits::new([
///     redis.limiter("user", Quota::per_second(10)).build()?,
///     redis.limiter("organisation", Quota::per_day(100_000)).build()?,
/// ])?;
/// let decision = limits.check_each("acme", [(&"ann", 1), (&"acme", 1)]).await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RedisLimits<const N: usize>([RedisLimiter; N]);

impl<const N: usize> RedisLimits<N> {
    /// The limiters must share one [`Redis`](super::Redis), and have no leases and no scope.
    pub fn new(limiters: [RedisLimiter; N]) -> Result<Self, Error> {
        if !(1..=MAX_LIMITS).contains(&N) {
            return Err(Error::new(format!(
                "there are {N} limits; there must be 1 to {MAX_LIMITS}"
            )));
        }
        for (index, RedisLimiter { limit, scope, lessee }) in limiters.iter().enumerate() {
            let clashes = |other: &RedisLimiter| {
                other.limit.prefix == limit.prefix && other.limit.rule != limit.rule
            };
            let fault = if !Arc::ptr_eq(&limit.redis.link, &limiters[0].limit.redis.link) {
                "is on another connection; build all from one Redis"
            } else if lessee.is_some() {
                "has leases, which cannot be spent all or nothing"
            } else if scope.is_some() {
                "is scoped; give the scope to check_each"
            } else if limiters[..index].iter().any(clashes) {
                "has the name of an earlier one, with another quota or algorithm; give each its own"
            } else {
                continue;
            };
            return Err(Error::new(format!("limit {index} {fault}")));
        }
        Ok(Self(limiters))
    }

    /// Spends one unit of `key`'s budget in every limit, or in none.
    pub async fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1).await
    }

    /// Spends `cost` units of `key`'s budget in every limit, or in none.
    pub async fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        let key = Digest::of(key);
        self.check_digests(key, [(key, cost); N]).await
    }

    /// Charges each limit its own key and cost, or none of them.
    ///
    /// One script can reach only one cluster slot, and `scope` picks it: for a user's and an
    /// organisation's limits, name the organisation. The scope is part of each key's identity, on
    /// a single server too, so a key must always come with the same one.
    /// [`RedisLimiter::scoped`] reaches the same budgets.
    pub fn check_each<S: Key>(
        &self,
        scope: S,
        charges: [(&dyn Key, u64); N],
    ) -> impl Future<Output = Decision> + Send + use<'_, S, N> {
        // Outside the future, which could not be sent to another thread with `dyn Key` in it.
        self.check_digests(Digest::of(scope), charges.map(|(key, cost)| (Digest::of(key), cost)))
    }

    async fn check_digests(&self, scope: Digest, charges: [(Digest, u64); N]) -> Decision {
        let mut parts: [Part<'_>; N] = std::array::from_fn(|index| {
            let (limit, (key, cost)) = (&*self.0[index].limit, charges[index]);
            Part::new(limit, limit.prefix.key(Some(scope), key), cost)
        });
        // A budget that is named twice must hold the sum.
        for later in 1..N {
            if let Some(first) = parts[..later].iter().position(|part| part.key == parts[later].key)
            {
                let cost = std::mem::take(&mut parts[later].cost);
                parts[first].cost = parts[first].cost.saturating_add(cost);
            }
        }
        check_parts(&mut parts, N).await;
        // A limit goes unasked only when another has refused, so its stand-in never shows.
        let unasked = |limit: &Limit| limit.fallback.blind(limit.rule.limit, Outcome::Untracked);
        joint::combined(
            parts.iter().map(|part| part.decision.unwrap_or_else(|| unasked(part.limit))),
        )
    }
}

/// One limit's share of a request.
pub(super) struct Part<'a> {
    limit: &'a Limit,
    key: String,
    cost: u64,
    /// Stays `None` if another limit refused before this one was asked.
    pub decision: Option<Decision>,
}

impl<'a> Part<'a> {
    pub fn new(limit: &'a Limit, key: String, cost: u64) -> Self {
        Self { limit, key, cost, decision: None }
    }
}

/// Charges the first `together` parts all or nothing, and each of the rest on its own.
///
/// The keys differ and share a slot, and the limits share a connection.
pub(super) async fn check_parts(parts: &mut [Part<'_>], together: usize) {
    for part in &mut *parts {
        part.decision = part.limit.recall_denial(&part.key, part.cost);
    }
    let (group, loners) = parts.split_at_mut(together);
    let group = if group.iter().any(|part| part.decision.is_some()) { &mut [] } else { group };
    let group_size = group.len();
    let loners = loners.iter_mut().filter(|part| part.decision.is_none());
    let mut open: Vec<&mut Part<'_>> = group.iter_mut().chain(loners).collect();
    let Some(first) = open.first().map(|part| part.limit) else { return };

    let mut call = Call::default();
    for (index, part) in open.iter().enumerate() {
        let group = if index == 0 { group_size.max(1) } else { 1 };
        part.limit.request(&part.key, Operation::CHECK, part.cost).add_to(&mut call, group as u8);
    }
    if let Ok(reply) = first.redis.link.run(call, None).await {
        let mut reply = Reply::new(&reply);
        for Part { limit, key, cost, decision } in open.iter_mut().map(|part| &mut **part) {
            let report = limit.read(&mut reply, &limit.request(key, Operation::CHECK, *cost));
            *decision = report.ok().map(|report| limit.conclude(key, &report));
        }
    }
    let (group, loners) = open.split_at_mut(group_size);
    let is_refused =
        group.iter().any(|part| part.decision.is_some_and(|decision| !decision.is_allowed()));
    if !is_refused && group.iter().any(|part| part.decision.is_none()) {
        check_locally(group);
    }
    for part in loners.iter_mut().filter(|part| part.decision.is_none()) {
        part.decision = Some(part.limit.decide_locally(&part.key, Operation::CHECK, part.cost));
    }
}

/// All or nothing, by each limit's outage policy.
fn check_locally(group: &mut [&mut Part<'_>]) {
    let mut decisions = [None; MAX_LIMITS];
    let (mut locals, mut indices) = (Vec::new(), Vec::new());
    for (index, part) in group.iter().enumerate() {
        match part.limit.fallback.judge(part.limit.rule.limit, part.cost) {
            Ok(limiter) => {
                locals.push(joint::Part { limiter, key: &part.key, cost: part.cost });
                indices.push(index);
            }
            Err(decision) => decisions[index] = Some(decision),
        }
    }
    if !locals.is_empty() && decisions.iter().flatten().all(|decision| decision.is_allowed()) {
        let _ = joint::check_all(&locals, |local, decision| {
            decisions[indices[local]] = Some(decision.degraded())
        });
    }
    for (part, decision) in group.iter_mut().zip(decisions) {
        part.decision = decision;
    }
}
