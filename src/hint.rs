//! Advice to the compiler.

/// Lays the calling branch out of line, without making what it calls any slower.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}
