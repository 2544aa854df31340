//! The answer for a new key that gets no slot.
//!
//! A key that *spills* is charged to a bare cell, picked by its tag and shared with whoever else
//! lands there. It must not spend one unit both there and in a slot that another thread is giving
//! it. So each side writes, fences and reads the other's word:
//!
//! - The spilling thread charges the spill cell, and then looks for the key in the table. If it is
//!   there, that charge admits nobody and the check starts over.
//! - The thread with the slot makes it pending, and then reads the spill cell. The key starts with
//!   that debt.

use super::algorithm::{Bucket, Rule, State, with_meter};
use super::table::{AtomicCell, Cell, Epoch, Found, Ring, Slot};
use super::{Engine, Host, Snapshot, Timing};
use crate::decision::{Balance, Known};
use crate::platform::sync::{Ordering, fence};
use crate::time::{self, Ticks};
use crate::{Decision, Outcome};

/// What a new key meets when the table is full.
#[derive(Clone, Copy)]
pub(crate) enum Fallback {
    Deny,
    Allow,
    Shared(Bucket),
    Spill,
}

/// Why a new key was not taken in, and for how long that holds.
#[derive(Clone, Copy)]
pub(super) enum NoSlot {
    Full(Ticks),
    /// The clock has stepped back to when a key that is now forgotten was in debt.
    ClockBehind(Ticks),
}

impl<'a, H: Host> Engine<'a, H> {
    /// The time at which a pending key owes nothing, or why it cannot start. `None` if the cell has
    /// moved on, as it does when the key brings a debt from its spill cell.
    #[inline(never)]
    pub(super) fn start_new_key(
        self,
        tag: u64,
        Found { cell, seen: pending, .. }: Found<'_>,
    ) -> Option<Result<Ticks, NoSlot>> {
        // An earlier time could date the charge to before the key's last slot was given up.
        let (horizon, now) = (self.0.region().table.horizon(), self.0.now());
        if let Some(why) = self.clock_behind(now, horizon) {
            return cell.replace(pending, Cell::VACANT).then_some(Err(why));
        }
        if now < self.spills_paid_at() && self.can_spill() {
            let (spilled, rule) = self.read_spill_cell(tag)?;
            if rule.idle_at(spilled.state.word, Ring::EMPTY) > now {
                let epoch =
                    if self.0.cached_rule().is_plan() { Epoch::PLAN } else { spilled.epoch };
                cell.replace(pending, Cell::live(epoch, spilled.state.word));
                return None;
            }
            return spilled.confirm(Ok(now));
        }
        Some(Ok(now))
    }

    pub(super) fn clock_behind(self, now: Ticks, horizon: Ticks) -> Option<NoSlot> {
        (now < horizon && self.0.can_step_back()).then(|| NoSlot::ClockBehind(horizon - now))
    }

    #[inline(always)]
    pub(super) fn spills_paid_at(self) -> Ticks {
        // Relaxed: the fences of a spill and of a new key order it.
        self.0.region().header.spills_paid_at.load(Ordering::Relaxed)
    }

    /// `None` if the check must start over.
    #[inline(always)]
    pub(super) fn check_without_slot(self, why: NoSlot, tag: u64, cost: u64) -> Option<Decision> {
        self.fall_back(why, cost, cost > 0, || self.spill(tag, cost))
    }

    pub(super) fn peek_without_slot(self, why: NoSlot, tag: u64, cost: u64) -> Option<Decision> {
        self.fall_back(why, cost, false, || self.peek_spilled(tag, cost))
    }

    #[inline(always)]
    fn fall_back(
        self,
        why: NoSlot,
        cost: u64,
        spends: bool,
        spill: impl FnOnce() -> Option<Decision>,
    ) -> Option<Decision> {
        let limit = self.current_limit();
        let wait = match why {
            NoSlot::ClockBehind(wait) => {
                return Some(Decision::barred(Outcome::Limited, limit, wait));
            }
            NoSlot::Full(wait) => wait,
        };
        let borrowed = match &self.0.config().fallback {
            Fallback::Spill if self.can_spill() => spill()?,
            Fallback::Deny | Fallback::Spill => {
                return Some(Decision::barred(Outcome::TableFull, limit, wait));
            }
            Fallback::Allow => {
                let whole = Known {
                    limit,
                    remaining: limit,
                    overdraft: 0,
                    retry_after: 0,
                    next_unit_after: 0,
                    reset_after: 0,
                };
                Decision::new(Outcome::Allowed, cost, Balance::Known(whole))
            }
            Fallback::Shared(bucket) => {
                let shared = self.read_slotless_cell(&self.0.region().header.shared_cell);
                if spends { shared.charge(bucket, cost)? } else { shared.peek(bucket, cost)? }
            }
        };
        if borrowed.is_allowed() {
            return Some(borrowed.with_outcome(Outcome::Untracked));
        }
        let refilled_in = borrowed.retry_after().map(time::ticks);
        let wait = match self.0.config().fallback {
            // A slot would not help, since the key takes this debt along.
            Fallback::Spill => refilled_in.unwrap_or(wait),
            _ => refilled_in.map_or(wait, |refilled_in| refilled_in.min(wait)),
        };
        Some(Decision::barred(Outcome::TableFull, limit, wait))
    }

