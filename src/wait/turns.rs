//! The turns that a line has booked for those at its front.
//!
//! They belong to the line and to no sleeper, so one who gives up leaves its turn to the next.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::Quota;
use crate::request::{Claim, Ticket};
use crate::time::{self, TICKS_PER_NANO, Ticks};

pub(super) struct Turn {
    /// Dropping it cancels the turn.
    pub(super) ticket: Ticket,
    pub(super) at: Ticks,
    pub(super) cost: u64,
    /// The number of the only sleeper that it suits, if it was booked along with other limits.
    pub(super) joint: Option<u64>,
}

#[derive(Default)]
pub(super) struct Turns {
    list: VecDeque<Turn>,
    units: u128,
    /// The quota, and when the bucket would be full, as the last turn left them.
    left: Option<(Quota, RangeInclusive<Ticks>)>,
}

impl Turns {
    pub(super) fn first(&self) -> Option<&Turn> {
        self.list.front()
    }

    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    pub(super) fn units(&self) -> u128 {
        self.units
    }

    /// Call [`note`](Self::note) after the last of a run.
    pub(super) fn push(&mut self, turn: Turn) {
        self.units += u128::from(turn.cost);
        self.list.push_back(turn);
    }

    pub(super) fn note(&mut self, budget: &Claim) {
        self.left = Some((budget.limiter.quota(), full_at(budget)));
    }

    pub(super) fn pop(&mut self) -> Option<Turn> {
        self.list.pop_front().inspect(|turn| self.units -= u128::from(turn.cost))
    }

    /// Latest first, since only the last charge of a key can be taken back.
    pub(super) fn give_back(&mut self) {
        while self.list.pop_back().is_some() {}
        self.units = 0;
    }

    /// Whether the bucket is as they left it, so that giving them back would lose nothing.
    pub(super) fn are_last(&self, budget: &Claim) -> bool {
        let now = full_at(budget);
        let overlaps =
            |then: &RangeInclusive<_>| then.start() <= now.end() && now.start() <= then.end();
        self.left.as_ref().is_some_and(|(_, then)| overlaps(then))
    }

    pub(super) fn have_quota_of(&self, budget: &Claim) -> bool {
        self.left.as_ref().is_some_and(|(quota, _)| *quota == budget.limiter.quota())
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// A range, since the peek reads the clock for itself and rounds to a nanosecond.
fn full_at(budget: &Claim) -> RangeInclusive<Ticks> {
    let before = budget.now();
    let left = time::ticks(budget.costing(0).peek().reset_after());
    (before + left).saturating_sub(TICKS_PER_NANO)..=budget.now() + left
}
