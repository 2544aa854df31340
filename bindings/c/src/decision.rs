//! The answers to a check, as C sees them.

#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

use std::time::Duration;

/// Only `RATECELL_ALLOWED` lets a request go ahead. Later versions may add other denials.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Outcome {
    /// The call was wrong, and nothing was spent; see `ratecell_last_error`.
    RATECELL_ERROR = -1,
    RATECELL_ALLOWED = 0,
    /// The key has too little left.
    RATECELL_LIMITED = 1,
    /// The cost is above the burst, so no wait would help.
    RATECELL_COST_TOO_LARGE = 2,
    /// The key is new, and the table has no room for it.
    RATECELL_TABLE_FULL = 3,
    /// The key is serving a lockout, in a file that was made with one.
    RATECELL_LOCKED_OUT = 4,
    /// The table has run for its ten years, and nothing refills any more.
    RATECELL_CLOCK_OUT_OF_RANGE = 5,
}

/// The state of a key's budget. Times are in nanoseconds from the check.
#[repr(C)]
pub struct Decision {
    /// The most that can be spent at once.
    pub limit: u64,
    /// The whole units left after this decision.
    pub remaining: u64,
    /// When the same request would first pass: 0 if it was allowed, and `UINT64_MAX` if never.
    pub retry_after_ns: u64,
    /// When the key has its whole budget again.
    pub reset_after_ns: u64,
    /// How long a leaky bucket asks to hold an admitted request.
    pub delay_ns: u64,
}

/// Returns the outcome, and works the figures out only if `details` is not null.
#[inline(always)]
pub(crate) unsafe fn report(decision: ratecell::Decision, details: *mut Decision) -> Outcome {
    if !details.is_null() {
        // SAFETY: the caller has room for one there.
        unsafe { details.write(figures(&decision)) };
    }
    decision.outcome().into()
}

impl From<ratecell::Outcome> for Outcome {
    #[inline(always)]
    fn from(outcome: ratecell::Outcome) -> Self {
        match outcome {
            ratecell::Outcome::Allowed | ratecell::Outcome::Untracked => Self::RATECELL_ALLOWED,
            ratecell::Outcome::CostTooLarge => Self::RATECELL_COST_TOO_LARGE,
            ratecell::Outcome::TableFull => Self::RATECELL_TABLE_FULL,
            ratecell::Outcome::LockedOut => Self::RATECELL_LOCKED_OUT,
            ratecell::Outcome::ClockOutOfRange => Self::RATECELL_CLOCK_OUT_OF_RANGE,
            _ => Self::RATECELL_LIMITED,
        }
    }
}

#[inline(never)]
fn figures(decision: &ratecell::Decision) -> Decision {
    let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    let without_retry = if decision.is_allowed() { 0 } else { u64::MAX };
    Decision {
        limit: decision.limit(),
        remaining: decision.remaining(),
        retry_after_ns: decision.retry_after().map_or(without_retry, nanos),
        reset_after_ns: nanos(decision.reset_after()),
        delay_ns: nanos(decision.delay()),
    }
}
