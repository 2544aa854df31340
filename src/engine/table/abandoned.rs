//! Takes back the slots that a process was in the middle of claiming when it died.
//!
//! A *reserved* cell names its owner's seat. An owner that is only stopped will write to the slot
//! when it resumes, so the slot is taken back only once the host is sure of its death. A *pending*
//! cell may be cancelled whoever made it: a living owner's next CAS fails, and it starts again.
//!
//! Such a slot matters only to a key that finds no other, so that is who looks for them. It looks
//! once in a check, or two keys could cancel each other for ever.

use super::{Cell, Expiry, Places, Slot, Table};

impl Table<'_> {
    /// Whether it has made room in the key's window.
    #[inline(always)]
    pub(crate) fn reclaim_window(&self, tag: u64, expiry: impl Expiry) -> bool {
        #[inline(never)]
        fn reclaim(table: &Table<'_>, tag: u64, expiry: impl Expiry) -> bool {
            table.window(tag).slots(Places::ALL).any(|(slot, _)| table.reclaim(slot, expiry))
        }
        expiry.seat() != 0 && reclaim(self, tag, expiry)
    }

    /// Whether it has made the slot vacant. Only where processes share the table.
    #[inline]
    pub(super) fn reclaim(&self, slot: Slot, expiry: impl Expiry) -> bool {
        let (cell, seen) = (self.cell(slot), self.cell(slot).load());
        let Some(owner) = seen.reserved_by() else {
            return seen.is_pending() && cell.replace(seen, Cell::VACANT);
        };
        if !expiry.has_died(owner) || !cell.replace(seen, Cell::reserved(expiry.seat())) {
            return false;
        }
        // The owner may have been clearing it. A ring that all slots share is the live key's.
        if self.geometry.ring_stride > 0 || self.geometry.ring_words == 0 {
            self.wipe(slot);
        }
        cell.publish(Cell::VACANT);
        true
    }
}
