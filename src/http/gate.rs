//! From a request to what the layer does with it. Nothing here knows the inner service.
//!
//! Requests, decisions and stamps are large, and moving them about took two fifths of the layer's
//! time. So they stay where they are and are passed by reference.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use http::Response;

use super::backend::{Backend, Judge, Judgement};
use super::fields::Stamp;
use super::identity::{Hook, Identifier, Who};
use super::refusal::Editor;
use super::{Cause, Fields, Head, Refusal};
use crate::clock::Sleep;
use crate::limiter::joint::MAX_LIMITS;
use crate::observe::{Counter, Observer};
use crate::policy::{Client, LimitVerdict, Request, Verdict};
use crate::{Decision, Quota};

/// Everything that the clones of one layer share.
pub(super) struct Gate {
    pub(super) backend: Backend,
    pub(super) identifier: Identifier,
    /// What a lone limiter is called in fields and counts.
    pub(super) name: String,
    pub(super) fields: Fields,
    pub(super) exemptions: Vec<Hook<bool>>,
    pub(super) tier: Option<Hook<Option<Cow<'static, str>>>>,
    pub(super) cost: Option<Hook<Option<u64>>>,
    pub(super) editor: Option<Editor>,
    pub(super) shares_decision: bool,
    pub(super) shares_verdict: bool,
    pub(super) observer: Option<(Observer, Counter)>,
}

/// Boxed, so that it is returned in registers.
pub(super) enum Action {
    Pass,
    /// Pass once a leaky bucket's delay is over.
    Hold(Box<Sleep>),
    Refuse(Box<Response<Vec<u8>>>),
}

/// What the hooks say about a request.
struct Question<'a> {
    who: Who<'a>,
    /// A named client's, for a policy's lists.
    address: Option<IpAddr>,
    tier: Option<Cow<'static, str>>,
    cost: Option<u64>,
    exempt: bool,
}

impl Gate {
    /// Fills `stamp` if the request passes a limit. `None` if the backend must be
    /// [awaited](Self::decide_remotely).
    #[inline]
    pub(super) fn decide<B>(
        &self,
        request: &mut http::Request<B>,
        stamp: &mut Stamp,
    ) -> Option<Action> {
        let head = &Head::from(&*request);
        Some(match &self.backend.judge {
            Judge::Limiter(_) if self.is_exempt(head) => Action::Pass,
            Judge::Limiter(limiter) => match &self.identifier.who(head) {
                Ok(who) => {
                    let client = &self.identifier.client(who);
                    let decision = &limiter.check_n(client, self.cost(head).unwrap_or(1));
                    self.observe(client, decision);
                    self.on_decision(request, || limiter.quota(), decision, stamp)
                }
                Err(cause) => self.refuse_outright(head, *cause),
            },
            Judge::Policy(policy) => match &self.question(head) {
                Ok(question) => {
                    let verdict = &policy.check(self.ask(question, head));
                    self.on_verdict(request, verdict, stamp)
                }
                Err(cause) => self.refuse_outright(head, *cause),
            },
            Judge::Remote(_) => return None,
        })
    }

    pub(super) async fn decide_remotely(
        &self,
        request: &mut http::Request<()>,
        stamp: &mut Stamp,
    ) -> Action {
        let Judge::Remote(remote) = &self.backend.judge else {
            unreachable!("`decide` answers for every other backend");
        };
        let head = &Head::from(&*request);
        let question = match self.question(head) {
            Ok(question) if question.exempt && !self.backend.is_policy => return Action::Pass,
            Ok(question) => question,
            Err(cause) => return self.refuse_outright(head, cause),
        };
        let judgement = remote.judge(self.ask(&question, head)).await;
        match &judgement {
            Judgement::Single { quota, decision } => {
                self.observe(&self.identifier.client(&question.who), decision);
                self.on_decision(request, || *quota, decision, stamp)
            }
            Judgement::Policy(verdict) => self.on_verdict(request, verdict, stamp),
        }
    }

    #[inline]
    fn is_exempt(&self, head: &Head<'_>) -> bool {
        self.exemptions.iter().any(|exempts| exempts(head))
    }

    #[inline]
    fn cost(&self, head: &Head<'_>) -> Option<u64> {
        self.cost.as_ref().and_then(|cost| cost(head))
    }

