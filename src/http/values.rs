//! The text of response fields.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;

use crate::Quota;
use crate::policy::LimitVerdict;

/// A structured field's integer has at most 15 digits (RFC 9651).
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// One allocation, where `HeaderValue::from` makes two.
#[inline(always)]
pub(super) fn number(value: u64) -> HeaderValue {
    let mut buffer = itoa::Buffer::new();
    let digits = Bytes::copy_from_slice(buffer.format(value.min(MAX_INTEGER)).as_bytes());
    #[allow(unsafe_code)]
    // SAFETY: the text must be UTF-8, and digits are. Checking each one shows in the layer's time.
    unsafe {
        HeaderValue::from_maybe_shared_unchecked(digits)
    }
}

/// `RateLimit`: each limit's units left, and the seconds until its next one.
pub(super) fn standings<'a>(limits: impl Iterator<Item = LimitVerdict<'a>>) -> HeaderValue {
    list(limits, |text, LimitVerdict { decision, quota, .. }| {
        push_number(text, b";r=", decision.remaining());
        // A client need not wait for the permit that this very response gives back.
        if !(quota.is_in_flight() && decision.is_allowed()) {
            push_number(text, b";t=", seconds_up(decision.next_unit_after()));
        }
    })
}

/// `RateLimit-Policy`: each limit's quota.
pub(super) fn quotas<'a>(limits: impl Iterator<Item = LimitVerdict<'a>>) -> HeaderValue {
    list(limits, |text, LimitVerdict { quota, .. }| {
        if quota.is_in_flight() {
            push_number(text, b";q=", quota.count());
            return text.extend_from_slice(b";qu=\"concurrent-requests\"");
        }
        let (count, seconds) = in_whole_seconds(*quota);
        push_number(text, b";q=", count);
        push_number(text, b";w=", seconds);
    })
}

/// Rounded up, so that a client that waits this long is never early.
#[inline]
pub(super) fn seconds_up(duration: Duration) -> u64 {
    duration.as_secs().saturating_add(u64::from(duration.subsec_nanos() > 0))
}

/// The same rate over a whole number of seconds, never overstated.
fn in_whole_seconds(quota: Quota) -> (u64, u64) {
    let (count, period) = (quota.count(), quota.period());
    let seconds = seconds_up(period);
    let window = Duration::from_secs(seconds).as_nanos();
    let scaled = u128::from(count).saturating_mul(window) / period.as_nanos();
    (u64::try_from(scaled).unwrap_or(u64::MAX), seconds)
}

/// An RFC 9651 list with a string item for each limit.
fn list<'a>(
    limits: impl Iterator<Item = LimitVerdict<'a>>,
    push_parameters: impl Fn(&mut Vec<u8>, LimitVerdict<'a>),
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
        push_quoted(&mut text, limit.name);
        push_parameters(&mut text, limit);
    }
    let value = HeaderValue::from_bytes(&text).expect("names were checked to be printable ASCII");
    SCRATCH.set(text);
    value
}

#[inline]
fn push_number(text: &mut Vec<u8>, key: &[u8; 3], value: u64) {
    text.extend_from_slice(key);
    text.extend_from_slice(itoa::Buffer::new().format(value.min(MAX_INTEGER)).as_bytes());
}

/// For printable ASCII, which names are, structured fields and JSON quote alike.
#[inline]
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
