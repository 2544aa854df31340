//! Dating the charge of a request that brings its own, *early* time: a packet's, or an old reading.
//!
//! 1. If the request fits at that time, it is charged as of then. So a client that kept to its quota
//!    is admitted, however long its requests were queued.
//! 2. Otherwise it is charged as of the first moment at which it fits, if that has passed and is within
//!    [`MOST_DISORDER`]. This serves a request that others have overtaken. Dating it at the present
//!    would put its key's word ahead of all the requests still queued, and lose them their refill.
//! 3. Otherwise the present decides, as in a plain check. Only this step denies.
//!
//! Each step charges a word by the algorithm's own rule, at a time that has passed. A thread that had
//! read the clock then, and stalled, would do the same, so the protocol needs nothing new.

use super::algorithm::{Meter, Rule, State, with_meter};
use super::{Engine, Host};
use crate::time::{MOST_DISORDER, Ticks};

/// Gives a request's own time, if it has one. It is a closure so that a function which takes it is
/// compiled twice, and the copy for plain checks has no code for such a time.
pub(super) trait Early: Copy + Fn() -> Option<Ticks> {}
impl<F: Copy + Fn() -> Option<Ticks>> Early for F {}

impl<H: Host> Engine<'_, H> {
    /// `early`, or else the first time by which every key without a slot had paid its debt: this key
    /// may be one of them. Call it once the key's slot is settled.
    #[inline]
    pub(super) fn date_for_new_key(self, early: Ticks) -> Ticks {
        let region = self.0.region();
        early.max(region.table.horizon()).max(region.header.overflow.paid_at())
    }

    /// Steps 1 and 2, from `state.now` on. `None` leaves the request to step 3.
    #[inline(never)]
    pub(super) fn date_that_fits(
        self,
        early: Ticks,
        (state, rule): (State<'_>, &Rule),
        cost: u64,
    ) -> Option<Ticks> {
        let wait = with_meter!(rule, |meter| {
            // Only a reading from after the cell may date a log's unwritten units.
            if !meter.can_hold(cost) || meter.is_unfinished(state.word) {
                return None;
            }
            if meter.charge(state, cost).is_some() {
                return Some(state.now);
            }
            meter.balance(state, cost).retry_after(cost)
        });
        let date = state.now.saturating_add(wait);
        (wait > 0 && date <= early + MOST_DISORDER && date <= self.0.loose_now()).then_some(date)
    }
}
