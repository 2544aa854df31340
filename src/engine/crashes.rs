//! What the rules need where processes share a region: any of them may die, and its words may be
//! damaged. `table::abandoned` does the same for slots.
//!
//! The right to change the quota is a word that names a seat, so it can be taken from the dead. Each
//! step of a change can be done again, so whoever takes it next finishes their work.

use super::algorithm::Rule;
use super::rules::Rules;
use super::table::{AtomicCell, Cell, Epoch};
use super::{Engine, Host};
use crate::platform::sync::{Ordering, fence};

/// The right to change the quota, until it is dropped.
pub(crate) struct RightToChange<'a>(&'a Rules);

impl Drop for RightToChange<'_> {
    fn drop(&mut self) {
        // Release: with the CAS in `try_right_to_change`.
        self.0.changer.store(0, Ordering::Release);
    }
}

impl<'a, H: Host> Engine<'a, H> {
    #[inline(always)]
    pub(crate) fn is_shared(self) -> bool {
        self.0.seat() != 0
    }

    /// Takes the turn, if it is free or a dead process has it.
    pub(crate) fn try_right_to_change(self) -> Option<RightToChange<'a>> {
        let rules = &self.0.region().header.rules;
        // Relaxed: only a guess, which the CAS checks.
        let last = rules.changer.load(Ordering::Relaxed);
        if last != 0 && !self.0.has_died(last) {
            return None;
        }
        let seat = self.0.seat();
        // AcqRel: with the end of the last turn, and with `Rules::changer`. `has_died` brings a
        // dead process's writes.
        rules.changer.compare_exchange(last, seat, Ordering::AcqRel, Ordering::Relaxed).ok()?;
        Some(RightToChange(rules))
    }

    /// Finishes a change whose process has died. It waits for nobody.
    #[cold]
    #[inline(never)]
    pub(crate) fn finish_abandoned_change(self) {
        if self.is_shared()
            && !self.0.region().header.rules.is_converted()
            && let Some(_turn) = self.try_right_to_change()
        {
            self.finish_change();
        }
    }

    /// Whether a bank that is in use, and could not be read after so many changes, is damaged.
    /// Otherwise a later change was rewriting it.
    #[cold]
    pub(super) fn is_damaged_at(self, changes: u64) -> bool {
        // With the first store in `Bank::write`, which follows the last change and its sweep.
        fence(Ordering::Acquire);
        self.is_shared() && self.0.region().header.rules.changes() == changes
    }

    /// For a cell whose bank could not be read. If the bank is damaged, the first rule stands in
    /// for it, since reading again would never end.
    #[cold]
    pub(super) fn rule_despite_damage(
        self,
        cell: &AtomicCell,
        seen: Cell,
        epoch: Epoch,
    ) -> Option<Rule> {
        let changes = self.is_shared().then(|| self.0.region().header.rules.changes())?;
        self.rule_of(epoch).or_else(|| {
            (self.is_damaged_at(changes) && cell.load() == seen).then(|| self.0.config().first_rule)
        })
    }
}
