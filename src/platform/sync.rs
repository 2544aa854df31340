//! The only importer of atomics, so that the model checker can put its own in their place.

#![allow(unused_imports, reason = "each set of features needs its own selection")]

pub(crate) use core::sync::atomic::Ordering;
#[cfg(not(ratecell_loom))]
pub(crate) use core::sync::atomic::{AtomicBool, AtomicU64, fence};

#[cfg(ratecell_loom)]
pub(crate) use loom_atomics::{AtomicBool, AtomicU64, fence};

/// A SeqCst fence, where each write that it must order was a read-modify-write. On x86-64 those have
/// the `lock` prefix, across which the CPU moves no load or store, so only the compiler needs telling.
#[cfg(any(feature = "policy", ratecell_loom))]
#[inline(always)]
pub(crate) fn fence_after_swap() {
    if cfg!(all(target_arch = "x86_64", not(any(ratecell_loom, miri)))) {
        core::sync::atomic::compiler_fence(Ordering::SeqCst);
    } else {
        fence(Ordering::SeqCst);
    }
}

/// A number above zero that no other call in this process gets. A later call gets a greater one.
pub(crate) fn serial_number() -> u64 {
    // It orders nothing, so no model needs to see it.
    static NEXT: core::sync::atomic::AtomicU64 = core::sync::atomic::AtomicU64::new(1);
    // Relaxed: writes to one word have one order, which agrees with any that the callers have.
    NEXT.fetch_add(1, Ordering::Relaxed)
}
