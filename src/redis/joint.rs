//! Several limits on one request.

use std::sync::Arc;

use super::charge::{Inquiry, RedisClaim, inquire};
use super::keys::Digest;
use super::wire::Operation;
use super::{RedisJointReceipt, RedisLimiter, RedisReceipt};
use crate::decision::ranking::combined;
use crate::request::{Order, Ticket, require_joinable};
use crate::{Decision, Error, Key, Outcome};

/// Up to eight shared limits that are charged all or nothing.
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
/// let decision = limits.check_keys([(&"ann", 1), (&"acme", 1)]).await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RedisLimits<const N: usize>([RedisLimiter; N]);

impl<const N: usize> RedisLimits<N> {
    /// The limiters must share one [`Redis`](super::Redis), and have no leases and no scope. As
    /// among local [`Limits`](crate::Limits), at most one may be a sliding window log.
    pub fn new(limiters: [RedisLimiter; N]) -> Result<Self, Error> {
        require_joinable(limiters.iter().map(RedisLimiter::algorithm))?;
        for (index, RedisLimiter { limit, scope, leased }) in limiters.iter().enumerate() {
            let clashes = |other: &RedisLimiter| {
                other.limit.prefix == limit.prefix && other.limit.rule != limit.rule
            };
            let fault = if !Arc::ptr_eq(&limit.redis.link, &limiters[0].limit.redis.link) {
                "is on another connection; build all from one Redis"
            } else if leased.is_some() {
                "has leases, which cannot be spent all or nothing"
            } else if scope.is_some() {
                "is scoped; give the scope to check_within"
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
        self.check_digests(Some(key), [(key, cost); N]).await
    }

    /// Charges each limit its own key and cost, or none of them. These are the budgets that the
    /// limiters charge when used alone.
    ///
    /// On one server this is one atomic round trip. On a cluster or through a proxy it looks at all
    /// the keys, charges them in turn, and refunds them if one then refuses. That never admits too
    /// much, but a call that is dropped half way leaves its charges.
    pub fn check_keys(
        &self,
        charges: [(&dyn Key, u64); N],
    ) -> impl Future<Output = Decision> + Send + use<'_, N> {
        self.check_digests(None, digests(charges))
    }

    /// Like [`check_keys`](Self::check_keys), but **each key has a separate budget in each scope**,
    /// which makes it one atomic round trip on a cluster too.
    ///
    /// That suits keys that belong to the scope, as users do to an organisation. It does not suit a
    /// user and an address. [`RedisLimiter::scoped`] reaches the same budgets.
    pub fn check_within<S: Key>(
        &self,
        scope: S,
        charges: [(&dyn Key, u64); N],
    ) -> impl Future<Output = Decision> + Send + use<'_, S, N> {
        let charges = digests(charges);
        self.check_digests(Some(Digest::of(scope)), charges)
    }

    /// [`check_keys`](Self::check_keys), with a receipt; or the denial.
    pub fn charge(
        &self,
        charges: [(&dyn Key, u64); N],
    ) -> impl Future<Output = Result<RedisJointReceipt<N>, Decision>> + Send + use<'_, N> {
        let charges = digests(charges);
        async move {
            let (decision, inquiries, order) = self.ask(None, charges, Operation::Charge).await;
            if !decision.is_allowed() {
                return Err(decision);
            }
            let mut tickets =
                inquiries.map(|it| it.into_ticket().expect("an admission has them all"));
            Ticket::split(&mut tickets, &order, &charges.map(|(_, cost)| cost));
            Ok(RedisJointReceipt(tickets.map(RedisReceipt)))
        }
    }

    /// What [`check_keys`](Self::check_keys) would answer. Nothing is spent.
    pub fn peek_keys(
        &self,
        charges: [(&dyn Key, u64); N],
    ) -> impl Future<Output = Decision> + Send + use<'_, N> {
        let charges = digests(charges);
        async move { self.ask(None, charges, Operation::Peek).await.0 }
    }

    async fn check_digests(&self, scope: Option<Digest>, charges: [(Digest, u64); N]) -> Decision {
        self.ask(scope, charges, Operation::CHECK).await.0
    }

    async fn ask(
        &self,
        scope: Option<Digest>,
        charges: [(Digest, u64); N],
        operation: Operation,
    ) -> (Decision, [Inquiry<'_>; N], Order) {
        let mut claims: [_; N] = std::array::from_fn(|index| {
            let (key, cost) = charges[index];
            RedisClaim::on_redis(&self.0[index].limit, scope.unwrap_or(key), key, cost)
        });
        let order = Order::by(N, |index| claims[index].rank());
        order.merge(&mut claims);
        let mut inquiries = claims.map(|claim| Inquiry::new(claim, operation));
        inquire(&mut inquiries, if operation == Operation::Peek { 0 } else { N }).await;
        let decisions = inquiries.each_ref().map(|Inquiry { claim, decision, .. }| {
            // A limit goes unasked only when another has refused, so its stand-in never shows.
            decision.unwrap_or_else(|| claim.limiter.without_state(Outcome::Untracked))
        });
        (combined(decisions.iter()), inquiries, order)
    }
}

/// Call it outside the future, which could not be sent to another thread with `dyn Key` in it.
fn digests<const N: usize>(charges: [(&dyn Key, u64); N]) -> [(Digest, u64); N] {
    charges.map(|(key, cost)| (Digest::of(key), cost))
}
