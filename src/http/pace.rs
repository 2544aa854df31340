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
use crate::request::{Claim, MAX_LIMITS, Member, SharedTickets};
use crate::setup::Capability;
use crate::wait::{Stay, Wait};
use crate::{Decision, Error, GlobalLimiter, Key, Limiter, Limits, Outcome};

type BoxError = Box<dyn StdError + Send + Sync>;
type ClaimsOf<R> = dyn Fn(&[Member], &R, u64) -> Vec<Claim> + Send + Sync;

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
pub struct PaceLayer<R, F = (), const IS_GLOBAL: bool = false> {
    limits: Arc<[Member]>,
    max_wait: Duration,
    claims: Arc<ClaimsOf<R>>,
    cost: Arc<dyn Fn(&R) -> u64 + Send + Sync>,
    feedback: F,
}

/// Beside other limits a request takes one permit, whatever it costs, as in a policy.
fn claims_of(limits: &[Member], key: impl Key, cost: u64) -> Vec<Claim> {
    let takes_one = |limit: &Member| limits.len() > 1 && limit.limiter.can(Capability::Permits);
    limits.iter().map(|it| it.claim(&key, if takes_one(it) { 1 } else { cost }).owned()).collect()
}

impl<R> PaceLayer<R> {
    /// Paces all requests under one budget, at a cost of 1 each.
    ///
    /// # Errors
    ///
    /// Unless `limiter` is [adjustable](crate::Builder::adjustable).
    pub fn new(limiter: &Limiter, max_wait: Duration) -> Result<Self, Error> {
        limiter.waiter()?;
        Ok(Self::over(Arc::new([limiter.clone().into()]), max_wait))
    }

    /// Paces under several limits at once, each of which gets the request's key and cost.
    ///
    /// # Errors
    ///
    /// Unless all of them are [adjustable](crate::Builder::adjustable).
    pub fn joint<const N: usize>(limits: &Limits<N>, max_wait: Duration) -> Result<Self, Error> {
        limits.waiter()?;
        Ok(Self::over(limits.members[..].into(), max_wait))
    }
}

impl<R> PaceLayer<R, (), true> {
    /// Paces all requests under the one budget of `limiter`. Such a layer has no `key_by`:
    ///
    /// ```compile_fail,E0599
    /// # use ratecell::{GlobalLimiter, Quota, http::PaceLayer};
    /// # let limiter = GlobalLimiter::new(Quota::per_second(10)).unwrap();
    /// let layer = PaceLayer::global(&limiter, std::time::Duration::MAX);
    /// layer.key_by(|host: &String| host.clone());
    /// ```
    ///
    /// For a budget for each host under a global one, use [`joint`](PaceLayer::joint).
    pub fn global(limiter: &GlobalLimiter, max_wait: Duration) -> Self {
        Self::over(Arc::new([limiter.clone().into()]), max_wait)
    }
}

impl<R, const IS_GLOBAL: bool> PaceLayer<R, (), IS_GLOBAL> {
    fn over(limits: Arc<[Member]>, max_wait: Duration) -> Self {
        Self {
            limits,
            max_wait,
            claims: Arc::new(|limits, _, cost| claims_of(limits, (), cost)),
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
    ) -> Result<PaceLayer<R, FollowServer, IS_GLOBAL>, Error> {
        let Self { limits, max_wait, claims, cost, feedback: () } = self;
        limits[0].limiter.pauser()?;
        let feedback = FollowServer { longest: longest_pause, jitter: Duration::ZERO };
        Ok(PaceLayer { limits, max_wait, claims, cost, feedback })
    }
}

impl<R, const IS_GLOBAL: bool> PaceLayer<R, FollowServer, IS_GLOBAL> {
    /// Lengthens each pause by a random time of up to `most`, within the longest pause, so that
    /// clients which were told the same do not all come back together.
    pub fn jitter(mut self, most: Duration) -> Self {
        self.feedback.jitter = most;
        self
    }
}

impl<R, F> PaceLayer<R, F> {
    /// Gives each key, such as a host, its own budget.
    pub fn key_by<K: Key>(mut self, key: impl Fn(&R) -> K + Send + Sync + 'static) -> Self {
        self.claims = Arc::new(move |limits, request, cost| claims_of(limits, key(request), cost));
        self
    }
}

impl<R, F, const IS_GLOBAL: bool> PaceLayer<R, F, IS_GLOBAL> {
    /// Sets each request's cost.
    pub fn cost_by(mut self, cost: impl Fn(&R) -> u64 + Send + Sync + 'static) -> Self {
        self.cost = Arc::new(cost);
        self
    }
}

impl<R, F: Copy, const IS_GLOBAL: bool> PaceLayer<R, F, IS_GLOBAL> {
    /// `IS_GLOBAL` only says which settings there are, so the service does without it.
    fn copy<const AS_GLOBAL: bool>(&self) -> PaceLayer<R, F, AS_GLOBAL> {
        PaceLayer {
            limits: Arc::clone(&self.limits),
            max_wait: self.max_wait,
            claims: Arc::clone(&self.claims),
            cost: Arc::clone(&self.cost),
            feedback: self.feedback,
        }
    }
}

impl<R, F: Copy, const IS_GLOBAL: bool> Clone for PaceLayer<R, F, IS_GLOBAL> {
    fn clone(&self) -> Self {
        self.copy()
    }
}

impl<R, F, const IS_GLOBAL: bool> fmt::Debug for PaceLayer<R, F, IS_GLOBAL> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceLayer").field("max_wait", &self.max_wait).finish_non_exhaustive()
    }
}

impl<S, R, F: Copy, const IS_GLOBAL: bool> Layer<S> for PaceLayer<R, F, IS_GLOBAL> {
    type Service = Pace<S, R, F>;

    fn layer(&self, inner: S) -> Pace<S, R, F> {
        Pace { inner, layer: self.copy() }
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
        let PaceLayer { limits, max_wait, claims, cost, feedback, .. } = &self.layer;
        let claims = claims(limits, &request, cost(&request));
        let (first, mut client, feedback) = (claims[0].clone(), self.inner.clone(), *feedback);
        let turn = Wait::<MAX_LIMITS>::begin(claims, Stay::UpTo(*max_wait));
        Box::pin(async move {
            let tickets = turn.await.map_err(PaceError)?.into_iter();
            let permits =
                SharedTickets::of(tickets.filter(|it| it.is_permit()).map(|it| (it, ())).collect());
            let _flight = permits.map(|permits| Flight::begin(permits, first.limiter.clock()));
            poll_fn(|cx| client.poll_ready(cx).map_err(Into::into)).await?;
            let response = client.call(request).await.map_err(Into::into)?;
            if let Some(pause) = feedback.pause_after(&response, first.limiter.clock()) {
                first.pause(pause);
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
