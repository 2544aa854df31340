//! Words on the heap, aligned for the cache and for huge pages.

#![allow(unsafe_code)]

use alloc::alloc::{Layout, alloc, dealloc};
use core::ops::Deref;
use core::ptr::NonNull;

use super::HUGE_PAGE;
use crate::platform::sync::AtomicU64;

const CACHE_LINE_PAIR: usize = 128;

pub(super) struct Heap {
    words: NonNull<[AtomicU64]>,
    layout: Layout,
}

// SAFETY: it owns its words, as a `Box` does.
unsafe impl Send for Heap {}
// SAFETY: it hands out only shared references, to atomics.
unsafe impl Sync for Heap {}

impl Heap {
    /// Writes every word, so that no check meets a page fault. `None` if memory is short.
    pub(super) fn zeroed(length: usize) -> Option<Self> {
        let layout = Layout::array::<AtomicU64>(length.max(1)).ok()?;
        let alignment = if layout.size() < HUGE_PAGE { CACHE_LINE_PAIR } else { HUGE_PAGE };
        let layout = layout.align_to(alignment).ok()?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) })?.cast::<AtomicU64>();
        #[cfg(all(target_os = "linux", not(miri)))]
        if alignment == HUGE_PAGE {
            // SAFETY: the range is our allocation, and this advice leaves its contents alone.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        for index in 0..length {
            // SAFETY: the allocation has room for `length` words.
            unsafe { start.add(index).write(AtomicU64::default()) };
        }
        Some(Self { words: NonNull::slice_from_raw_parts(start, length), layout })
    }
}

impl Deref for Heap {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: `zeroed` wrote every word, and they live until `drop`.
        unsafe { self.words.as_ref() }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: `zeroed` wrote every word and allocated them with this layout. None is used again.
        unsafe {
            self.words.drop_in_place();
            dealloc(self.words.as_ptr().cast(), self.layout);
        }
    }
}
