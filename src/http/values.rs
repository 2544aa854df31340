//! The text of response fields.
//!
//! A value that borrows static text needs no allocation and, unlike a clone of a stored value,
//! writes to no reference count that the cores would fight over. So values that recur are kept for
//! good, in a fixed number of slots. The first to reach a slot has it, and others are built anew.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

use http::HeaderValue;

use crate::Quota;
use crate::policy::LimitVerdict;

/// A structured field's integer has at most 15 digits (RFC 9651).
const MAX_INTEGER: u64 = 999_999_999_999_999;
/// A prime, since limits tend to be round.
const LIMIT_SLOTS: usize = 251;
/// Each number below this has a slot of its own.
const SMALL: u64 = 1_024;

/// Values that are kept for good, each with the key that it stands for.
struct Kept<K, const SLOTS: usize>([OnceLock<(K, HeaderValue)>; SLOTS]);

impl<K, const SLOTS: usize> Kept<K, SLOTS> {
    const fn new() -> Self {
        Self([const { OnceLock::new() }; SLOTS])
    }

    /// Borrowed if the slot for `hash` has the wanted key, or is free for it.
    #[inline(always)]
    fn get(
        &'static self,
        hash: u64,
        is_wanted: impl FnOnce(&K) -> bool,
        key: impl FnOnce() -> K,
        build: impl Fn() -> HeaderValue,
    ) -> Cow<'static, HeaderValue> {
        let for_good = || {
            let text = build().to_str().expect("values are ASCII").to_owned();
            (key(), HeaderValue::from_static(text.leak()))
        };
        match self.0[(hash % SLOTS as u64) as usize].get_or_init(for_good) {
            (key, value) if is_wanted(key) => Cow::Borrowed(value),
            _ => Cow::Owned(build()),
        }
    }
}

/// One allocation, where `HeaderValue::from` makes two.
#[inline(never)]
fn spelled(value: u64) -> HeaderValue {
    let mut buffer = itoa::Buffer::new();
    HeaderValue::from_str(buffer.format(value.min(MAX_INTEGER))).expect("digits are ASCII")
}

/// A remainder or a wait.
#[inline(always)]
pub(super) fn number(value: u64) -> HeaderValue {
    static KEPT: Kept<u64, { 3 * SMALL as usize }> = Kept::new();
    let slot = value.min(SMALL + value % (2 * SMALL));
    KEPT.get(slot, |&kept| kept == value, || value, || spelled(value)).into_owned()
}

/// Apart from other numbers, which would crowd it out.
#[inline(always)]
pub(super) fn limit(value: u64) -> HeaderValue {
    static KEPT: Kept<u64, LIMIT_SLOTS> = Kept::new();
    KEPT.get(value, |&kept| kept == value, || value, || spelled(value)).into_owned()
}

/// For a time in seconds. Most budgets are whole again within the same few, but those move on, so
/// each thread remembers its latest.
#[inline(always)]
pub(super) fn passing_number(value: u64) -> HeaderValue {
    const LATEST: usize = 64;
    thread_local! {
        static RECENT: RefCell<[Option<(u64, HeaderValue)>; LATEST]> =
            const { RefCell::new([const { None }; LATEST]) };
    }
    if value < SMALL {
        return number(value);
    }
    let remembered = RECENT.try_with(|recent| {
        match &mut recent.borrow_mut()[(value % LATEST as u64) as usize] {
            Some((known, text)) if *known == value => text.clone(),
            slot => slot.insert((value, spelled(value))).1.clone(),
        }
    });
    remembered.unwrap_or_else(|_| spelled(value))
}

/// `RateLimit` and `RateLimit-Policy`.
#[inline(always)]
pub(super) fn lists<'a>(
    limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
) -> [Cow<'static, HeaderValue>; 2] {
    /// By the address of the kept `RateLimit-Policy`. The balances of several limits seldom recur.
    static OF_LONE_LIMITS: Kept<(usize, (u64, Option<u64>)), 2_048> = Kept::new();
    let (policy, mut rest) = (policy_list(limits.clone()), limits.clone());
    let state = match (&policy, rest.next(), rest.next()) {
        (&Cow::Borrowed(policy), Some(limit), None) => {
            let key @ (address, (left, wait)) = (ptr::from_ref(policy).addr(), standing(limit));
            let hash = (address as u64).wrapping_add(left).wrapping_add(wait.unwrap_or(0) * 101);
            let build = || list(limits.clone(), |text, _| push_standing(text, (left, wait)));
            OF_LONE_LIMITS.get(hash, |&kept| kept == key, || key, build)
        }
        _ => Cow::Owned(list(limits, |text, limit| push_standing(text, standing(limit)))),
    };
    [state, policy]
}

#[inline(always)]
fn policy_list<'a>(
    limits: impl Iterator<Item = LimitVerdict<'a>> + Clone,
) -> Cow<'static, HeaderValue> {
    static KEPT: Kept<Vec<(String, Quota)>, LIMIT_SLOTS> = Kept::new();
    let mut hash = 0_u64;
    for LimitVerdict { name, quota, .. } in limits.clone() {
        let end = name.as_bytes().last().copied().unwrap_or_default();
        for part in [name.len() as u64, end.into(), quota.count(), quota.period().as_secs()] {
            hash = hash.wrapping_mul(31).wrapping_add(part);
        }
    }
    let parameters = |text: &mut Vec<u8>, LimitVerdict { quota, .. }: LimitVerdict<'_>| {
        if quota.is_in_flight() {
            push_number(text, b";q=", quota.count());
            return text.extend_from_slice(b";qu=\"concurrent-requests\"");
        }
        let (count, seconds) = in_whole_seconds(*quota);
        push_number(text, b";q=", count);
        push_number(text, b";w=", seconds);
    };
    KEPT.get(
        hash,
        |kept| {
            let mut limits = limits.clone();
            kept.iter().all(|(name, quota)| {
                limits.next().is_some_and(|it| it.quota == quota && it.name == name)
            }) && limits.next().is_none()
        },
        || limits.clone().map(|it| (it.name.into(), *it.quota)).collect(),
        || list(limits.clone(), parameters),
    )
}

/// The units left, and the seconds until the next one.
#[inline(always)]
fn standing(LimitVerdict { decision, quota, .. }: LimitVerdict<'_>) -> (u64, Option<u64>) {
    // A client need not wait for the permit that this very response gives back.
    let has_wait = !(quota.is_in_flight() && decision.is_allowed());
    (decision.remaining(), has_wait.then(|| seconds_up(decision.next_unit_after())))
}

#[inline]
fn push_standing(text: &mut Vec<u8>, (left, wait): (u64, Option<u64>)) {
    push_number(text, b";r=", left);
    wait.into_iter().for_each(|seconds| push_number(text, b";t=", seconds));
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
#[inline(never)]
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
