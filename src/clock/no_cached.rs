//! Without `std` there is no thread to keep a cached clock, so none can be made.

use alloc::sync::Arc;

use super::{Dial, Timeline};

#[derive(Clone, Debug)]
pub enum CachedClock {}

impl CachedClock {
    pub(super) fn source(&self) -> Option<&Timeline> {
        match *self {}
    }

    pub(super) fn dial(&self) -> &Arc<Dial> {
        match *self {}
    }

    pub(super) fn read(&self) -> u64 {
        match *self {}
    }
}
