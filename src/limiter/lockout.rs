//! Refusing a key outright after repeated denials. The counts live in a second table.

use std::time::Duration;

use super::Limiter;
use crate::algorithm::Strikes;
use crate::clock::Timeline;
use crate::decision::Figures;
use crate::table::{Cell, Entry, Epoch, Expiry, Slot, Table};
use crate::time::{self, MAX_SPAN, Ticks};
use crate::{Decision, Error, Outcome};

/// After so many denials in a period, a key is refused for a set time, whatever its budget.
///
/// The period starts at the first of the denials. Requests during a lockout do not lengthen it.
///
/// ```
/// use ratecell::{Limiter, Lockout, Outcome, Quota};
/// use std::time::Duration;
///
/// let lockout = Lockout::new(2, Duration::from_secs(60), Duration::from_secs(900));
/// let logins = Limiter::builder(Quota::per_hour(1), 10_000).lockout(lockout).build()?;
/// assert!(logins.check("ann").is_allowed());
/// assert!(!logins.check("ann").began_lockout());
/// assert!(logins.check("ann").began_lockout());
/// assert_eq!(logins.check("ann").outcome(), Outcome::LockedOut);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lockout {
    denials: u64,
    period: Duration,
    duration: Duration,
}

impl Lockout {
    /// `denials` within `period` lock a key out for `duration`.
    pub const fn new(denials: u64, period: Duration, duration: Duration) -> Self {
        Self { denials, period, duration }
    }

    pub(super) fn strikes(&self) -> Result<Strikes, Error> {
        let (denials, most) = (self.denials, Strikes::MAX_DENIALS);
        if !(1..=most).contains(&denials) {
            return Err(Error::new(format!(
                "the lockout takes {denials} denials; it must take from 1 to {most}"
            )));
        }
        for (name, length) in [("period", self.period), ("duration", self.duration)] {
            if length < Duration::from_millis(1) || time::ticks(length) > MAX_SPAN {
                return Err(Error::new(format!(
                    "the lockout's {name} is {length:?}; it must be from 1 ms to 7 years"
                )));
            }
        }
        Ok(Strikes::new(denials, time::ticks(self.period), time::ticks(self.duration)))
    }
}

pub(super) struct Lockouts {
    pub(super) table: Table,
    pub(super) strikes: Strikes,
}

#[derive(Clone, Copy)]
struct Lapse<'a>(&'a Strikes, &'a Timeline);

impl Expiry for Lapse<'_> {
    fn now(&self) -> Ticks {
        self.1.loose_now()
    }

    fn idle_at(&self, cell: Cell, _: &Table, _: Slot) -> Ticks {
        self.0.idle_at(cell.word())
    }
}

impl Lockouts {
    fn time_left(&self, tag: u64, timeline: &Timeline) -> Option<Ticks> {
        let (_, cell) = self.table.find(tag)?;
        self.strikes.time_left(cell.word(), timeline.now())
    }

    /// Counts a denial. If the key is then locked out, says for how long and whether this began it.
    fn strike(&self, tag: u64, timeline: &Timeline) -> Option<(Ticks, bool)> {
        loop {
            let (Entry::Live(slot, seen) | Entry::New(slot, seen, _)) =
                self.table.entry(tag, Lapse(&self.strikes, timeline))
            else {
                return None;
            };
            let (word, now) = (if seen.is_live() { seen.word() } else { 0 }, timeline.now());
            if let Some(left) = self.strikes.time_left(word, now) {
                return Some((left, false));
            }
            let next = self.strikes.strike(word, now);
            if self.table.cell(slot).replace(seen, Cell::live(Epoch::PLAN, next)) {
                return self.strikes.time_left(next, now).map(|left| (left, true));
            }
        }
    }

    pub(super) fn clear(&self, tag: u64, timeline: &Timeline) {
        while let Some((slot, seen)) = self.table.find(tag) {
            let (idle_at, now) = (self.strikes.idle_at(seen.word()), timeline.now());
            if idle_at <= now {
                return;
            }
            self.table.raise_mark(slot, idle_at);
            if self
                .table
                .cell(slot)
                .replace(seen, Cell::live(Epoch::PLAN, self.strikes.cleared(now)))
            {
                return;
            }
        }
    }
}

/// `decision` as a denial with nothing to spend for `lockout`.
fn lengthened(decision: Decision, outcome: Outcome, lockout: Ticks) -> Decision {
    let (figures, lockout) = (decision.figures(), time::duration(lockout));
    let next_unit_after =
        if figures.remaining > 0 { Duration::ZERO } else { figures.next_unit_after };
    Decision::known(Figures {
        outcome,
        remaining: 0,
        retry_after: figures.retry_after.max(Some(lockout)),
        reset_after: figures.reset_after.max(lockout),
        next_unit_after: next_unit_after.max(lockout),
        delay: Duration::ZERO,
        ..figures
    })
}

impl Limiter {
    pub(super) fn locked_out(&self, tag: u64, cost: u64) -> Option<Decision> {
        let lockouts = self.shared.lockouts.as_ref().filter(|_| cost > 0)?;
        let left = lockouts.time_left(tag, &self.shared.timeline)?;
        Some(match self.look(tag, cost) {
            never if never.outcome() == Outcome::CostTooLarge => never,
            decision => lengthened(decision, Outcome::LockedOut, left),
        })
    }

    /// Only a denial by the quota counts: a full table is no evidence against the key.
    pub(super) fn count_if_denied(&self, tag: u64, decision: Decision) -> Decision {
        let lockouts =
            self.shared.lockouts.as_ref().filter(|_| decision.outcome() == Outcome::Limited);
        match lockouts.and_then(|lockouts| lockouts.strike(tag, &self.shared.timeline)) {
            Some((left, true)) => lengthened(decision, Outcome::Limited, left).beginning_lockout(),
            Some((left, false)) => lengthened(decision, Outcome::LockedOut, left),
            None => decision,
        }
    }
}
