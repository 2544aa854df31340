//! From a request to what the layer does with it. Nothing here knows the inner service.
//!
//! Requests, decisions and stamps are large, so they stay where they are and are passed by reference.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use http::Response;

use super::backend::{Backend, Judge, Judgement};
use super::billing::{BillTerms, HeldBill};
use super::flight::Flight;
use super::hold::{Hold, Holds};
use super::identity::{Hook, Identifier, Who};
use super::refusal::{Editor, Violated};
use super::stamp::Stamp;
use super::{Cause, Fields, Head, Refusal};
use crate::observe::{Counter, Observer};
use crate::policy::permits::Permits;
use crate::policy::{Bill, Client, LimitVerdict, Request, Verdict};
use crate::{Decision, Limiter, Quota};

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
    pub(super) billing_day: Option<Hook<Option<u8>>>,
    pub(super) editor: Option<Editor>,
    pub(super) holds: Holds,
    pub(super) terms: BillTerms,
    pub(super) shares_decision: bool,
    pub(super) shares_verdict: bool,
    pub(super) observer: Option<(Observer, Counter)>,
}

/// Boxed, so that it is returned in registers.
pub(super) enum Action {
    Pass,
    /// Pass once a leaky bucket's delay is over.
    Hold(Box<Hold>),
    Refuse(Box<Response<Vec<u8>>>),
}

/// What goes along with a request that is let through, until its response is there.
#[derive(Default)]
pub(super) struct Passage {
    pub(super) stamp: Stamp,
    pub(super) bill: Bill,
    /// This goes on with the response's body.
    pub(super) flight: Option<Box<Flight>>,
}

/// What the hooks say about a request.
struct Question<'a> {
    who: Who<'a>,
    /// A named client's, for a policy's lists.
    address: Option<IpAddr>,
    tier: Option<Cow<'static, str>>,
    cost: Option<u64>,
    billing_day: Option<u8>,
    exempt: bool,
}

impl Gate {
    /// Fills `passage` if the request passes a limit. `None` if the backend must be
    /// [awaited](Self::decide_remotely).
    #[inline]
    pub(super) fn decide<B>(
        &self,
        request: &mut http::Request<B>,
        passage: &mut Passage,
    ) -> Option<Action> {
        let (head, stamp) = (&Head::from(&*request), &mut passage.stamp);
        Some(match &self.backend.judge {
            Judge::Limiter(_) if self.is_exempt(head) => Action::Pass,
            Judge::Limiter(limiter) => match &self.identifier.who(head) {
                Ok(who) => {
                    let client = &self.identifier.client(who);
                    let decision = &limiter.check_n(client, self.cost(head).unwrap_or(1));
                    self.observe(client, decision);
                    self.on_decision(request, &limiter.quota(), decision, stamp)
                }
                Err(cause) => self.refuse_outright(head, *cause),
            },
            Judge::Billed(limiter, has_receipts) => {
                self.decide_with_bill(limiter, *has_receipts, request, passage)
            }
            Judge::Policy(policy) => match &self.question(head) {
                Ok(question) => {
                    let (mut pending, billing) = (policy.begin(), self.terms.billing());
                    let bill = pending.judge_locally(&self.ask(question, head), billing);
                    let action = self.on_verdict(request, &pending.0, stamp);
                    self.keep(pending.0.permits.take(), passage);
                    self.follow(action, bill, request, passage)
                }
                Err(cause) => self.refuse_outright(head, *cause),
            },
            Judge::Remote(_) => return None,
        })
    }

    #[inline(never)]
    fn decide_with_bill<B>(
        &self,
        limiter: &Limiter,
        has_receipts: bool,
        request: &mut http::Request<B>,
        passage: &mut Passage,
    ) -> Action {
        let head = &Head::from(&*request);
        if self.is_exempt(head) {
            return self.follow(Action::Pass, Bill::default(), request, passage);
        }
        let who = match self.identifier.who(head) {
            Ok(who) => who,
            Err(cause) => return self.refuse_outright(head, cause),
        };
        let (client, cost) = (&self.identifier.client(&who), self.cost(head).unwrap_or(1));
        let limiter = limiter.billed_on(self.billing_day(head));
        // Looks first, since a limiter that is not adjustable cannot take a charge back.
        let (decision, bill) = match self.holds.foresee(|| limiter.peek_n(client, cost)) {
            Some(denial) => (denial, Bill::default()),
            None if !has_receipts => (limiter.check_n(client, cost), Bill::default()),
            None => match limiter.charge_tag(limiter.hasher.hash(client), cost) {
                Ok(permit) if permit.is_permit() => {
                    let decision = permit.decision();
                    self.keep(Permits::of(vec![permit]), passage);
                    (decision, Bill::default())
                }
                Ok(receipt) => (receipt.decision(), Bill::single(receipt)),
                Err(denial) => (denial, Bill::default()),
            },
        };
        self.observe(client, &decision);
        let action = self.on_decision(request, &limiter.quota(), &decision, &mut passage.stamp);
        self.follow(action, bill, request, passage)
    }

