//! Stands in for `os.rs` without `std`. Set-up refuses the system's clock, so no limiter reads these.

use core::time::Duration;

use super::system::OsClock;

pub(super) const HAS_CLOCKS: bool = false;

pub(super) const NO_CLOCK: &str = "there is no system clock without ratecell's feature `std`; \
    bring one with `.clock(Clock::from_fn(..))` on the builder";

pub(super) fn wall() -> Duration {
    Duration::ZERO
}

pub(super) fn sleep(_: Duration) {}

#[derive(Clone, Copy)]
pub(super) struct Os;

impl Os {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn nanos(&self, _: OsClock) -> u64 {
        0
    }
}
