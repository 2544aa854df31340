//! What an operator does to one client of a policy on Redis. Every instance sees it.
//!
//! After an error, a call has taken effect once or not at all, and is safe to repeat.

use std::time::Duration;

use futures_util::future::join_all;

use super::RedisPolicy;
use super::store::locate;
use crate::policy::{Client, Request, Verdict};
use crate::redis::wire::Operation;
use crate::{Error, time};

impl RedisPolicy {
    /// As [`Policy::peek`](crate::policy::Policy::peek).
    pub async fn peek<'a>(&self, request: impl Into<Request<'a>>) -> Verdict {
        let (request, mut pending) = (request.into(), self.policy.begin());
        pending.select_limits(&request);
        self.ask(&mut pending, request.client, Operation::Peek).await;
        pending.0
    }

    /// As [`Policy::reset`](crate::policy::Policy::reset). Fails if Redis did not confirm all of it.
    pub async fn reset(&self, client: Client<'_>) -> Result<(), Error> {
        let states = self.policy.states_of(client);
        let resets = states.iter().map(async |state| {
            let (limit, key) = locate(state.handle(), client);
            limit.reset(&key).await
        });
        join_all(resets).await.into_iter().collect::<Result<(), _>>()?;
        match self.policy.bans() {
            Some(_) => self.ban(client, Duration::ZERO).await,
            None => Ok(()),
        }
    }

    /// As [`Policy::ban`](crate::policy::Policy::ban). A duration of zero ends a ban.
    ///
    /// # Errors
    /// If Redis did not confirm it, or the policy has neither a `ban` nor
    /// [`manual_bans`](super::RedisPolicyBuilder::manual_bans).
    pub async fn ban(&self, client: Client<'_>, duration: Duration) -> Result<(), Error> {
        self.start_ban(client, duration)?.await
    }

    /// Ends a client's ban and forgets its denials. Its debts stay.
    ///
    /// This sends the call and does not wait for it. To hear whether Redis took it,
    /// [`ban`](Self::ban) the client for no time.
    pub fn unban(&self, client: Client<'_>) {
        if let Ok(call) = self.start_ban(client, Duration::ZERO) {
            self.redis.link.start(call);
        }
    }

    fn start_ban(
        &self,
        client: Client<'_>,
        duration: Duration,
    ) -> Result<impl Future<Output = Result<(), Error>> + Send + use<>, Error> {
        let bans = self.policy.bans().ok_or_else(|| {
            Error::new(
                "no instance looks for bans, which costs each request a key; give the policy a \
                 `ban`, or build it with `.manual_bans()`",
            )
        })?;
        bans.set(client, time::ticks(duration));
        let (limit, key) = locate(bans.handle.as_ref(), client);
        let limit = limit.clone();
        let operation =
            if duration.is_zero() { Operation::Reset } else { Operation::pause(duration) };
        Ok(async move { limit.amend(&key, operation, 0).await })
    }

    /// As [`Policy::pause`](crate::policy::Policy::pause). It also fails if Redis did not confirm it.
    pub async fn pause<'a>(
        &self,
        request: impl Into<Request<'a>>,
        duration: Duration,
    ) -> Result<(), Error> {
        let request = request.into();
        let state = self.policy.state_to_pause(&request)?;
        let (limit, key) = locate(state.handle(), request.client);
        limit.pause(&key, duration).await
    }

    /// As [`Policy::carry_usage`](crate::policy::Policy::carry_usage). It also fails if Redis did not
    /// confirm all of it.
    pub async fn carry_usage(&self, client: Client<'_>, from: &str, to: &str) -> Result<(), Error> {
        for pair in self.policy.counterparts(client, from, to)? {
            let [(old, old_key), (new, key)] =
                pair.each_ref().map(|state| locate(state.handle(), client));
            new.carry_usage(&key, old, &old_key).await?;
        }
        Ok(())
    }
}