    /// A request that is refused after all drops its passage, and so gives them back.
    #[inline]
    fn keep(&self, permits: Option<Permits>, passage: &mut Passage) {
        if let Some(permits) = permits {
            passage.flight = Some(Flight::begin(permits, &self.backend.clock));
        }
    }

    /// Sends the bill where the request goes. One that the layer's own bounds refuse is refunded.
    #[inline]
    fn follow<B>(
        &self,
        mut action: Action,
        bill: Bill,
        request: &mut http::Request<B>,
        passage: &mut Passage,
    ) -> Action {
        if bill.is_empty() && !self.terms.shares_bill {
            return action;
        }
        self.terms.apply(&bill, request.extensions_mut());
        match &mut action {
            Action::Pass => passage.bill = bill,
            Action::Hold(hold) => hold.turn = HeldBill(bill),
            Action::Refuse(_) => _ = bill.refund(),
        }
        action
    }

    pub(super) async fn decide_remotely(
        &self,
        request: &mut http::Request<()>,
        passage: &mut Passage,
    ) -> Action {
        let Judge::Remote(remote) = &self.backend.judge else {
            unreachable!("`decide` answers for every other backend");
        };
        let head = &Head::from(&*request);
        let question = match self.question(head) {
            Ok(question) if question.exempt && !self.backend.is_policy => {
                return self.follow(Action::Pass, Bill::default(), request, passage);
            }
            Ok(question) => question,
            Err(cause) => return self.refuse_outright(head, cause),
        };
        let (judgement, bill) = remote.judge(self.ask(&question, head), self.terms.billing()).await;
        let stamp = &mut passage.stamp;
        let action = match &judgement {
            Judgement::Single { quota, decision } => {
                self.observe(&self.identifier.client(&question.who), decision);
                self.on_decision(request, quota, decision, stamp)
            }
            Judgement::Policy(verdict) => self.on_verdict(request, verdict, stamp),
        };
        self.follow(action, bill, request, passage)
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
    fn billing_day(&self, head: &Head<'_>) -> Option<u8> {
        self.billing_day.as_ref().and_then(|day| day(head))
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
            billing_day: self.billing_day(head),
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
        request.billing_day = question.billing_day;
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
        quota: &Quota,
        decision: &Decision,
        stamp: &mut Stamp,
    ) -> Action {
        let limits =
            std::iter::once(LimitVerdict { name: &self.name, quota, enforced: true, decision });
        if !decision.is_allowed() {
            return self.refuse(&Head::from(&*request), decision, limits);
        }
        self.pass(request, decision, (decision.delay(), None), limits, stamp)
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
                let hold = (verdict.delay(), verdict.max_held());
                self.pass(request, decision, hold, verdict.limits(), stamp)
            }
            (true, None) => Action::Pass,
            (false, Some(decision)) => self.refuse(head, decision, verdict.limits()),
            (false, None) => self.refuse_outright(head, Cause::Blocked),
        }
    }

    #[inline(always)]
    fn pass<'a, B>(
        &self,
        request: &mut http::Request<B>,
        decision: &Decision,
        (delay, most_held): (Duration, Option<usize>),
        limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
        stamp: &mut Stamp,
    ) -> Action {
        let mut action = Action::Pass;
        if !delay.is_zero() {
            match self.holds.admit(decision, delay, most_held, &self.backend.clock) {
                Ok(hold) => action = Action::Hold(Box::new(hold)),
                Err(denial) => {
                    let limits = limits.map(|limit| match limit.decision.delay() {
                        Duration::ZERO => limit,
                        _ => LimitVerdict { decision: &denial, ..limit },
                    });
                    return self.refuse(&Head::from(&*request), &denial, limits);
                }
            }
        }
        stamp.fill(self.fields, decision, None, limits, &self.backend.clock);
        if self.shares_decision {
            request.extensions_mut().insert(*decision);
        }
        action
    }

    #[inline(never)]
    fn refuse<'a>(
        &self,
        request: &Head<'_>,
        decision: &Decision,
        limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
    ) -> Action {
        let violated = Violated::among(limits.clone());
        let refusal = Refusal::of(request, decision, &violated);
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
