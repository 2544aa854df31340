//! A request on its way through the layer.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::fields::Stamp;
use super::gate::{Action, Gate};
use super::{BoxFuture, ResponseBody};

/// Gives back the request, less its body, with what is to be done.
type Wait = BoxFuture<'static, (Request<()>, Action, Stamp)>;

pin_project! {
    /// The response of a [`RateLimit`](super::RateLimit) service.
    pub struct ResponseFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        state: State<S::Future, S, In>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, S, In> {
        Passed { #[pin] response: F, stamp: Stamp },
        Refused { response: Box<Response<Vec<u8>>> },
        // Waiting for a shared store or a leaky bucket. Boxed, to keep the usual future small.
        Held { wait: Wait, call: Option<Box<(S, In)>> },
    }
}

impl<S: Service<Request<In>>, In> ResponseFuture<S, In> {
    #[inline]
    pub(super) fn passed(response: S::Future, stamp: Stamp) -> Self {
        Self { state: State::Passed { response, stamp } }
    }

    #[inline]
    pub(super) fn refused(response: Box<Response<Vec<u8>>>) -> Self {
        Self { state: State::Refused { response } }
    }

    /// `action` is `None` if the backend has yet to be asked.
    #[inline(never)]
    pub(super) fn held(
        gate: Arc<Gate>,
        action: Option<Action>,
        stamp: Stamp,
        request: Request<In>,
        service: S,
    ) -> Self {
        let (head, body) = request.into_parts();
        let wait = wait(gate, action, stamp, Request::from_parts(head, ()));
        Self { state: State::Held { wait, call: Some(Box::new((service, body))) } }
    }
}

fn wait(
    gate: Arc<Gate>,
    action: Option<Action>,
    mut stamp: Stamp,
    mut request: Request<()>,
) -> Wait {
    Box::pin(async move {
        let mut action = match action {
            Some(action) => action,
            None => gate.decide_remotely(&mut request, &mut stamp).await,
        };
        if let Action::Hold(sleep) = &mut action {
            sleep.await;
        }
        (request, action, stamp)
    })
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            let next = match state.as_mut().project() {
                StateProjection::Passed { response, stamp } => {
                    let mut polled = response.poll(cx).map_ok(|it| it.map(ResponseBody::inner));
                    if let Poll::Ready(Ok(response)) = &mut polled {
                        stamp.write(response.headers_mut());
                    }
                    return polled;
                }
                StateProjection::Refused { response } => {
                    return Poll::Ready(Ok(
                        std::mem::take(&mut **response).map(ResponseBody::refusal)
                    ));
                }
                StateProjection::Held { wait, call } => match ready!(wait.as_mut().poll(cx)) {
                    (request, Action::Pass | Action::Hold(_), stamp) => {
                        let (mut service, body) = *call.take().expect("a wait ends once");
                        State::Passed { response: service.call(request.map(|()| body)), stamp }
                    }
                    (_, Action::Refuse(response), _) => State::Refused { response },
                },
            };
            state.set(next);
        }
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for ResponseFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
