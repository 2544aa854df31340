//! What a slot remembers for the sake of refunds. `request/refund.rs` has the protocol.
//!
//! Accesses are Relaxed unless a comment says otherwise. A write comes before its thread's CAS of the
//! slot's cell and a read after its load of that cell, so the cell orders them.

use crate::platform::sync::AtomicU64;
use crate::platform::sync::Ordering::{Relaxed, Release};
use crate::platform::words::words;

/// The total counts sixteenths of a unit, so that it can move without costing anybody one.
const PARTS: u64 = 16;
/// A rise of the total that no receipt survives. During one receipt's life, there is room for
/// 262,000 such rises, or for refunds of 4 trillion units.
const VOID: u64 = 1 << 46;

words! {
    pub(crate) struct Notes {
        /// All that was given back so far. It wraps.
        refunded: AtomicU64,
        /// The latest turn that a reservation holds, or what `engine/arrears.rs` keeps in its place.
        pub(in crate::engine) turn_or_arrears: AtomicU64,
    }
}

impl Notes {
    #[inline]
    pub(crate) fn refunded(&self) -> u64 {
        self.refunded.load(Relaxed)
    }

    /// The whole units refunded between two totals. `None` if that has voided receipts.
    pub(crate) fn units_between(then: u64, now: u64) -> Option<u64> {
        Some(now.wrapping_sub(then)).filter(|&rise| rise < VOID).map(|rise| rise / PARTS)
    }

    /// Returns by how much the total rose, which it does even for no units.
    pub(crate) fn add_refund(&self, units: u64) -> u64 {
        let rise = units.saturating_mul(PARTS).clamp(1, VOID);
        self.refunded.fetch_add(rise, Relaxed);
        rise
    }

    /// Raises the total past every open receipt.
    pub(super) fn add_void(&self) {
        self.add_refund(u64::MAX);
    }

    /// Forgets the key's turns and its arrears.
    pub(super) fn forget_turns(&self) {
        self.remove_turn((0, self.turn_or_arrears.load(Relaxed)));
    }

    /// Undoes `Engine::add_turn`, unless another turn was added since.
    pub(crate) fn remove_turn(&self, (before, after): (u64, u64)) {
        // Release: with `arrears_in`, so that whoever finds arrears gone sees that their key has gone too.
        let _ = self.turn_or_arrears.compare_exchange(after, before, Release, Relaxed);
    }
}
