//! A request on its way through the layer.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::billing::status_of;
use super::gate::{Action, Gate, Passage};
use super::hold::Hold;
use super::{BoxFuture, ResponseBody};
use crate::clock::Sleep;

pin_project! {
    /// The response of a [`RateLimit`](super::RateLimit) service.
    pub struct ResponseFuture<S, In>
    where
        S: Service<Request<In>>,
    {
        #[pin]
        stage: Stage<S::Future, S, In>,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<F, S, In> {
        Passed { #[pin] response: F, passage: Passage },
        Refused { response: Box<Response<Vec<u8>>> },
        // These two are boxed, to keep the usual future small.
        Asking { answer: BoxFuture<'static, Ruling>, call: Option<Box<Ready<S, In>>> },
        Held { hold: Box<Hold>, sleep: Sleep, call: Option<Box<(S, Request<In>, Passage)>> },
    }
}

/// From a shared store: the request, less its body, with what is to be done.
type Ruling = (Request<()>, Action, Passage);

/// What waits for that answer.
struct Ready<S, In> {
    service: S,
    body: In,
    /// `S::clone`, which the future's own bounds do not offer.
    clone: fn(&S) -> S,
}

impl<S: Service<Request<In>>, In> ResponseFuture<S, In> {
    #[inline]
    pub(super) fn passed(response: S::Future, passage: Passage) -> Self {
        Self { stage: Stage::Passed { response, passage } }
    }

    #[inline]
    pub(super) fn refused(response: Box<Response<Vec<u8>>>) -> Self {
        Self { stage: Stage::Refused { response } }
    }

    /// `service` has not been polled, so it keeps nothing from others while the request waits.
    #[inline(never)]
    pub(super) fn held(
        hold: Box<Hold>,
        passage: Passage,
        request: Request<In>,
        service: S,
    ) -> Self {
        let (sleep, call) = (hold.sleep(), Some(Box::new((service, request, passage))));
        Self { stage: Stage::Held { hold, sleep, call } }
    }

    /// `service` is ready.
    #[inline(never)]
    pub(super) fn asking(gate: Arc<Gate>, request: Request<In>, service: S) -> Self
    where
        S: Clone,
    {
        let (head, body) = request.into_parts();
        let answer = ask(gate, Request::from_parts(head, ()));
        let call = Some(Box::new(Ready { service, body, clone: S::clone }));
        Self { stage: Stage::Asking { answer, call } }
    }
}

fn ask(gate: Arc<Gate>, mut request: Request<()>) -> BoxFuture<'static, Ruling> {
    Box::pin(async move {
        let mut passage = Passage::default();
        let action = gate.decide_remotely(&mut request, gate.terms.billing(), &mut passage).await;
        (request, action, passage)
    })
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut stage = self.project().stage;
        loop {
            let next = match stage.as_mut().project() {
                StageProjection::Passed { response, passage } => {
                    let mut polled = response.poll(cx).map(|answer| {
                        if !passage.bill.is_empty() {
                            passage.note_status(status_of(&answer));
                        }
                        let unsettled = passage.unsettled.take();
                        answer.map(|it| it.map(|body| ResponseBody::inner(body, unsettled)))
                    });
                    if let Poll::Ready(answer) = &mut polled {
                        answer.iter_mut().for_each(|it| passage.stamp.write(it.headers_mut()));
                    }
                    return polled;
                }
                StageProjection::Refused { response } => {
                    return Poll::Ready(Ok(
                        std::mem::take(&mut **response).map(ResponseBody::refusal)
                    ));
                }
                StageProjection::Asking { answer, call } => {
                    let (request, action, passage) = ready!(answer.as_mut().poll(cx));
                    let Ready { mut service, body, clone } = *call.take().expect("it ends once");
                    let request = request.map(|()| body);
                    match action {
                        Action::Pass => Stage::Passed { response: service.call(request), passage },
                        Action::Hold(it) => Self::held(it, passage, request, clone(&service)).stage,
                        Action::Refuse(response) => Stage::Refused { response },
                    }
                }
                StageProjection::Held { hold, sleep, call } => {
                    ready!(Pin::new(sleep).poll(cx));
                    ready!(call.as_mut().expect("it ends once").0.poll_ready(cx))?;
                    let (mut service, request, mut passage) = *call.take().expect("it ends once");
                    passage.bill = std::mem::take(&mut hold.bill);
                    Stage::Passed { response: service.call(request), passage }
                }
            };
            stage.set(next);
        }
    }
}

impl<S: Service<Request<In>>, In> fmt::Debug for ResponseFuture<S, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
