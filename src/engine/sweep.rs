//! A quota change's walk over every cell. `rules` says why it has to reach them all.

use super::algorithm::{Rule, State, with_meter};
use super::floors::Era;
use super::table::{Cell, Epoch, Slot};
use super::{Engine, Host, Snapshot, Timing};
use crate::Quota;
use crate::platform::sync::{Ordering, fence};

impl<H: Host> Engine<'_, H> {
    /// Makes `rule` current and converts every cell to it. The caller has the turn, and has finished
    /// the last change.
    pub(crate) fn change_rule(self, quota: Quota, rule: &Rule) {
        self.0.region().header.rules.publish(quota, rule);
        self.finish_change();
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
        for slot in region.table.slots() {
            while self.convert_slot(slot, old, new).is_none() {}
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
        let (next, receipts_hold) = new.1.carry_over(old.1, state);
        if !receipts_hold {
            table.void_receipts(slot);
        }
        // A log's word stays as it is, and a mark would keep its key from being displaced.
        if !matches!(old.1, Rule::Log(_)) {
            table.raise_mark(slot, old.1.idle_at(word, state.ring));
        }
        // The slot's earlier keys had no word of this quota, so there is nothing to veil.
        let (epoch, timing, veil) = (new.0, Timing::After, None);
        let snapshot = Snapshot { slot, cell, seen, epoch, state, timing, veil };
        with_meter!(old.1, |meter| snapshot.commit(meter, next, || ()))
    }
}