    #[inline]
    fn question<'a>(&self, head: &Head<'a>) -> Result<Question<'a>, Cause> {
        let exempt = self.is_exempt(head);
        // An exempt request needs no key, but still meets the deny list.
        let who = if exempt { Who::Name(Cow::Borrowed(b"")) } else { self.identifier.who(head)? };
        Ok(Question {
            address: matches!(who, Who::Name(_)).then(|| self.identifier.address(head)).flatten(),
            who,
            tier: self.tier.as_ref().and_then(|tier| tier(head)),
            cost: self.cost(head),
            exempt,
        })
    }

    #[inline]
    fn ask<'a>(&self, question: &'a Question<'_>, head: &Head<'a>) -> Request<'a> {
        let mut request = Request::new(self.identifier.client(&question.who))
            .route(head.method.as_str(), full_path(head));
        request.address = request.address.or(question.address);
        request.tier = question.tier.as_deref();
        request.cost = question.cost;
        request.exempt = question.exempt;
        request
    }

    #[inline]
    fn observe(&self, client: &Client<'_>, decision: &Decision) {
        if let Some((observer, counter)) = &self.observer {
            counter.record(decision);
            observer.record_client(client.observed(), decision);
        }
    }

    #[inline(always)]
    fn on_decision<B>(
        &self,
        request: &mut http::Request<B>,
        quota: impl Fn() -> Quota,
        decision: &Decision,
        stamp: &mut Stamp,
    ) -> Action {
        let limit =
            |()| LimitVerdict { name: &self.name, quota: quota(), enforced: true, decision };
        let limits = std::iter::once(()).map(limit);
        if !decision.is_allowed() {
            return self.refuse(&Head::from(&*request), decision, decision.retry_after(), limits);
        }
        self.pass(request, decision, decision.delay(), limits, stamp)
    }

    fn on_verdict<B>(
        &self,
        request: &mut http::Request<B>,
        verdict: &Verdict,
        stamp: &mut Stamp,
    ) -> Action {
        if self.shares_verdict {
            request.extensions_mut().insert(verdict.clone());
        }
        let head = &Head::from(&*request);
        match (verdict.is_allowed(), verdict.binding()) {
            _ if verdict.lacks_address() => self.refuse_outright(head, Cause::NoPeerAddress),
            (true, Some(decision)) => {
                self.pass(request, decision, verdict.delay(), verdict.limits(), stamp)
            }
            (true, None) => Action::Pass,
            (false, Some(decision)) => {
                self.refuse(head, decision, verdict.retry_after(), verdict.limits())
            }
            (false, None) => self.refuse_outright(head, Cause::Blocked),
        }
    }

    #[inline(always)]
    fn pass<'a, B>(
        &self,
        request: &mut http::Request<B>,
        decision: &Decision,
        delay: Duration,
        limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
        stamp: &mut Stamp,
    ) -> Action {
        stamp.fill(self.fields, decision, None, limits, &self.backend.clock);
        if self.shares_decision {
            request.extensions_mut().insert(*decision);
        }
        if delay.is_zero() {
            Action::Pass
        } else {
            Action::Hold(Box::new(self.backend.clock.sleep(delay)))
        }
    }

    #[inline(never)]
    fn refuse<'a>(
        &self,
        request: &Head<'_>,
        decision: &Decision,
        retry_after: Option<Duration>,
        limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
    ) -> Action {
        let (mut names, mut count) = ([""; MAX_LIMITS], 0);
        for limit in limits.clone().filter(|limit| limit.enforced && !limit.decision.is_allowed()) {
            names[count] = limit.name;
            count += 1;
        }
        let refusal = Refusal {
            request,
            cause: Cause::of(decision),
            decision: Some(decision),
            retry_after,
            violated: &names[..count],
        };
        let stamp = &mut Stamp::default();
        stamp.fill(self.fields, decision, refusal.retry_after(), limits, &self.backend.clock);
        Action::Refuse(Box::new(refusal.response(stamp, self.editor.as_ref())))
    }

    #[cold]
    fn refuse_outright(&self, head: &Head<'_>, cause: Cause) -> Action {
        let refusal = Refusal::outright(head, cause);
        Action::Refuse(Box::new(refusal.response(&mut Stamp::default(), self.editor.as_ref())))
    }
}

/// Rules name the path that the client sent, but a nested axum router sees only the end of it.
#[inline]
fn full_path<'a>(head: &Head<'a>) -> &'a str {
    #[cfg(feature = "axum")]
    if let Some(original) = head.extensions.get::<axum::extract::OriginalUri>() {
        return original.0.path();
    }
    head.uri.path()
}
