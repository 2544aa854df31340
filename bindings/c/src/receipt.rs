//! Charges that can be corrected later, and permits.

use std::ffi::{c_int, c_void};
use std::ptr;

use ratecell::{Key, Settlement};

use crate::arguments::{key_at, limiter_at};
use crate::decision::{Decision, Outcome, report};
use crate::failure::{Failed, fail, guard};
use crate::limiter::Limiter;

/// Proof of a charge, good for one settlement or refund. From a quota such as "4 in flight" it is a
/// permit, which counts until it is settled, refunded or freed.
///
/// The caller owns it, and ends it with `ratecell_receipt_free`, whether it was settled or not. It
/// may outlive its limiter, and keeps the table's memory until it is settled, refunded or freed. Any
/// thread may use it, but only one at a time. In the child of a `fork`, the copy of a receipt from a
/// file gives nothing back.
pub struct Receipt(Option<ratecell::Receipt>);

// The header promises that a receipt can move between threads.
const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<Receipt>();
};

/// As `ratecell_check`, with a receipt. This is also the call that takes `cost` permits.
///
/// `*receipt` gets a new receipt if the outcome is `RATECELL_ALLOWED`, and null otherwise. A cost of
/// 0 is an estimate like any other, so it is denied while the key is overdrawn.
///
/// It is an error if the limiter cannot refund: a rate or a calendar from `ratecell_new`, a
/// "sliding-window-log", or a cap of `ratecell take` that `ratecell_map` joined in place of a bucket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_charge(
    limiter: *const Limiter,
    key: *const c_void,
    key_length: usize,
    cost: u64,
    receipt: *mut *mut Receipt,
    details: *mut Decision,
) -> Outcome {
    // SAFETY: the header asks this of the pointers.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        let receipt = cleared(receipt)?;
        charge(limiter_at(limiter)?, key_at(key, key_length)?, cost, receipt, details)
    })
}

/// As `ratecell_charge`, with an integer key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_charge_u64(
    limiter: *const Limiter,
    key: u64,
    cost: u64,
    receipt: *mut *mut Receipt,
    details: *mut Decision,
) -> Outcome {
    // SAFETY: the header asks this of the pointers.
    guard(Outcome::RATECELL_ERROR, || unsafe {
        let receipt = cleared(receipt)?;
        charge(limiter_at(limiter)?, key, cost, receipt, details)
    })
}

/// Sets the caller's variable to null, so that it can be freed however the call ends.
unsafe fn cleared<'a>(place: *mut *mut Receipt) -> Result<&'a mut *mut Receipt, Failed> {
    if place.is_null() {
        return Err(fail("the place for the receipt is null"));
    }
    // SAFETY: the caller has room for a pointer there, which the write initialises.
    unsafe {
        place.write(ptr::null_mut());
        Ok(&mut *place)
    }
}

unsafe fn charge(
    limiter: &Limiter,
    key: impl Key,
    cost: u64,
    place: &mut *mut Receipt,
    details: *mut Decision,
) -> Result<Outcome, Failed> {
    let decision = match limiter.for_charges()?.charge(key, cost) {
        Ok(receipt) => {
            let admission = receipt.decision();
            *place = Box::into_raw(Box::new(Receipt(Some(receipt))));
            admission
        }
        Err(denial) => denial,
    };
    // SAFETY: the caller's.
    Ok(unsafe { report(decision, details) })
}

unsafe fn receipt_at<'a>(
    receipt: *mut Receipt,
) -> Result<&'a mut Option<ratecell::Receipt>, Failed> {
    // SAFETY: it is null, or was made by `charge`, is not freed yet, and has no other user.
    let receipt = unsafe { receipt.as_mut() };
    receipt.map(|receipt| &mut receipt.0).ok_or_else(|| fail("the receipt is null"))
}

fn used_up() -> Failed {
    fail("the receipt has been settled or refunded already")
}

/// Corrects the charge to `true_cost`. A lower cost gives the difference back, as `ratecell_refund`
/// does. A higher one is charged even past an empty budget. A permit goes back whole at any cost.
///
/// Unless it is null, `moved` gets the units that went back, or the further units that were charged.
/// Returns 0, or -1 on an error, such as a second settlement. The receipt must still be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_settle(
    receipt: *mut Receipt,
    true_cost: u64,
    moved: *mut u64,
) -> c_int {
    guard(-1, || {
        // SAFETY: the header asks this of the pointer.
        let receipt = unsafe { receipt_at(receipt) }?.take().ok_or_else(used_up)?;
        let units = match receipt.settle(true_cost) {
            Settlement::Refunded(units) | Settlement::Charged(units) => units,
            _ => 0,
        };
        if !moved.is_null() {
            // SAFETY: the caller has room for one there.
            unsafe { moved.write(units) };
        }
        Ok(0)
    })
}

/// Gives the charge back: `ratecell_settle` to a cost of 0. Nothing comes back that time has paid off
/// already, nor from an earlier window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_refund(receipt: *mut Receipt, refunded: *mut u64) -> c_int {
    // SAFETY: the header asks this of the pointers.
    unsafe { ratecell_settle(receipt, 0, refunded) }
}

/// Keeps a permit of a quota such as "4 in flight lease 30s" for at least another lease. A permit that
/// has lapsed is taken anew; if there is no room, the outcome is `RATECELL_LIMITED`, and the call can
/// be tried again. Other receipts need no renewal, and get `RATECELL_ALLOWED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_renew(receipt: *mut Receipt) -> Outcome {
    guard(Outcome::RATECELL_ERROR, || {
        // SAFETY: the header asks this of the pointer.
        let is_held = unsafe { receipt_at(receipt) }?.as_mut().ok_or_else(used_up)?.renew();
        Ok(if is_held { Outcome::RATECELL_ALLOWED } else { Outcome::RATECELL_LIMITED })
    })
}

/// Frees a receipt. If it was not settled, a charge stands and a permit goes back. Null does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_receipt_free(receipt: *mut Receipt) {
    guard((), || {
        if !receipt.is_null() {
            // SAFETY: it came from `charge`, and the caller gives it up.
            drop(unsafe { Box::from_raw(receipt) });
        }
        Ok(())
    })
}
