//! Advice to the compiler and the CPU.

#![allow(unsafe_code)]

/// Lays the calling branch out of line, without making what it calls any slower.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}

/// Starts loading the cache line of `target`.
#[inline(always)]
pub(crate) fn prefetch<T>(target: &T) {
    let address: *const T = target;
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    // SAFETY: the target has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        core::arch::x86_64::_mm_prefetch(address.cast(), core::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: PRFM is part of ARMv8, and neither faults nor changes memory or flags.
    unsafe {
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
