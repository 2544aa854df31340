//! Stands in for `alarms.rs` without `std`, where nobody sleeps on a manual clock.

use alloc::vec::Vec;
use core::task::Waker;
use core::time::Duration;

use super::ManualClock;

#[derive(Debug, Default)]
pub(super) struct Alarms;

impl ManualClock {
    pub(super) fn run_errands(&self, _: &mut Duration) -> Vec<Waker> {
        Vec::new()
    }

    pub(super) fn wake_sleepers(&self, _: Vec<Waker>) {}
}
