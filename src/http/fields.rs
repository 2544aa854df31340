//! The response fields that tell a client where it stands.

use std::cell::Cell;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::digits::{MAX_INTEGER, number, recurring_number};
use crate::policy::LimitVerdict;
use crate::{Clock, Decision, Quota};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT_06: HeaderName = HeaderName::from_static("ratelimit-limit");
const REMAINING_06: HeaderName = HeaderName::from_static("ratelimit-remaining");
const RESET_06: HeaderName = HeaderName::from_static("ratelimit-reset");
const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// Which rate-limit fields responses carry. A refusal has `Retry-After` in any case.
///
/// The default is [`draft_10`](Self::draft_10) and [`x_ratelimit`](Self::x_ratelimit) with
/// [`Reset::UnixTime`].
///
/// ```
/// use ratecell::http::{Fields, Reset};
///
/// let all = Fields::default().draft_06();
/// let like_envoy = Fields::none().x_ratelimit(Reset::Seconds);
/// assert_eq!(all.names().count(), 9);
/// assert_eq!(like_envoy.names().count(), 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Fields {
    draft_10: bool,
    draft_06: bool,
    x_ratelimit: Option<Reset>,
}

/// How `X-RateLimit-Reset` gives the time at which the budget is full again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// In seconds since the Unix epoch, as GitHub does.
    UnixTime,
    /// In seconds from now, as Envoy does.
    Seconds,
    /// Not at all: the field is left out.
    Omitted,
}

impl Default for Fields {
    fn default() -> Self {
        Self::none().draft_10().x_ratelimit(Reset::UnixTime)
    }
}

impl Fields {
    /// No fields.
    pub const fn none() -> Self {
        Self { draft_10: false, draft_06: false, x_ratelimit: None }
    }

    /// Adds `RateLimit` and `RateLimit-Policy`, as in revision 10 of the IETF draft, with an item
    /// for each enforced limit.
    pub const fn draft_10(self) -> Self {
        Self { draft_10: true, ..self }
    }

    /// Adds revision 06's `RateLimit-Limit`, `-Remaining` and `-Reset`, for the limit that binds.
    pub const fn draft_06(self) -> Self {
        Self { draft_06: true, ..self }
    }

    /// Adds `X-RateLimit-Limit`, `-Remaining` and `-Reset`, for the limit that binds.
    pub const fn x_ratelimit(self, reset: Reset) -> Self {
        Self { x_ratelimit: Some(reset), ..self }
    }

    /// The fields' names and `Retry-After`: what CORS must expose for a browser to read them.
    pub fn names(self) -> impl Iterator<Item = HeaderName> {
        let x_reset = self.x_ratelimit.is_some_and(|reset| reset != Reset::Omitted);
        [
            (http::header::RETRY_AFTER, true),
            (RATELIMIT, self.draft_10),
            (POLICY, self.draft_10),
            (LIMIT_06, self.draft_06),
            (REMAINING_06, self.draft_06),
            (RESET_06, self.draft_06),
            (X_LIMIT, self.x_ratelimit.is_some()),
            (X_REMAINING, self.x_ratelimit.is_some()),
            (X_RESET, x_reset),
        ]
        .into_iter()
        .filter_map(|(name, sent)| sent.then_some(name))
    }
}

/// The fields of one response. It borrows nothing, so a slow handler keeps no old policy alive.
#[derive(Default)]
pub(super) struct Stamp {
    /// `RateLimit-Policy` and `RateLimit`.
    lists: Option<[HeaderValue; 2]>,
    limit: u64,
    remaining: u64,
    reset_06: Option<u64>,
    has_x: bool,
    x_reset: Option<u64>,
}

