//! Stands in for `fork.rs` where processes do not fork.

pub(crate) fn count() -> u64 {
    0
}

pub(crate) fn hold_off<T>(act: impl FnOnce() -> T) -> T {
    act()
}
