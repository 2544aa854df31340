//! The layer and its service.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::fields::Stamp;
use super::gate::{Action, Gate};
use super::{Backend, RateLimitBuilder, ResponseBody, ResponseFuture};

/// Limits the requests that reach a service. Clones, and the services they wrap, share one budget
/// for each client.
///
/// A request that passes has the [`Decision`](crate::Decision) in its extensions, unless no limit
/// was enforced on it. A leaky bucket holds the request back before the service sees it. See the
/// [module](super) for an example.
#[derive(Clone)]
pub struct RateLimitLayer(pub(super) Arc<Gate>);

impl RateLimitLayer {
    /// A layer over a [`Limiter`](crate::Limiter) or a [`Policy`](crate::policy::Policy) that keys
    /// on the peer's address and sends the default [`Fields`](super::Fields).
    pub fn new(backend: impl Into<Backend>) -> Self {
        Self::builder(backend).finish()
    }

    /// Starts a layer with other keys, trusted proxies, fields or refusals.
    pub fn builder(backend: impl Into<Backend>) -> RateLimitBuilder {
        RateLimitBuilder::new(backend.into())
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, layer: self.clone() }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("backend", &self.0.backend)
            .field("fields", &self.0.fields)
            .finish_non_exhaustive()
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    layer: RateLimitLayer,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, In>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let mut stamp = Stamp::default();
        match self.layer.0.decide(&mut request, &mut stamp) {
            Some(Action::Pass) => ResponseFuture::passed(self.inner.call(request), stamp),
            Some(Action::Refuse(response)) => ResponseFuture::refused(response),
            action => {
                // The service that was polled is the one that is ready; its clone may not be.
                let clone = self.inner.clone();
                let ready = std::mem::replace(&mut self.inner, clone);
                ResponseFuture::held(Arc::clone(&self.layer.0), action, stamp, request, ready)
            }
        }
    }
}

/// Lets tonic route to a single limited service.
#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
