//! Repeats an attempt on a key until one counts: find its cell, then its rule, then the time.

use super::site::{Reading, Site};
use super::{Limiter, Shared};
use crate::algorithm::{Rule, State};
use crate::sync::Backoff;
use crate::table::{Cell, Entry, Epoch, Expiry, Slot, Table};
use crate::time::Ticks;

/// The time for the first attempt on a live cell. Later attempts read the clock after the cell.
#[derive(Clone, Copy)]
pub(super) enum FirstTime {
    Loose,
    After,
}

/// Why a new key was not taken in, and for how long that holds.
#[derive(Clone, Copy)]
pub(super) enum Unplaced {
    TableFull(Ticks),
    /// The clock has stepped back to when a key that is now forgotten was in debt.
    ClockBehind(Ticks),
}

pub(super) struct Visit<'a> {
    pub(super) slot: Slot,
    pub(super) site: Site<'a>,
    pub(super) rule: &'a Rule,
}

impl Expiry for &Shared {
    #[inline(always)]
    fn now(&self) -> Ticks {
        self.timeline.loose_now()
    }

    #[inline]
    fn idle_at(&self, cell: Cell, table: &Table, slot: Slot) -> Ticks {
        if !cell.is_live() {
            return 0;
        }
        let (first, ring) = (self.rules.first_rule(), table.ring(slot));
        if !first.period_can_change() || self.rules.changes() == 0 || cell.epoch() == Epoch::PLAN {
            return first.idle_at(cell.word(), ring);
        }
        self.rules.rule_of(cell.epoch()).map_or(Ticks::MAX, |rule| rule.idle_at(cell.word(), ring))
    }
}

impl Limiter {
    /// Gives the key a slot if it has none.
    #[inline(always)]
    pub(super) fn visit<T>(
        &self,
        tag: u64,
        mut time: FirstTime,
        mut attempt: impl FnMut(Visit<'_>) -> Option<T>,
    ) -> Result<T, Unplaced> {
        let (shared, backoff) = (&*self.shared, Backoff::new());
        loop {
            let (slot, seen) = match shared.table.entry(tag, shared) {
                Entry::Live(slot, seen) | Entry::New(slot, seen, _) => (slot, seen),
                Entry::Full(wait) => return Err(Unplaced::TableFull(wait)),
            };
            let may_be_behind = !seen.is_live() && shared.timeline.can_step_back();
            let horizon = if may_be_behind { shared.table.horizon() } else { 0 };
            let result = self.attempt_once(slot, seen, time, |visit| match visit.site.state.now {
                now if now < horizon => visit.site.leave(Err(Unplaced::ClockBehind(horizon - now))),
                _ => attempt(visit).map(Ok),
            });
            match (result, time) {
                (Some(result), _) => return result,
                (None, FirstTime::After) => backoff.spin(),
                (None, _) => time = FirstTime::After,
            }
        }
    }

    /// `None` if the key has no state.
    #[inline]
    pub(super) fn visit_if_present<T>(
        &self,
        tag: u64,
        mut time: FirstTime,
        mut attempt: impl FnMut(Visit<'_>) -> Option<T>,
    ) -> Option<T> {
        loop {
            let (slot, seen) = self.shared.table.find(tag)?;
            if let Some(result) = self.attempt_once(slot, seen, time, &mut attempt) {
                return Some(result);
            }
            time = FirstTime::After;
        }
    }

    #[inline(always)]
    fn attempt_once<T>(
        &self,
        slot: Slot,
        seen: Cell,
        time: FirstTime,
        attempt: impl FnOnce(Visit<'_>) -> Option<T>,
    ) -> Option<T> {
        let Shared { table, timeline, rules, .. } = &*self.shared;
        let changed;
        let (epoch, rule) = if self.keeps_its_rule() {
            (self.epoch, &self.rule)
        } else {
            // A key that the sweep has not reached yet is still under the old rule.
            let epoch = if seen.is_live() { seen.epoch() } else { Epoch::after(rules.changes()) };
            changed = rules.rule_of(epoch)?;
            (epoch, &changed)
        };
        let (now, reading) = match time {
            FirstTime::Loose if seen.is_live() => (timeline.loose_now(), Reading::Loose),
            // An earlier time could date a new key's charge to before its last slot was given up.
            _ => (timeline.now(), Reading::After),
        };
        let word = if seen.is_live() { seen.word() } else { 0 };
        let state = State { word, ring: table.ring(slot), now };
        attempt(Visit {
            slot,
            rule,
            site: Site { cell: table.cell(slot), seen, epoch, state, reading },
        })
    }

    /// Replaces a live word with one that is no higher.
    pub(super) fn lower(&self, Visit { slot, site, rule }: Visit<'_>, next: u64) -> Option<()> {
        if next == site.state.word {
            return site.leave(());
        }
        // After two quota changes the rule may not be this word's, and a wrong mark would stay.
        site.leave(())?;
        self.shared.table.raise_mark(slot, rule.idle_at(site.state.word, site.state.ring));
        site.cell.replace(site.seen, Cell::live(site.epoch, next)).then_some(())
    }

    #[inline]
    pub(super) fn current_rule(&self) -> Rule {
        if self.keeps_its_rule() { self.rule } else { self.shared.rules.current_rule() }
    }

    #[inline(always)]
    pub(super) fn current_limit(&self) -> u64 {
        if self.keeps_its_rule() {
            self.rule.limit()
        } else {
            self.shared.rules.current_quota().burst_size()
        }
    }
}
