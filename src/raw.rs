//! All of the crate's `unsafe`: two hints and a read of the CPU's counter.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Starts loading the cache line of `target`.
#[inline(always)]
pub(crate) fn prefetch<T>(target: &T) {
    let address: *const T = target;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither faults nor changes memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: PRFM is part of ARMv8, and neither faults nor changes memory or flags.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks Linux to back the whole huge pages within `memory` with huge pages. It may decline.
pub(crate) fn advise_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = memory.as_mut_ptr().cast::<u8>();
        let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
        let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range lies within `memory`, which is ours alone, and this advice leaves
            // its contents as they are.
            unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
    let _ = memory;
}

/// Whether [`counter`] works on this target.
pub(crate) const HAS_COUNTER: bool = cfg!(all(target_arch = "x86_64", not(miri)));

/// The time-stamp counter. The CPU may read it a little before earlier loads have finished.
#[inline(always)]
pub(crate) fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has RDTSC, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// The time-stamp counter, read after all earlier loads. Linux orders its own reads this way.
#[inline(always)]
pub(crate) fn ordered_counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64, and LFENCE only waits.
    unsafe {
        std::arch::x86_64::_mm_lfence();
    }
    counter()
}
