//! Putting the fields on a response.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::fields::{DRAFT_06, POLICY, RATELIMIT, X_RATELIMIT};
use super::values::{limit, lists, number, passing_number, seconds_up};
use super::{Fields, Reset};
use crate::policy::LimitVerdict;
use crate::{Clock, Decision, time};

/// The fields of one response. It borrows nothing, so a slow handler keeps no old policy alive.
pub(super) struct Stamp {
    fields: Fields,
    /// `RateLimit` and `RateLimit-Policy`.
    lists: Option<[Cow<'static, HeaderValue>; 2]>,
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
            self.lists = Some(lists(limits.filter(LimitVerdict::is_enforced)));
        }
        (self.fields, self.limit, self.remaining) = (fields, binding.limit(), binding.remaining());
        if fields.draft_06 {
            // Revision 06 wants Reset and Retry-After to name the same moment.
            self.reset_06 = seconds_up(retry_after.unwrap_or_else(until_full));
        }
        self.x_reset = match fields.x_ratelimit {
            Some(Reset::UnixTime) => {
                let full_at = clock.quick_unix_nanos().saturating_add(time::nanos_in(until_full()));
                Some(full_at.div_ceil(1_000_000_000))
            }
            Some(Reset::Seconds) => Some(seconds_up(until_full())),
            Some(Reset::Omitted) | None => None,
        };
    }

    #[inline]
    pub(super) fn write(&mut self, headers: &mut HeaderMap) {
        if self.fields == Fields::none() {
            return;
        }
        match headers.is_empty().then(|| blank(self.fields)).flatten() {
            Some(blank) => {
                *headers = blank.clone();
                self.fill_in(headers);
            }
            None => self.add_to(headers),
        }
    }

    /// In the order of [`Fields::names`].
    #[inline]
    fn fill_in(&mut self, blank: &mut HeaderMap) {
        let mut places = blank.values_mut();
        let mut put = |value| *places.next().expect("a blank has every field") = value;
        if let Some([state, policy]) = self.lists.take() {
            put(state.into_owned());
            put(policy.into_owned());
        }
        let mut put_figures = |reset: Option<u64>| {
            put(limit(self.limit));
            put(number(self.remaining));
            reset.into_iter().for_each(|reset| put(passing_number(reset)));
        };
        if self.fields.draft_06 {
            put_figures(Some(self.reset_06));
        }
        if self.fields.x_ratelimit.is_some() {
            put_figures(self.x_reset);
        }
    }

    #[inline(never)]
    fn add_to(&mut self, headers: &mut HeaderMap) {
        if let Some([state, policy]) = self.lists.take() {
            headers.append(RATELIMIT, state.into_owned());
            headers.append(POLICY, policy.into_owned());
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
        headers.insert(limit_name, limit(self.limit));
        if let Some(reset) = reset {
            headers.insert(reset_name, passing_number(reset));
        }
    }
}

/// A map of these fields, since copying one costs less than hashing their long names. `None` if it
/// does not keep their order, which the `http` crate does but does not promise.
#[inline]
fn blank(fields: Fields) -> Option<&'static HeaderMap> {
    static BLANKS: [OnceLock<Option<HeaderMap>>; 12] = [const { OnceLock::new() }; 12];
    let x_names = fields.x_ratelimit.map_or(0, |reset| if reset == Reset::Omitted { 1 } else { 2 });
    let index = 4 * x_names + 2 * usize::from(fields.draft_06) + usize::from(fields.draft_10);
    let build = || {
        let marks = ["a", "b", "c", "d", "e", "f", "g", "h"].map(HeaderValue::from_static);
        let names = fields.names().filter(|name| name != RETRY_AFTER);
        let mut blank = HeaderMap::new();
        names.zip(marks.clone()).for_each(|(name, mark)| _ = blank.insert(name, mark));
        let in_order = blank.values_mut().zip(marks).all(|(value, mark)| *value == mark);
        in_order.then_some(blank)
    };
    BLANKS[index].get_or_init(build).as_ref()
}
