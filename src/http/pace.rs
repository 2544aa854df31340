//! Pacing for an outgoing client.

mod follow;

use std::error::Error as StdError;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;

pub use follow::{FollowServer, requested_pause};

use self::follow::Feedback;
use super::BoxFuture;
use super::flight::Flight;
use crate::policy::permits::Permits;
use crate::wait::{AnyWait, Claim, Stay};
use crate::{Decision, Error, GlobalLimiter, Key, Limiter, Limits, Outcome, Receipt, Waiter};

type BoxError = Box<dyn StdError + Send + Sync>;
type ClaimsOf<R> = dyn Fn(&[Waiter], &R, u64) -> Vec<Claim> + Send + Sync;

/// Holds each outgoing request of type `R` until a quota has room for it, in the order of the calls.
///
/// It suits any tower client, HTTP or not. A request that would wait longer than `max_wait` fails
/// with a [`PaceError`]. One that is dropped costs the others nothing.
///
/// The paced service is always ready. The client inside it is asked for readiness only when a
/// request's turn has come, so a request that is held keeps none of its permits.
///
/// ```
/// use std::time::Duration;
///
/// use ratecell::{Limiter, http::PaceLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let client = tower::service_fn(async |_: http::Request<()>| Ok::<_, std::io::Error>(()));
/// let limiter = Limiter::builder("10/s".parse()?, 100).adjustable().build()?;
/// let per_host = PaceLayer::new(&limiter, Duration::from_secs(30))?
///     .key_by(|request: &http::Request<()>| request.uri().host().unwrap_or("").to_owned());
/// let client = ServiceBuilder::new().layer(per_host).service(client);
///
/// client.oneshot(http::Request::get("https://example.com/").body(())?).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct PaceLayer<R, F = ()> {
    waiters: Arc<[Waiter]>,
    max_wait: Duration,
    has_keys: bool,
    claims: Arc<ClaimsOf<R>>,
    cost: Arc<dyn Fn(&R) -> u64 + Send + Sync>,
    feedback: F,
}

/// Beside other limits a request takes one permit, whatever it costs, as in a policy.
fn claims_of(waiters: &[Waiter], key: impl Key, cost: u64) -> Vec<Claim> {
    let is_beside_a_rate = |waiter: &Waiter| waiters.len() > 1 && waiter.0.quota().is_in_flight();
    waiters.iter().map(|it| it.claim(&key, if is_beside_a_rate(it) { 1 } else { cost })).collect()
}

impl<R> PaceLayer<R> {
    /// Paces all requests under one budget, at a cost of 1 each.
    ///
    /// # Errors
    ///
    /// Unless `limiter` is [adjustable](crate::Builder::adjustable).
    pub fn new(limiter: &Limiter, max_wait: Duration) -> Result<Self, Error> {
        Ok(Self::over(Arc::new([limiter.waiter()?]), max_wait))
    }

    /// The same under several limits at once, each of which gets the request's key and cost.
    ///
    /// # Errors
    ///
    /// Unless all of them are [adjustable](crate::Builder::adjustable).
    pub fn joint<const N: usize>(limits: &Limits<N>, max_wait: Duration) -> Result<Self, Error> {
        Ok(Self::over(limits.0.iter().map(Limiter::waiter).collect::<Result<_, _>>()?, max_wait))
    }

    /// The same under the one budget of `limiter`, which [`key_by`](Self::key_by) does not split.
    pub fn global(limiter: &GlobalLimiter, max_wait: Duration) -> Self {
        Self { has_keys: false, ..Self::over(Arc::new([limiter.waiter().0]), max_wait) }
    }

    fn over(waiters: Arc<[Waiter]>, max_wait: Duration) -> Self {
        Self {
            waiters,
            max_wait,
            has_keys: true,
            claims: Arc::new(|waiters, _, cost| claims_of(waiters, (), cost)),
            cost: Arc::new(|_| 1),
            feedback: (),
        }
    }

