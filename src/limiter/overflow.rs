//! The answer for a new key that gets no slot.

use super::Limiter;
use super::global::LoneCell;
use super::visit::Unplaced;
use crate::algorithm::Shape;
use crate::decision::{Balance, Known};
use crate::time;
use crate::{Decision, Error, Outcome, Quota};

/// What a new key meets when the table has no slot for it. Keys that have one are not affected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It is denied with [`Outcome::TableFull`].
    #[default]
    Deny,
    /// It is admitted as [`Outcome::Untracked`], without limit.
    Allow,
    /// All such keys share this quota, counted by GCRA: [`Outcome::Untracked`] while it lasts,
    /// and then [`Outcome::TableFull`].
    Shared(Quota),
}

pub(super) enum Overflow {
    Deny,
    Allow,
    Shared(Box<LoneCell>),
}

impl Overflow {
    pub(super) fn new(when_full: WhenFull) -> Result<Self, Error> {
        Ok(match when_full {
            WhenFull::Deny => Self::Deny,
            WhenFull::Allow => Self::Allow,
            WhenFull::Shared(quota) => {
                Self::Shared(Box::new(LoneCell::new(Shape::default().rule(quota)?)?))
            }
        })
    }
}

impl Limiter {
    #[cold]
    #[inline(never)]
    pub(super) fn decide_unplaced(&self, why: Unplaced, cost: u64, spends: bool) -> Decision {
        let (limit, timeline) = (self.current_limit(), &self.shared.timeline);
        let wait = match why {
            Unplaced::ClockBehind(wait) => return Decision::barred(Outcome::Limited, limit, wait),
            Unplaced::TableFull(wait) => wait,
        };
        match &self.shared.overflow {
            Overflow::Deny => Decision::barred(Outcome::TableFull, limit, wait),
            Overflow::Allow => {
                let whole = Known {
                    limit,
                    remaining: limit,
                    retry_after: 0,
                    next_unit_after: 0,
                    reset_after: 0,
                };
                Decision::new(Outcome::Untracked, cost, Balance::Known(whole))
            }
            Overflow::Shared(cell) => {
                let decision =
                    if spends { cell.check(timeline, cost) } else { cell.peek(timeline, cost) };
                if decision.is_allowed() {
                    return decision.with_outcome(Outcome::Untracked);
                }
                let wait =
                    decision.retry_after().map_or(wait, |shared| wait.min(time::ticks(shared)));
                Decision::barred(Outcome::TableFull, limit, wait)
            }
        }
    }
}
