//! Stands in for `counter.rs` where the CPU's counter cannot be read, or no OS vouches for it.

pub(super) use read as ordered_read;

pub(super) const IS_READABLE: bool = false;

pub(super) fn read() -> u64 {
    0
}

pub(super) fn stated_hertz() -> Option<u64> {
    None
}

pub(super) fn is_trusted() -> bool {
    false
}
