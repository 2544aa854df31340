//! All of the crate's `unsafe`: the table's memory, a prefetch and the CPU's counter.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::Deref;
use std::ptr::NonNull;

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

const HUGE_PAGE: usize = 2 << 20;

/// A boxed slice that starts on a huge page, if it is large enough to fill one.
pub(crate) struct Block<T>(NonNull<[T]>);

// SAFETY: a block owns its elements, as a `Box` does.
unsafe impl<T: Send> Send for Block<T> {}
// SAFETY: it hands out only shared references to them.
unsafe impl<T: Sync> Sync for Block<T> {}

impl<T: std::panic::RefUnwindSafe> std::panic::UnwindSafe for Block<T> {}

impl<T> Block<T> {
    fn layout(length: usize) -> Option<Layout> {
        let layout = Layout::array::<T>(length).ok()?;
        if layout.size() < HUGE_PAGE { Some(layout) } else { layout.align_to(HUGE_PAGE).ok() }
    }

    /// Writes every element, so that no check meets a page fault. `None` if memory is short.
    pub(crate) fn new(length: usize) -> Option<Self>
    where
        T: Default,
    {
        let (layout, mut start) = (Self::layout(length)?, NonNull::<T>::dangling());
        if layout.size() > 0 {
            // SAFETY: the size is not zero.
            start = NonNull::new(unsafe { alloc::alloc(layout) })?.cast();
        }
        #[cfg(all(target_os = "linux", not(miri)))]
        if layout.align() == HUGE_PAGE {
            // SAFETY: the range is our allocation, and this advice leaves its contents alone.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        for index in 0..length {
            // SAFETY: the allocation has room for `length` elements.
            unsafe { start.add(index).write(T::default()) };
        }
        Some(Self(NonNull::slice_from_raw_parts(start, length)))
    }
}

impl<T> Deref for Block<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` wrote every element, and they live until `drop`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Block<T> {
    fn drop(&mut self) {
        // SAFETY: `new` wrote every element, and none is used again.
        unsafe { self.0.drop_in_place() };
        if let Some(layout) = Self::layout(self.0.len()).filter(|layout| layout.size() > 0) {
            // SAFETY: `new` allocated it with this layout.
            unsafe { alloc::dealloc(self.0.as_ptr().cast(), layout) };
        }
    }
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
