//! Putting the fields on a response.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::fields::{DRAFT_06, POLICY, RATELIMIT, X_RATELIMIT};
use super::values::{number, quotas, seconds_up, standings};
use super::{Fields, Reset};
use crate::policy::LimitVerdict;
use crate::{Clock, Decision};

/// The fields of one response. It borrows nothing, so a slow handler keeps no old policy alive.
pub(super) struct Stamp {
    fields: Fields,
    /// `RateLimit` and `RateLimit-Policy`.
    lists: Option<[HeaderValue; 2]>,
    limit: u64,
    remaining: u64,
    reset_06: u64,
    x_reset: Option<u64>,
}

impl Default for Stamp {
    #[inline]
    fn default() -> Self {
        let fields = Fields::none();
        Self { fields, lists: None, limit: 0, remaining: 0, reset_06: 0, x_reset: None }
    }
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
            self.lists = Some([standings(enforced.clone()), quotas(enforced)]);
        }
        (self.fields, self.limit, self.remaining) = (fields, binding.limit(), binding.remaining());
        if fields.draft_06 {
            // Revision 06 wants Reset and Retry-After to name the same moment.
            self.reset_06 = seconds_up(retry_after.unwrap_or_else(until_full));
        }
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
        if let Some([state, policy]) = self.lists.take() {
            headers.append(RATELIMIT, state);
            headers.append(POLICY, policy);
        }
        if self.fields.draft_06 {
            self.add_figures(headers, &DRAFT_06, Some(self.reset_06));
        }
        if self.fields.x_ratelimit.is_some() {
            self.add_figures(headers, &X_RATELIMIT, self.x_reset);
        }
    }

    /// These fields hold one limit. Of several layers it is the one with the least left, and then
    /// the one that refused, or else the one that is whole again last.
    #[inline]
    fn add_figures(&self, headers: &mut HeaderMap, names: &[HeaderName; 3], reset: Option<u64>) {
        let [limit_name, remaining_name, reset_name] = names;
        if let Some(inner) = headers.insert(remaining_name, number(self.remaining)) {
            let read = |value: &HeaderValue| value.to_str().ok()?.parse::<u64>().ok();
            let wins_a_tie = headers.contains_key(RETRY_AFTER)
                || headers.get(reset_name).and_then(read) >= reset;
            if read(&inner).is_some_and(|left| (left, !wins_a_tie) < (self.remaining, true)) {
                headers.insert(remaining_name, inner);
                return;
            }
            headers.remove(reset_name);
        }
        headers.insert(limit_name, number(self.limit));
        if let Some(reset) = reset {
            headers.insert(reset_name, number(reset));
        }
    }
}
