//! What shapes a limit's state, and the seam for keeping that state outside the process.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::observe::Observer;
use crate::{Algorithm, Builder, Clock, Error, Limiter, Quota, WhenFull};

/// Everything about a limit that shapes its state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) quota: Quota,
    pub(crate) algorithm: Algorithm,
    pub(crate) capacity: usize,
    pub(crate) when_full: WhenFull,
    pub(crate) refill_every: Option<Duration>,
    pub(crate) sub_buckets: Option<u32>,
}

impl Settings {
    pub(crate) fn builder(&self) -> Builder {
        let mut builder = Limiter::builder(self.quota, self.capacity)
            .algorithm(self.algorithm)
            .when_full(self.when_full)
            .adjustable();
        if let Some(interval) = self.refill_every {
            builder = builder.refill_every(interval);
        }
        if let Some(count) = self.sub_buckets {
            builder = builder.sub_buckets(count);
        }
        builder
    }
}

/// Whatever a [`Store`] keeps for one limit.
pub(crate) type Handle = Arc<dyn Any + Send + Sync>;

/// Keeps limits' state outside the process.
pub(crate) trait Store: Send + Sync + 'static {
    /// Called for each limit at build and at each reload; an error leaves the old policy in force.
    ///
    /// `previous` is this limit's handle in the policy being replaced. State is identified by name
    /// and client: only `custom` limits share names, and no two of them serve one client.
    fn prepare(
        &self,
        name: &str,
        settings: &Settings,
        previous: Option<&Handle>,
    ) -> Result<Handle, Error>;
}

/// What stays the same across reloads.
#[derive(Default)]
pub(super) struct Environment {
    pub(super) clock: Clock,
    pub(super) seed: Option<u64>,
    pub(super) observer: Option<Observer>,
    pub(super) store: Option<Arc<dyn Store>>,
}
