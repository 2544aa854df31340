//! Views a run of atomic words as the structures that it holds.

#![allow(unsafe_code)]

use core::ops::Deref;

use crate::platform::sync::AtomicU64;

/// # Safety
/// The type is `AtomicU64`s and nothing else, so any run of them is a valid value.
pub(crate) unsafe trait Words {}

// SAFETY: it is one.
unsafe impl Words for AtomicU64 {}
// SAFETY: an array has no padding.
unsafe impl<T: Words, const N: usize> Words for [T; N] {}

/// Declares a `repr(C)` structure of [`Words`], which is then one itself.
macro_rules! words {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)+
    }) => {
        $(#[$meta])*
        #[repr(C)]
        $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type,)+ }

        #[allow(unsafe_code)]
        // SAFETY: so is every field, by the bounds. They have one alignment, so there is no padding.
        unsafe impl $crate::platform::words::Words for $name where $($type: $crate::platform::words::Words,)+ {}
    };
}
pub(crate) use words;

/// 128 bytes, because CPUs fetch cache lines in pairs. Models need no padding.
pub(crate) const WORDS_APART: usize = if cfg!(ratecell_loom) { 1 } else { 16 };

/// A word that shares no cache line with its neighbours.
#[repr(C)]
pub(crate) struct Isolated<T>([AtomicU64; WORDS_APART - 1], T, [AtomicU64; WORDS_APART - 1]);

// SAFETY: as in `words!`.
unsafe impl<T: Words> Words for Isolated<T> {}

impl<T> Deref for Isolated<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.1
    }
}

/// Cuts arrays from the front of a run of words. Each starts on a cache line, if the run does.
pub(crate) struct Carver<'a>(&'a [AtomicU64]);

impl<'a> Carver<'a> {
    pub(crate) fn new(words: &'a [AtomicU64]) -> Self {
        Self(words)
    }

    /// The words that [`take`](Self::take) uses up. Saturates.
    pub(crate) fn room_for<T: Words>(count: usize) -> u64 {
        let each = (size_of::<T>() / size_of::<AtomicU64>()) as u64;
        let words = each.saturating_mul(count as u64);
        words.checked_next_multiple_of(WORDS_APART as u64).unwrap_or(u64::MAX)
    }

    pub(crate) fn take<T: Words>(&mut self, count: usize) -> &'a [T] {
        let taken;
        (taken, self.0) =
            self.0.split_at(Self::room_for::<T>(count).try_into().unwrap_or(usize::MAX));
        // SAFETY: `taken` has room for `count` values, and by `Words` its words are such values.
        unsafe { core::slice::from_raw_parts(taken.as_ptr().cast(), count) }
    }
}
