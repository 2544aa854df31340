//! A clock that is a function of the caller's.

use alloc::boxed::Box;
use core::fmt;
use core::panic::AssertUnwindSafe;
use core::time::Duration;

use super::{ClockSource, clamp};
use crate::platform::sync::serial_number;

pub(super) struct Custom {
    pub(super) source: ClockSource,
    pub(super) id: u64,
    /// A limiter reads its clock between writes, so a panic in here leaves nothing half done.
    unix_time: AssertUnwindSafe<Box<dyn Fn() -> Duration + Send + Sync>>,
}

impl Custom {
    pub(super) fn new(
        source: ClockSource,
        unix_time: impl Fn() -> Duration + Send + Sync + 'static,
    ) -> Self {
        Self { source, id: serial_number(), unix_time: AssertUnwindSafe(Box::new(unix_time)) }
    }

    /// Nanoseconds since the Unix epoch.
    pub(super) fn read(&self) -> u64 {
        clamp((self.unix_time.0)())
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
