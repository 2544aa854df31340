//! One budget for all callers.

use std::fmt;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::site::{Reading, Site};
use crate::algorithm::{Rule, State, with_meter};
use crate::clock::Timeline;
use crate::raw::Block;
use crate::sync::{AtomicU64, Backoff};
use crate::table::{self, AtomicCell, Cell, Epoch, Ring};
use crate::{Decision, Error, Limiter, Quota};

/// A limiter without keys: one cell, no table and no hash. Clones share the budget.
///
/// [`Builder::build_global`](crate::Builder::build_global) makes one with other settings.
///
/// ```
/// use ratecell::{GlobalLimiter, Quota};
///
/// let alerts = GlobalLimiter::new(Quota::per_hour(1))?;
/// assert!(alerts.check().is_allowed());
/// assert!(!alerts.check().is_allowed());
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone)]
pub struct GlobalLimiter(Arc<(LoneCell, Timeline, Quota)>);

impl GlobalLimiter {
    /// A GCRA limiter on the system clock.
    ///
    /// # Errors
    /// If the quota has a zero in it, or takes over seven years to refill.
    pub fn new(quota: Quota) -> Result<Self, Error> {
        Limiter::builder(quota, 1).build_global()
    }

    pub(super) fn over(cell: LoneCell, timeline: Timeline, quota: Quota) -> Self {
        Self(Arc::new((cell, timeline, quota)))
    }

    /// Spends one unit, if there is one.
    #[inline]
    pub fn check(&self) -> Decision {
        self.check_n(1)
    }

    /// Spends `cost` units, or none.
    #[inline]
    pub fn check_n(&self, cost: u64) -> Decision {
        let (cell, timeline, _) = &*self.0;
        cell.check(timeline, cost)
    }

    /// What [`check`](Self::check) would answer. Nothing is spent.
    pub fn peek(&self) -> Decision {
        self.peek_n(1)
    }

    /// What [`check_n`](Self::check_n) would answer.
    pub fn peek_n(&self, cost: u64) -> Decision {
        let (cell, timeline, _) = &*self.0;
        cell.peek(timeline, cost)
    }

    /// The quota.
    pub fn quota(&self) -> Quota {
        self.0.2
    }
}

impl fmt::Debug for GlobalLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GlobalLimiter").field("quota", &self.quota()).finish_non_exhaustive()
    }
}

/// A cell that is always live and never changes hands.
pub(super) struct LoneCell {
    cell: CachePadded<AtomicCell>,
    ring: Block<AtomicU64>,
    rule: Rule,
}

impl LoneCell {
    pub(super) fn new(rule: Rule) -> Result<Self, Error> {
        let cell = CachePadded::new(AtomicCell::new(Cell::live(Epoch::PLAN, 0)));
        Ok(Self { cell, ring: table::allocate(rule.ring_words())?, rule })
    }

    #[inline]
    pub(super) fn check(&self, timeline: &Timeline, cost: u64) -> Decision {
        if cost == 0 {
            return self.peek(timeline, cost);
        }
        self.visit(timeline, |site| with_meter!(&self.rule, |meter| site.charge(meter, cost)))
    }

    pub(super) fn peek(&self, timeline: &Timeline, cost: u64) -> Decision {
        self.visit(timeline, |site| with_meter!(&self.rule, |meter| site.peek(meter, cost)))
    }

    #[inline(always)]
    fn visit(
        &self,
        timeline: &Timeline,
        attempt: impl Fn(Site<'_>) -> Option<Decision>,
    ) -> Decision {
        let (mut reading, backoff) = (Reading::Loose, Backoff::new());
        loop {
            let seen = self.cell.load();
            let now = if reading == Reading::Loose { timeline.loose_now() } else { timeline.now() };
            let state = State { word: seen.word(), ring: Ring(&self.ring), now };
            match (
                attempt(Site { cell: &self.cell, seen, epoch: Epoch::PLAN, state, reading }),
                reading,
            ) {
                (Some(decision), _) => return decision,
                (None, Reading::After) => backoff.spin(),
                (None, _) => reading = Reading::After,
            }
        }
    }
}
