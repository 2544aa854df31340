//! A request on its way through the layer.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::fields::Stamp;
use super::gate::{Action, Gate};
use super::{BoxFuture, ResponseBody};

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
        Refused { response: Response<Vec<u8>> },
        // Waiting for a shared store or a leaky bucket. Boxed, to keep the usual future small.
        Held { wait: BoxFuture<'static, (Parts, Action)>, call: Option<Box<(S, In)>> },
    }
}

impl<S: Service<Request<In>>, In> ResponseFuture<S, In> {
    #[inline]
    pub(super) fn passed(response: S::Future, stamp: Stamp) -> Self {
        Self { state: State::Passed { response, stamp } }
    }

    #[inline]
    pub(super) fn refused(response: Response<Vec<u8>>) -> Self {
        Self { state: State::Refused { response } }
    }

    /// `action` is `None` if the backend has yet to be asked.
    pub(super) fn held(
        gate: Arc<Gate>,
        action: Option<Action>,
        head: Parts,
        body: In,
        service: S,
    ) -> Self {
        let (wait, call) = (wait(gate, action, head), Some(Box::new((service, body))));
        Self { state: State::Held { wait, call } }
    }
}

fn wait(
    gate: Arc<Gate>,
    action: Option<Action>,
    mut head: Parts,
) -> BoxFuture<'static, (Parts, Action)> {
    let sleep = |gate: &Gate, action: &Action| match action {
        Action::Pass { delay, .. } if !delay.is_zero() => Some(gate.backend.clock.sleep(*delay)),
        _ => None,
    };
    // A delay runs from the decision, not from the first poll.
    let decided = action.map(|action| (sleep(&gate, &action), action));
    Box::pin(async move {
        let (sleep, action) = match decided {
            Some(decided) => decided,
            None => {
                let action = gate.decide_remotely(&mut head).await;
                (sleep(&gate, &action), action)
            }
        };
        if let Some(sleep) = sleep {
            sleep.await;
        }
        (head, action)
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
                    let mut response = ready!(response.poll(cx))?;
                    std::mem::take(stamp).write(response.headers_mut());
                    return Poll::Ready(Ok(response.map(ResponseBody::inner)));
                }
                StateProjection::Refused { response } => {
                    return Poll::Ready(Ok(std::mem::take(response).map(ResponseBody::refusal)));
                }
                StateProjection::Held { wait, call } => match ready!(wait.as_mut().poll(cx)) {
                    (head, Action::Pass { stamp, .. }) => {
                        let (mut service, body) = *call.take().expect("a wait ends once");
                        State::Passed {
                            response: service.call(Request::from_parts(head, body)),
                            stamp,
                        }
                    }
                    (_, Action::Refuse(response)) => State::Refused { response },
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