    /// [Pauses](crate::Pauser::pause) a request's key when its response [asks for that](requested_pause),
    /// but never for more than `longest_pause`. The client must answer with an `http::Response`,
    /// which is passed on as it is: nothing is retried.
    ///
    /// # Errors
    ///
    /// Unless the limiter has a bucket algorithm. Of several limits, the first is the one paused.
    pub fn follow_server(
        self,
        longest_pause: Duration,
    ) -> Result<PaceLayer<R, FollowServer>, Error> {
        let Self { waiters, max_wait, has_keys, claims, cost, feedback: () } = self;
        waiters[0].0.pauser()?;
        let feedback = FollowServer { longest: longest_pause, jitter: Duration::ZERO };
        Ok(PaceLayer { waiters, max_wait, has_keys, claims, cost, feedback })
    }
}

impl<R> PaceLayer<R, FollowServer> {
    /// Lengthens each pause by a random time of up to `most`, within the longest pause, so that
    /// clients which were told the same do not all come back together.
    pub fn jitter(mut self, most: Duration) -> Self {
        self.feedback.jitter = most;
        self
    }
}

impl<R, F> PaceLayer<R, F> {
    /// Gives each key, such as a host, its own budget, unless the layer is [global](PaceLayer::global).
    pub fn key_by<K: Key>(mut self, key: impl Fn(&R) -> K + Send + Sync + 'static) -> Self {
        if self.has_keys {
            self.claims =
                Arc::new(move |waiters, request, cost| claims_of(waiters, key(request), cost));
        }
        self
    }

    /// Sets each request's cost.
    pub fn cost_by(mut self, cost: impl Fn(&R) -> u64 + Send + Sync + 'static) -> Self {
        self.cost = Arc::new(cost);
        self
    }
}

impl<R, F: Copy> Clone for PaceLayer<R, F> {
    fn clone(&self) -> Self {
        Self {
            waiters: Arc::clone(&self.waiters),
            max_wait: self.max_wait,
            has_keys: self.has_keys,
            claims: Arc::clone(&self.claims),
            cost: Arc::clone(&self.cost),
            feedback: self.feedback,
        }
    }
}

impl<R, F> fmt::Debug for PaceLayer<R, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceLayer").field("max_wait", &self.max_wait).finish_non_exhaustive()
    }
}

impl<S, R, F: Copy> Layer<S> for PaceLayer<R, F> {
    type Service = Pace<S, R, F>;

    fn layer(&self, inner: S) -> Pace<S, R, F> {
        Pace { inner, layer: self.clone() }
    }
}

/// A client behind a [`PaceLayer`]. Its errors are boxed: the client's own, or a [`PaceError`].
pub struct Pace<S, R, F = ()> {
    inner: S,
    layer: PaceLayer<R, F>,
}

impl<S: Clone, R, F: Copy> Clone for Pace<S, R, F> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, R, F> fmt::Debug for Pace<S, R, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}

impl<S, R, F> Service<R> for Pace<S, R, F>
where
    S: Service<R, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
    F: Feedback<S::Response>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let PaceLayer { waiters, max_wait, claims, cost, feedback, .. } = &self.layer;
        let claims = claims(waiters, &request, cost(&request));
        let (turn, mut client, feedback) =
            (AnyWait::begin(&claims, Stay::UpTo(*max_wait)), self.inner.clone(), *feedback);
        Box::pin(async move {
            let (claim, mut permits) = (&claims[0], turn.await.map_err(PaceError)?);
            permits.retain(Receipt::is_permit);
            let _flight =
                Permits::of(permits).map(|permits| Flight::begin(permits, claim.limiter.clock()));
            poll_fn(|cx| client.poll_ready(cx).map_err(Into::into)).await?;
            let response = client.call(request).await.map_err(Into::into)?;
            if let Some(pause) = feedback.pause_after(&response, claim.limiter.clock()) {
                claim.pause(pause);
            }
            Ok(response)
        })
    }
}

/// A request that a [`PaceLayer`] did not send. Nothing was charged for it.
#[derive(Clone, Copy, Debug)]
pub struct PaceError(Decision);

impl PaceError {
    /// The limiter's denial.
    pub fn decision(&self) -> Decision {
        self.0
    }
}

impl fmt::Display for PaceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0.outcome() {
            Outcome::CostTooLarge => "request not sent: it costs more than the quota's burst",
            Outcome::TableFull => "request not sent: the limiter's table is full",
            _ => "request not sent: its turn is further off than max_wait",
        })
    }
}

impl StdError for PaceError {}
