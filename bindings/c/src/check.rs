//! Checks, peeks and batches.

use std::ffi::{c_int, c_void};
use std::ptr;

use ratecell::Key;

use crate::arguments::{array, key_at, limiter_at, null_array};
use crate::decision::{Decision, Outcome, report};
use crate::failure::{Failed, guard};
use crate::limiter::Limiter;

/// One check of a batch.
#[repr(C)]
pub struct Request {
    pub key: *const c_void,
    pub key_length: usize,
    pub cost: u64,
}

/// A Rust caller's constant cost and unread figures fold away when a check is inlined. The commonest
/// call gets a copy in which they do too.
#[inline(always)]
unsafe fn check(
    limiter: &ratecell::Limiter,
    key: impl Key,
    cost: u64,
    details: *mut Decision,
) -> Outcome {
    #[inline(never)]
    unsafe fn any(
        limiter: &ratecell::Limiter,
        key: impl Key,
        cost: u64,
        details: *mut Decision,
    ) -> Outcome {
        // SAFETY: the caller's.
        unsafe { report(limiter.check_n(key, cost), details) }
    }
    if cost == 1 && details.is_null() {
        return limiter.check(key).outcome().into();
    }
    // SAFETY: the caller's.
    unsafe { any(limiter, key, cost, details) }
}

/// Spends `cost` units of the key's budget, or none. It takes no lock and does not allocate.
///
/// The key is any bytes, and is the same key as an equal string in Rust or Python. `details` gets
/// the figures unless the call is an error; pass null to spare that work.
///
/// On a quota such as "4 in flight" it is an error, since only `ratecell_charge` takes a permit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_check(
    limiter: *const Limiter,
    key: *const c_void,
    key_length: usize,
    cost: u64,
    details: *mut Decision,
) -> Outcome {
    if key.is_null() {
        // SAFETY: the header asks this of the pointers.
        return unsafe { check_null_key(limiter, key_length, cost, details) };
    }
    // SAFETY: the header asks this of the pointers.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        Ok(check(limiter_at(limiter)?.for_checks()?, key_at(key, key_length)?, cost, details))
    })
}

/// Out of line, since joining the usual path would cost every other key 4 instructions.
#[cold]
#[inline(never)]
unsafe fn check_null_key(
    limiter: *const Limiter,
    key_length: usize,
    cost: u64,
    details: *mut Decision,
) -> Outcome {
    // SAFETY: the caller's.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        let limiter = limiter_at(limiter)?.for_checks()?;
        Ok(report(limiter.check_n(key_at(ptr::null(), key_length)?, cost), details))
    })
}

/// As `ratecell_check`, with a key that is the same as an equal integer in Rust or Python.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_check_u64(
    limiter: *const Limiter,
    key: u64,
    cost: u64,
    details: *mut Decision,
) -> Outcome {
    // SAFETY: the header asks this of the pointers.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        Ok(check(limiter_at(limiter)?.for_checks()?, key, cost, details))
    })
}

/// What `ratecell_check` would answer, or whether `cost` permits are free. Nothing is spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_peek(
    limiter: *const Limiter,
    key: *const c_void,
    key_length: usize,
    cost: u64,
    details: *mut Decision,
) -> Outcome {
    // SAFETY: the header asks this of the pointers.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        Ok(report(limiter_at(limiter)?.for_peeks().peek_n(key_at(key, key_length)?, cost), details))
    })
}

/// As `ratecell_peek`, with an integer key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_peek_u64(
    limiter: *const Limiter,
    key: u64,
    cost: u64,
    details: *mut Decision,
) -> Outcome {
    // SAFETY: the header asks this of the pointers.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        Ok(report(limiter_at(limiter)?.for_peeks().peek_n(key, cost), details))
    })
}

/// Checks `count` requests in order, which on a large table is faster than one by one.
///
/// `outcomes` gets `count` answers, and so does `details` unless it is null. Returns 0, or -1 on an
/// error, with nothing spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_check_batch(
    limiter: *const Limiter,
    requests: *const Request,
    count: usize,
    outcomes: *mut Outcome,
    details: *mut Decision,
) -> c_int {
    // SAFETY: the header asks this of the pointers.
    guard(-1, || unsafe {
        let requests = array(requests, count, "the array of requests")?;
        // Every key is tested first, so that an error spends nothing.
        requests.iter().try_for_each(|each| key_at(each.key, each.key_length).map(drop))?;
        let key = |each: &Request| key_at(each.key, each.key_length).unwrap_or_default();
        check_all(limiter, requests.iter().map(|each| (key(each), each.cost)), outcomes, details)
    })
}

/// As `ratecell_check_batch`, with `count` integer keys at one cost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_check_batch_u64(
    limiter: *const Limiter,
    keys: *const u64,
    count: usize,
    cost: u64,
    outcomes: *mut Outcome,
    details: *mut Decision,
) -> c_int {
    // SAFETY: the header asks this of the pointers.
    guard(-1, || unsafe {
        let keys = array(keys, count, "the array of keys")?;
        check_all(limiter, keys.iter().map(|&key| (key, cost)), outcomes, details)
    })
}

unsafe fn check_all(
    limiter: *const Limiter,
    requests: impl ExactSizeIterator<Item = (impl Key, u64)>,
    outcomes: *mut Outcome,
    details: *mut Decision,
) -> Result<c_int, Failed> {
    if outcomes.is_null() {
        null_array(requests.len(), "the array of outcomes")?;
    }
    // SAFETY: the caller's.
    let limiter = unsafe { limiter_at(limiter) }?.for_checks()?;
    // SAFETY: each array has room for an answer to every request. Neither need be initialised.
    unsafe {
        limiter.check_batch_n(requests, |index, decision| {
            let details = if details.is_null() { details } else { details.add(index) };
            outcomes.add(index).write(report(decision, details));
        });
    }
    Ok(0)
}