    #[inline(never)]
    fn spill(self, tag: u64, cost: u64) -> Option<Decision> {
        if cost == 0 {
            return self.peek_spilled(tag, 0);
        }
        self.spill_with(tag, |snapshot, rule| with_meter!(rule, |it| snapshot.charge(it, cost)))
    }

    /// Runs `charge` on the key's spill cell. `None` if the check must start over.
    pub(crate) fn spill_with(
        self,
        tag: u64,
        charge: impl FnOnce(Snapshot<'_>, &Rule) -> Option<Decision>,
    ) -> Option<Decision> {
        let horizon = self.0.region().table.horizon();
        let (snapshot, rule) = self.read_spill_cell(tag)?;
        let (region, now) = (self.0.region(), snapshot.state.now);
        if let Some(NoSlot::ClockBehind(wait)) = self.clock_behind(now, region.table.horizon()) {
            return Some(Decision::barred(Outcome::Limited, rule.limit(), wait));
        }
        let decision = charge(snapshot, &rule)?;
        if !decision.is_allowed() {
            return Some(decision);
        }
        self.note_spill(match &rule {
            Rule::InFlight(permits) => permits.lapsed_by(now),
            _ => now + time::ticks(decision.reset_after()),
        });
        // With the fence in `Table::settle`: see the top of this file.
        fence(Ordering::SeqCst);
        // Past the horizon, the key may have had a slot and lost it again since `now`. If it was as far
        // ahead before the clock was read, it is damaged, and would never be reached.
        (!region.table.has(tag)
            && (now >= region.table.horizon() || horizon == region.table.horizon()))
        .then_some(decision)
    }

    /// Makes new keys read their spill cells until `paid_at`.
    pub(crate) fn note_spill(self, paid_at: Ticks) {
        if paid_at > self.spills_paid_at() {
            // Relaxed: as in `spills_paid_at`.
            self.0.region().header.spills_paid_at.fetch_max(paid_at, Ordering::Relaxed);
        }
    }

    /// `None` if the peek must start over.
    pub(super) fn peek_spilled(self, tag: u64, cost: u64) -> Option<Decision> {
        let (snapshot, rule) = self.read_spill_cell(tag)?;
        with_meter!(&rule, |meter| snapshot.peek(meter, cost))
    }

    /// A quota change converts every spill cell, which would forgive a plan's key some of its debt.
    pub(crate) fn can_spill(self) -> bool {
        let region = self.0.region();
        let may_lose_debt = self.0.cached_rule().is_plan() && region.table.is_adjustable();
        !region.spill_cells.is_empty() && !may_lose_debt
    }

    /// The key's spill cell, and the rule that the key is judged by there.
    fn read_spill_cell(self, tag: u64) -> Option<(Snapshot<'a>, Rule)> {
        let (cells, cached) = (self.0.region().spill_cells, self.0.cached_rule());
        let snapshot = self.read_slotless_cell(cells.get(self.0.region().spill_index(tag))?);
        let Snapshot { cell, seen, epoch, .. } = snapshot;
        Some((
            snapshot,
            if cached.is_plan() { cached.rule } else { self.rule_of_cell(cell, seen, epoch)? },
        ))
    }

    /// Reads a cell that is always live and belongs to no slot.
    pub(crate) fn read_slotless_cell(self, cell: &'a AtomicCell) -> Snapshot<'a> {
        let seen = cell.load();
        let state = State { word: seen.word(), ring: Ring::EMPTY, now: self.0.now() };
        // Only damage leaves it otherwise.
        let epoch = if seen.is_live() { seen.epoch() } else { Epoch::PLAN };
        Snapshot { slot: Slot::NONE, cell, seen, epoch, state, timing: Timing::After }
    }
}
