//! A charge to a known key that has been worked out, but not stored.

use super::claim::Noted;
use super::{Charge, Judged};
use crate::engine::Snapshot;
use crate::engine::algorithm::{Meter, Rule, State, with_meter};
use crate::engine::table::{Cell, Found};
use crate::time::Ticks;
use crate::{Decision, Limiter, Outcome};

/// Only for a rule of one word, which is the limiter's cached one.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) found: Found<'a>,
    pub(super) noted: Noted,
    pub(super) now: Ticks,
    /// The cell with the charge in it.
    pub(super) next: Cell,
}

impl<'a> Step<'a> {
    /// A step that changes nothing, until its time and its next cell are filled in.
    #[inline(always)]
    pub(super) fn at(found: Found<'a>, noted: Noted) -> Self {
        Self { found, noted, now: 0, next: found.seen }
    }

    #[inline(always)]
    pub(super) fn snapshot(&self, limiter: &Limiter) -> Snapshot<'a> {
        Snapshot::without_ring(self.found, limiter.cached.epoch, self.now)
    }

    /// Returns false if another thread has changed the cell.
    #[inline(always)]
    pub(super) fn swap(&self) -> bool {
        self.found.cell.replace(self.found.seen, self.next)
    }

    /// The decision once the step is stored.
    #[inline(always)]
    pub(super) fn admission(&self, limiter: &Limiter, meter: &impl Meter, cost: u64) -> Decision {
        let before = self.snapshot(limiter).state;
        let balance = meter.balance(State { word: self.next.word(), ..before }, 0);
        Decision::new(Outcome::Allowed, cost, balance).with_delay(meter.delay(before))
    }

    /// Notes what the claim got, once the step is stored.
    #[inline(always)]
    pub(super) fn record(&self, limiter: &Limiter, cost: u64, judged: &mut Option<Judged>) {
        let noted = (self.noted, limiter.cached.changes());
        let charge = Some(Charge::of(limiter, &self.snapshot(limiter), self.next.word(), noted));
        // Each arm writes in place, since a decision is slow to copy.
        with_meter!(&limiter.cached.rule, |meter| {
            *judged = Some(Judged { decision: self.admission(limiter, meter, cost), charge });
        });
    }
}
