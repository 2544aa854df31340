//! The layer and its service.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::gate::{Action, Gate, Passage};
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

    /// What the layer cannot do over its limiter, such as give a turn back. With the feature
    /// `tracing`, making the layer logs these.
    pub fn warnings(&self) -> Vec<String> {
        self.0.backend.warnings()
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
        let (gate, mut passage) = (&self.layer.0, Passage::default());
        match gate.decide(&mut request, gate.terms.billing(), &mut passage) {
            Some(Action::Pass) => ResponseFuture::passed(self.inner.call(request), passage),
            action => {
                // Being ready may hold a permit, which a request that waits or is refused must not
                // keep from others. A clone starts with none.
                let clone = self.inner.clone();
                let ready = std::mem::replace(&mut self.inner, clone);
                match action {
                    Some(Action::Refuse(response)) => ResponseFuture::refused(response),
                    Some(Action::Hold(hold)) => {
                        ResponseFuture::held(hold, passage, request, self.inner.clone())
                    }
                    _ => ResponseFuture::asking(Arc::clone(gate), request, ready),
                }
            }
        }
    }
}

/// Lets tonic route to a single limited service.
#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
