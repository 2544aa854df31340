//! The ways in which a claim can hold its limiter. None allocates until a ticket must outlive it.

use alloc::sync::Arc;

use crate::Limiter;

pub(crate) trait Handle {
    fn get(&self) -> &Limiter;
    fn to_arc(&self) -> Arc<Limiter>;
}

impl Handle for Arc<Limiter> {
    #[inline(always)]
    fn get(&self) -> &Limiter {
        self
    }

    fn to_arc(&self) -> Arc<Limiter> {
        Arc::clone(self)
    }
}

impl<H: Handle> Handle for &H {
    #[inline(always)]
    fn get(&self) -> &Limiter {
        H::get(self)
    }

    fn to_arc(&self) -> Arc<Limiter> {
        H::to_arc(self)
    }
}

/// A limiter, as one request sees it: with months that start on that request's billing day.
#[cfg(feature = "policy")]
pub(crate) struct Billed<'a> {
    limiter: &'a Arc<Limiter>,
    on_day: Option<Limiter>,
}

#[cfg(feature = "policy")]
impl<'a> Billed<'a> {
    #[inline(always)]
    pub(crate) fn new(limiter: &'a Arc<Limiter>, day: Option<u8>) -> Self {
        Self { limiter, on_day: limiter.billed_on(day) }
    }
}

#[cfg(feature = "policy")]
impl Handle for Billed<'_> {
    #[inline(always)]
    fn get(&self) -> &Limiter {
        self.on_day.as_ref().unwrap_or(self.limiter)
    }

    fn to_arc(&self) -> Arc<Limiter> {
        self.on_day.clone().map_or_else(|| Arc::clone(self.limiter), Arc::new)
    }
}
