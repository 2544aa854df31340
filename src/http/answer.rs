//! Response fields and refusals for servers that do not use tower.

use std::net::IpAddr;
use std::time::Duration;

use http::{Request, Response};

use super::judgement::Judgement;
use super::refusal::{refuse, refuse_outright};
use super::relay::{is_forwarding_header, is_private};
use super::stamp::Stamp;
use super::{Cause, Fields, Head};
use crate::policy::{LimitVerdict, Verdict};
use crate::{Clock, Decision, Quota};

/// What the layer would send for a decision or a verdict: the fields for an admitted request's
/// response, or a whole refusal. Its parts are plain values, so any framework can take them.
///
/// ```
/// use ratecell::Limiter;
/// use ratecell::http::{Answer, Fields};
///
/// let limiter = Limiter::new("1/min".parse()?, 1_000)?;
/// let answer = || Answer::of_decision(&limiter.check("ann"), limiter.quota(), Fields::default());
/// assert!(answer().headers().any(|field| field == ("x-ratelimit-remaining", "0")));
///
/// let refusal = answer();
/// assert_eq!(refusal.status(), 429);
/// assert!(refusal.headers().any(|field| field == ("retry-after", "60")));
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Answer {
    cause: Option<Cause>,
    response: Response<Vec<u8>>,
}

impl Answer {
    /// For a decision of a limiter with this quota, which the fields call `default`.
    pub fn of_decision(decision: &Decision, quota: Quota, fields: Fields) -> Self {
        let limit = LimitVerdict { name: "default", quota: &quota, enforced: true, decision };
        Self::of(&limit, fields, || Clock::default().unix_time())
    }

    /// For a policy's verdict. As in the layer, one that has [no address](crate::policy::Status::NoAddress)
    /// is refused with 500.
    pub fn of_verdict(verdict: &Verdict, fields: Fields) -> Self {
        Self::of(verdict, fields, || verdict.policy.clock.unix_time())
    }

    /// [`of_verdict`](Self::of_verdict), for a verdict that was given a while ago. `X-RateLimit-Reset`
    /// counts from `judged_at`, which is the [`unix_time`](Clock::unix_time) of the check.
    pub fn of_verdict_at(verdict: &Verdict, fields: Fields, judged_at: Duration) -> Self {
        Self::of(verdict, fields, || judged_at)
    }

    /// The layer's 500 for a request whose headers show that `peer` is [a proxy](Cause::UnnamedProxy),
    /// and otherwise `None`. Ask before you take the peer's address for the client's.
    pub fn of_unnamed_proxy<'a>(
        peer: IpAddr,
        header_names: impl IntoIterator<Item = &'a str>,
    ) -> Option<Self> {
        let is_forwarding = |name: &str| is_forwarding_header(&name.to_ascii_lowercase());
        (is_private(peer) && header_names.into_iter().any(is_forwarding))
            .then(|| Self::outright(Cause::UnnamedProxy))
    }

    fn outright(cause: Cause) -> Self {
        let response = refuse_outright(&Head::from(&Request::new(())), cause, None);
        Self { cause: Some(cause), response }
    }

    fn of(
        judgement: &impl Judgement,
        fields: Fields,
        unix_time: impl FnOnce() -> Duration,
    ) -> Self {
        let (cause, response) = match judgement.binding() {
            Ok(None) => (None, Response::default()),
            Ok(Some(decision)) if decision.is_allowed() => {
                let (mut stamp, mut response) = (Stamp::default(), Response::default());
                stamp.fill(fields, decision, None, judgement.limits(), unix_time);
                stamp.write(response.headers_mut());
                (None, response)
            }
            // As if to a plain `GET`.
            Ok(Some(denial)) => {
                let (get, limits) = (Request::new(()), judgement.limits());
                (
                    Some(Cause::of(denial)),
                    refuse(&Head::from(&get), denial, limits, (fields, unix_time), None),
                )
            }
            Err(cause) => return Self::outright(cause),
        };
        Self { cause, response }
    }

    /// Whether the request may go ahead, after any delay that a leaky bucket asks for.
    pub fn is_allowed(&self) -> bool {
        self.cause.is_none()
    }

    /// Why the request is refused.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// A refusal's status, or else 200.
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    /// The names, in lower case, and the values to add to the response.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let fields = self.response.headers().iter();
        fields.map(|(name, value)| (name.as_str(), value.to_str().expect("values are ASCII")))
    }

    /// A refusal's problem details, or else nothing.
    pub fn body(&self) -> &[u8] {
        self.response.body()
    }

    /// All three parts, for frameworks that use version 1 of the `http` crate.
    pub fn into_response<B: From<Vec<u8>>>(self) -> Response<B> {
        self.response.map(B::from)
    }
}
