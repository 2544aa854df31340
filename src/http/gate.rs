//! From a request's head to what the layer does with it. Nothing here knows the inner service.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use http::Response;
use http::request::Parts;

use super::backend::{Backend, Judge, Judgement};
use super::fields::Stamp;
use super::identity::{Hook, Identifier, Who};
use super::refusal::Editor;
use super::{Cause, Fields, Refusal};
use crate::limiter::joint::MAX_LIMITS;
use crate::observe::{Counter, Observer};
use crate::policy::{LimitVerdict, Request, Verdict};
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
    pub(super) shares_verdict: bool,
    pub(super) observer: Option<(Observer, Counter)>,
}

pub(super) enum Action {
    Pass { stamp: Stamp, delay: Duration },
    Refuse(Response<Vec<u8>>),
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
    /// `None` if the backend must be [awaited](Self::decide_remotely).
    #[inline]
    pub(super) fn decide(&self, head: &mut Parts) -> Option<Action> {
        Some(match &self.backend.judge {
            Judge::Limiter(_) if self.is_exempt(head) => Action::unchecked(),
            Judge::Limiter(limiter) => {
                let decision = self.identifier.who(head).map(|who| {
                    let decision =
                        limiter.check_n(self.identifier.client(&who), self.cost(head).unwrap_or(1));
                    self.observe(&who, &decision);
                    decision
                });
                match decision {
                    Ok(decision) => self.on_decision(head, limiter.quota(), decision),
                    Err(cause) => self.refuse_outright(head, cause),
                }
            }
            Judge::Policy(policy) => {
                match self
                    .question(head)
                    .map(|question| policy.check(self.request(&question, head)))
                {
                    Ok(verdict) => self.on_verdict(head, &verdict),
                    Err(cause) => self.refuse_outright(head, cause),
                }
            }
            Judge::Remote(_) => return None,
        })
    }

    pub(super) async fn decide_remotely(&self, head: &mut Parts) -> Action {
        let Judge::Remote(remote) = &self.backend.judge else {
            unreachable!("`decide` answers for every other backend");
        };
        let question = match self.question(head) {
            Ok(question) if question.exempt && !self.backend.is_policy => {
                return Action::unchecked();
            }
            Ok(question) => question,
            Err(cause) => return self.refuse_outright(head, cause),
        };
        let judgement = remote.judge(self.request(&question, head)).await;
        match judgement {
            Judgement::Single { quota, decision } => {
                self.observe(&question.who, &decision);
                self.on_decision(head, quota, decision)
            }
            Judgement::Policy(verdict) => self.on_verdict(head, &verdict),
        }
    }

    fn is_exempt(&self, head: &Parts) -> bool {
        self.exemptions.iter().any(|exempts| exempts(head))
    }

    fn cost(&self, head: &Parts) -> Option<u64> {
        self.cost.as_ref().and_then(|cost| cost(head))
    }

    fn question<'a>(&self, head: &'a Parts) -> Result<Question<'a>, Cause> {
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

    fn request<'a>(&self, question: &'a Question<'_>, head: &'a Parts) -> Request<'a> {
        let mut request = Request::new(self.identifier.client(&question.who))
            .route(head.method.as_str(), full_path(head));
        request.address = request.address.or(question.address);
        request.tier = question.tier.as_deref();
        request.cost = question.cost;
        request.exempt = question.exempt;
        request
    }

    #[inline]
    fn observe(&self, who: &Who<'_>, decision: &Decision) {
        if let Some((observer, counter)) = &self.observer {
            counter.record(decision);
            observer.record_client(self.identifier.client(who).observed(), decision);
        }
    }

    #[inline]
    fn on_decision(&self, head: &mut Parts, quota: Quota, decision: Decision) -> Action {
        let limits = [LimitVerdict { name: &self.name, quota, enforced: true, decision }];
        if decision.is_allowed() {
            self.pass(head, decision, decision.delay(), limits.into_iter())
        } else {
            self.refuse(head, decision, decision.retry_after(), limits.into_iter())
        }
    }

    fn on_verdict(&self, head: &mut Parts, verdict: &Verdict) -> Action {
        if verdict.lacks_address() {
            return self.refuse_outright(head, Cause::NoPeerAddress);
        }
        if self.shares_verdict {
            head.extensions.insert(verdict.clone());
        }
        match (verdict.is_allowed(), verdict.decision()) {
            (true, Some(decision)) => self.pass(head, decision, verdict.delay(), verdict.limits()),
            (true, None) => Action::unchecked(),
            (false, Some(decision)) => {
                self.refuse(head, decision, verdict.retry_after(), verdict.limits())
            }
            (false, None) => self.refuse_outright(head, Cause::Blocked),
        }
    }

    #[inline]
    fn pass<'a>(
        &self,
        head: &mut Parts,
        decision: Decision,
        delay: Duration,
        limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
    ) -> Action {
        head.extensions.insert(decision);
        Action::Pass {
            stamp: self.fields.stamp(&decision, None, limits, &self.backend.clock),
            delay,
        }
    }

    fn refuse<'a>(
        &self,
        request: &Parts,
        decision: Decision,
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
            cause: Cause::of(&decision),
            decision: Some(decision),
            retry_after,
            violated: &names[..count],
        };
        let stamp =
            self.fields.stamp(&decision, refusal.retry_after(), limits, &self.backend.clock);
        Action::Refuse(refusal.response(stamp, self.editor.as_ref()))
    }

    #[cold]
    fn refuse_outright(&self, head: &Parts, cause: Cause) -> Action {
        Action::Refuse(
            Refusal::outright(head, cause).response(Stamp::default(), self.editor.as_ref()),
        )
    }
}

impl Action {
    fn unchecked() -> Self {
        Self::Pass { stamp: Stamp::default(), delay: Duration::ZERO }
    }
}

/// Rules name the path that the client sent, but a nested axum router sees only the end of it.
fn full_path(head: &Parts) -> &str {
    #[cfg(feature = "axum")]
    if let Some(original) = head.extensions.get::<axum::extract::OriginalUri>() {
        return original.0.path();
    }
    head.uri.path()
}