impl Stamp {
    /// `binding` is the decision that stands for the request, and `limits` are all that it met.
    #[inline(always)]
    pub(super) fn fill<'a>(
        &mut self,
        fields: Fields,
        binding: &Decision,
        retry_after: Option<Duration>,
        limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
        clock: &Clock,
    ) {
        let until_full = || binding.reset_after().max(retry_after.unwrap_or_default());
        if fields.draft_10 {
            let enforced = limits.filter(LimitVerdict::is_enforced);
            self.lists =
                Some([list(enforced.clone(), policy_parameters), list(enforced, state_parameters)]);
        }
        (self.limit, self.remaining) = (binding.limit(), binding.remaining());
        // Revision 06 wants Reset and Retry-After to name the same moment.
        self.reset_06 = fields.draft_06.then(|| seconds_up(retry_after.unwrap_or_else(until_full)));
        self.has_x = fields.x_ratelimit.is_some();
        self.x_reset = match fields.x_ratelimit {
            Some(Reset::UnixTime) => {
                Some(seconds_up(clock.unix_time().saturating_add(until_full())))
            }
            Some(Reset::Seconds) => Some(seconds_up(until_full())),
            Some(Reset::Omitted) | None => None,
        };
    }

    #[inline]
    pub(super) fn write(&mut self, headers: &mut HeaderMap) {
        if let Some([policy, state]) = self.lists.take() {
            headers.append(POLICY, policy);
            headers.append(RATELIMIT, state);
        }
        if self.has_x {
            self.write_figures::<true>(headers, self.x_reset);
        }
        if self.reset_06.is_some() {
            self.write_figures::<false>(headers, self.reset_06);
        }
    }

    /// These fields hold one limit, so of several layers the one with the least left is shown.
    #[inline(always)]
    fn write_figures<const X: bool>(&self, headers: &mut HeaderMap, reset: Option<u64>) {
        let remaining_name = || if X { X_REMAINING } else { REMAINING_06 };
        let reset_name = || if X { X_RESET } else { RESET_06 };
        if let Some(inner) = headers.insert(remaining_name(), number(self.remaining)) {
            let left = inner.to_str().ok().and_then(|text| text.parse::<u64>().ok());
            if left.is_some_and(|left| left <= self.remaining) {
                headers.insert(remaining_name(), inner);
                return;
            }
            headers.remove(reset_name());
        }
        headers.insert(if X { X_LIMIT } else { LIMIT_06 }, recurring_number(self.limit));
        if let Some(reset) = reset {
            headers.insert(reset_name(), number(reset));
        }
    }
}

/// Rounded up, so that a client that waits this long is never early.
pub(super) fn seconds_up(duration: Duration) -> u64 {
    duration.as_secs().saturating_add(u64::from(duration.subsec_nanos() > 0))
}

type Parameters = [(&'static str, u64); 2];

fn policy_parameters(limit: &LimitVerdict<'_>) -> Parameters {
    let (count, seconds) = in_whole_seconds(limit.quota());
    [(";q=", count), (";w=", seconds)]
}

fn state_parameters(limit: &LimitVerdict<'_>) -> Parameters {
    let decision = limit.decision;
    [(";r=", decision.remaining()), (";t=", seconds_up(decision.next_unit_after()))]
}

/// The same rate over a whole number of seconds, never overstated.
fn in_whole_seconds(quota: Quota) -> (u64, u64) {
    let (count, period) = (quota.count(), quota.period());
    let seconds = seconds_up(period);
    if period.subsec_nanos() == 0 {
        return (count, seconds);
    }
    let window = Duration::from_secs(seconds).as_nanos();
    let scaled = u128::from(count).saturating_mul(window) / period.as_nanos();
    (u64::try_from(scaled).unwrap_or(u64::MAX), seconds)
}

/// An RFC 9651 list with a string item for each limit.
fn list<'a>(
    limits: impl Iterator<Item = LimitVerdict<'a>>,
    parameters: impl Fn(&LimitVerdict<'_>) -> Parameters,
) -> HeaderValue {
    thread_local! {
        static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    let mut text = SCRATCH.take();
    text.clear();
    for limit in limits {
        if !text.is_empty() {
            text.extend_from_slice(b", ");
        }
        push_quoted(&mut text, limit.name());
        for (key, value) in parameters(&limit) {
            text.extend_from_slice(key.as_bytes());
            text.extend_from_slice(itoa::Buffer::new().format(value.min(MAX_INTEGER)).as_bytes());
        }
    }
    let value = HeaderValue::from_bytes(&text).expect("names were checked to be printable ASCII");
    SCRATCH.set(text);
    value
}

/// For printable ASCII, which names are, structured fields and JSON quote alike.
pub(super) fn push_quoted(text: &mut Vec<u8>, name: &str) {
    text.push(b'"');
    for byte in name.bytes() {
        if matches!(byte, b'"' | b'\\') {
            text.push(b'\\');
        }
        text.push(byte);
    }
    text.push(b'"');
}
