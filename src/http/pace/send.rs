//! One paced request, from its call to its response.

use std::error::Error as StdError;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_service::Service;

use super::bodies::Delivery;
use super::follow::Feedback;
use super::stall::UnusedTurns;
use super::{Pace, PaceLayer};
use crate::http::{BoxFuture, Permits};
use crate::request::{Claim, MAX_LIMITS, PerLimit, SharedTickets, Ticket};
use crate::setup::Capability;
use crate::wait::{Rank, Stay, Wait};
use crate::{Decision, Outcome, time};

type BoxError = Box<dyn StdError + Send + Sync>;

impl<S, R, F, D> Service<R> for Pace<S, R, F, D>
where
    S: Service<R, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
    F: Feedback<S::Response>,
    D: Delivery<S::Response>,
{
    type Response = D::Output;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<D::Output, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let PaceLayer { ref limits, max_wait, ref claims, ref cost, feedback, .. } = self.layer;
        let claims = claims(limits, &request, cost(&request));
        let takes_permit = claims.iter().any(|claim| claim.limiter.can(Capability::Permits));
        if takes_permit && !D::can_hold_permits() {
            let error = PaceError { decision: claims[0].peek(), needs_wrapping: true };
            return Box::pin(async move { Err(error.into()) });
        }
        let (client, turn) =
            (self.inner.clone(), Wait::begin(claims.clone(), Stay::UpTo(max_wait)));
        let unused = Arc::clone(&self.layer.unused);
        Box::pin(async move {
            let (mut client, permits) =
                ready_at_a_turn(client, (turn, &claims), &unused, max_wait).await?;
            let response = client.call(request).await.map_err(Into::into)?;
            if let Some(bucket) = claims.iter().find(|claim| claim.limiter.can(Capability::Turns))
                && let Some(pause) = feedback.pause_after(&response, bucket.limiter.clock())
            {
                bucket.pause(pause);
            }
            Ok(D::deliver(response, permits))
        })
    }
}

/// Waits until the client is ready and the request's turn has come, both at one time.
///
/// A turn goes stale while the client stalls, and the request then needs another. If that is not to be
/// had at once, it lets go of the client, which may be keeping a connection from other keys.
async fn ready_at_a_turn<S: Service<R, Error: Into<BoxError>> + Clone, R>(
    mut client: S,
    (mut turn, claims): (Wait<MAX_LIMITS>, &[Claim]),
    unused: &UnusedTurns,
    max_wait: Duration,
) -> Result<(S, Option<Permits>), BoxError> {
    let (timeline, mut wait_left) = (&claims[0].limiter.shared.timeline, max_wait);
    let tickets = loop {
        let began = timeline.now();
        let tickets = turn.await.map_err(PaceError::of)?;
        wait_left = wait_left.saturating_sub(time::duration(timeline.now().saturating_sub(began)));
        if poll_fn(|cx| Poll::Ready(client.poll_ready(cx).map_err(Into::into))).await?.is_ready() {
            break tickets;
        }
        let stall = unused.pool(claims, tickets);
        poll_fn(|cx| client.poll_ready(cx).map_err(Into::into)).await?;
        let (wanted, unused) = stall.end();
        if wanted.is_empty() {
            break unused;
        }
        // Turns that nobody uses could keep a log full for as long as the client is busy.
        let has_log = wanted.iter().any(|claim| !claim.limiter.can(Capability::Refunds));
        let patience = Stay::UpTo(if has_log { wait_left } else { Duration::ZERO });
        match Wait::again(&wanted, unused, patience, Rank::Ready).await {
            Ok(tickets) => break tickets,
            Err(denial) if has_log => return Err(PaceError::of(denial).into()),
            // A clone takes its place, to release what `poll_ready` reserved.
            Err(_) => client = client.clone(),
        }
        turn = Wait::again(claims, PerLimit::new(), Stay::UpTo(wait_left), Rank::Again);
    };
    let permits = tickets.into_iter().filter(Ticket::is_permit).map(|permit| (permit, ()));
    Ok((client, SharedTickets::of(permits.collect()).map(|it| Permits::default().and(it))))
}

/// A request that a [`PaceLayer`] did not send. Nothing was charged for it, unless it had a turn in
/// a window that went stale.
#[derive(Clone, Copy, Debug)]
pub struct PaceError {
    decision: Decision,
    needs_wrapping: bool,
}

impl PaceError {
    fn of(denial: Decision) -> Self {
        Self { decision: denial, needs_wrapping: false }
    }

    /// The limiter's denial. If the layer lacks [`wrap_bodies`](PaceLayer::wrap_bodies), it is a peek.
    pub fn decision(&self) -> Decision {
        self.decision
    }
}

impl fmt::Display for PaceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.decision.outcome() {
            _ if self.needs_wrapping => {
                "request not sent: it would not count as in flight while its response's body arrives; \
                 add `.wrap_bodies()` to the PaceLayer"
            }
            Outcome::CostTooLarge => "request not sent: it costs more than the quota's burst",
            Outcome::TableFull => "request not sent: the limiter's table is full",
            Outcome::ClockOutOfRange => "request not sent: the limiter's clock is out of range",
            _ => "request not sent: its turn is further off than max_wait",
        })
    }
}

impl StdError for PaceError {}
