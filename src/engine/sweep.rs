//! A quota change's walk over every cell. `rules` says why it has to reach them all.

use super::algorithm::{Carried, Rule, State, with_meter};
use super::floors::Era;
use super::table::{Cell, Epoch, Slot};
use super::{Engine, Host, Snapshot, Timing};
use crate::Quota;
use crate::platform::sync::{Ordering, fence};

impl<H: Host> Engine<'_, H> {
    /// Makes `rule` current, and leaves the cells to [`finish_change`](Self::finish_change). The caller
    /// has the turn, and has finished the last change.
    pub(crate) fn begin_change(self, quota: Quota, rule: &Rule) {
        let (rules, now) = (&self.0.region().header.rules, self.0.now());
        let [old, new] = [0, 1].map(|ahead| Epoch::after(rules.changes().wrapping_add(ahead)));
        self.arrears().begin(new, now);
        self.note_arrears_of_floors((old, &self.own_rule()), (new, rule), now);
        rules.publish(quota, rule);
    }

    /// Converts the cells that the last change has not reached. The caller has the turn.
    pub(crate) fn finish_change(self) {
        let (region, rules) = (self.0.region(), &self.0.region().header.rules);
        if rules.is_converted() {
            return;
        }
        let [old, new] = [1, 0].map(|back| Epoch::after(rules.changes().wrapping_sub(back)));
        let rule = self.own_rule();
        let old_rule = self.rule_of(old).unwrap_or(rule);
        let (old, new) = ((old, &old_rule), (new, &rule));
        self.convert_floors(old, new);
        // With the fence in `Table::settle`. Either a new key's thread sees this change, or the loop
        // below sees its pending cell.
        fence(Ordering::SeqCst);
        let has_arrears = self.arrears().has_ever_had_any();
        for slot in region.table.slots() {
            while self.convert_slot(slot, old, new).is_none() {}
            if has_arrears {
                self.drop_arrears(slot, old.0);
            }
        }
        rules.note_converted();
    }

    /// Leaves nothing of the old epoch in `slot`, or returns `None` if a race got in the way.
    fn convert_slot(self, slot: Slot, old: Era<'_>, new: Era<'_>) -> Option<()> {
        let table = &self.0.region().table;
        let (cell, seen) = (table.cell(slot), table.cell(slot).load());
        if seen.is_pending() {
            // Its thread may have read the old rule. It will start again.
            return cell.replace(seen, Cell::VACANT).then_some(());
        }
        let plain = if seen.is_veiled() { self.plain(seen, slot)? } else { seen };
        let Some(word) = plain.word_in(old.0) else { return Some(()) };
        if table.vacate_if_free(slot, self) {
            return Some(());
        }
        let state = State { word, ring: table.ring(slot), now: self.0.now() };
        let before = self.arrears_in(slot, state.now);
        let Carried { word: next, arrears } = new.1.carry_over(old.1, state, before);
        let keeps_word = new.1.keeps_words_of(old.1);
        if !keeps_word && (!new.1.refills() || !arrears.is_nothing()) {
            table.void_receipts(slot);
        }
        // A word that stays as it is needs no mark, which would keep a log's key from being displaced.
        let idle_at = if keeps_word { 0 } else { old.1.idle_at(word, state.ring) };
        // The greater arrears are noted before the swap, so a process that dies forgives nothing.
        let note = |arrears| self.set_arrears(slot, arrears, new.0, state.now);
        let at_most = if arrears.parts > before.parts { arrears } else { before };
        let lapse_at = if at_most.is_nothing() { 0 } else { note(at_most) };
        let held_until =
            if arrears.is_nothing() { idle_at } else { idle_at.max(lapse_at).max(arrears.until) };
        table.raise_mark(slot, held_until);
        // The slot's earlier keys had no word of this quota, so there is nothing to veil.
        let (epoch, timing, veil) = (new.0, Timing::After, None);
        let snapshot = Snapshot { slot, cell, seen, epoch, state, timing, veil };
        let is_swapped = with_meter!(new.1, |meter| snapshot.restate(meter, next)).is_some();
        if !at_most.is_nothing() {
            note(if is_swapped { arrears } else { before });
        }
        is_swapped.then_some(())
    }
}
