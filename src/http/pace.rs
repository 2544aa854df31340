//! Pacing for an outgoing client.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;

use super::BoxFuture;
use crate::{Decision, Error, Key, Limiter, Outcome, Reservation, Waiter};

type BoxError = Box<dyn StdError + Send + Sync>;
type Reserve<R> = dyn Fn(&Waiter, &R, u64, Duration) -> Result<Reservation, Decision> + Send + Sync;

/// Holds each outgoing request of type `R` until a quota has room for it, in the order of the calls.
///
/// It suits any tower client, HTTP or not. A request that would wait longer than `max_wait` fails
/// at once with a [`PaceError`]. One that is dropped while last in line gives its turn back.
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
pub struct PaceLayer<R> {
    waiter: Waiter,
    max_wait: Duration,
    reserve: Arc<Reserve<R>>,
    cost: Arc<dyn Fn(&R) -> u64 + Send + Sync>,
}

impl<R> PaceLayer<R> {
    /// Paces all requests under one budget, at a cost of 1 each.
    ///
    /// # Errors
    ///
    /// Unless `limiter` is [adjustable](crate::Builder::adjustable) and has a bucket algorithm.
    pub fn new(limiter: &Limiter, max_wait: Duration) -> Result<Self, Error> {
        Ok(Self {
            waiter: limiter.waiter()?,
            max_wait,
            reserve: Arc::new(|waiter, _, cost, max_wait| waiter.reserve((), cost, max_wait)),
            cost: Arc::new(|_| 1),
        })
    }

    /// Gives each key, such as a host, its own budget.
    pub fn key_by<K: Key>(mut self, key: impl Fn(&R) -> K + Send + Sync + 'static) -> Self {
        self.reserve = Arc::new(move |waiter, request, cost, max_wait| {
            waiter.reserve(key(request), cost, max_wait)
        });
        self
    }

    /// Sets each request's cost.
    pub fn cost_by(mut self, cost: impl Fn(&R) -> u64 + Send + Sync + 'static) -> Self {
        self.cost = Arc::new(cost);
        self
    }
}

impl<R> Clone for PaceLayer<R> {
    fn clone(&self) -> Self {
        Self {
            waiter: self.waiter.clone(),
            max_wait: self.max_wait,
            reserve: Arc::clone(&self.reserve),
            cost: Arc::clone(&self.cost),
        }
    }
}

impl<R> fmt::Debug for PaceLayer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceLayer").field("max_wait", &self.max_wait).finish_non_exhaustive()
    }
}

impl<S, R> Layer<S> for PaceLayer<R> {
    type Service = Pace<S, R>;

    fn layer(&self, inner: S) -> Pace<S, R> {
        Pace { inner, layer: self.clone() }
    }
}

/// A client behind a [`PaceLayer`]. Its errors are boxed: the client's own, or a [`PaceError`].
pub struct Pace<S, R> {
    inner: S,
    layer: PaceLayer<R>,
}

impl<S: Clone, R> Clone for Pace<S, R> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, R> fmt::Debug for Pace<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}

impl<S, R> Service<R> for Pace<S, R>
where
    S: Service<R, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let PaceLayer { waiter, max_wait, reserve, cost } = &self.layer;
        let turn = reserve(waiter, &request, cost(&request), *max_wait);
        // The service that was polled is the one that is ready; its clone may not be.
        let clone = self.inner.clone();
        let mut ready = std::mem::replace(&mut self.inner, clone);
        Box::pin(async move {
            let _charged = turn.map_err(PaceError)?.wait_async().await;
            ready.call(request).await.map_err(Into::into)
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
