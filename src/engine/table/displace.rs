//! Hands a slot that is not free to a new key. `engine/displace.rs` says when that is safe.

use core::array;

use super::{Cell, Expiry, Found, LANES, Slot, Table};
use crate::platform::sync::Ordering;
use crate::time::Ticks;

impl<'a> Table<'a> {
    /// The slots of the key's home line, as they are now.
    pub(crate) fn read_home(&self, tag: u64) -> [Found<'a>; LANES] {
        let (home, line) = self.home(tag);
        array::from_fn(|lane| line.found(home, lane, line.cells[lane].load()))
    }

    /// Only such slots are ever taken before they are free.
    pub(crate) fn is_in_a_home_line(&self, Slot(index): Slot) -> bool {
        index / LANES < self.geometry.home_lines()
    }

    /// Makes the slot pending for `tag`, unless its cell has changed or its mark has risen above
    /// `free_at`. The debt in it must be covered by a floor already.
    pub(crate) fn displace(
        &self,
        (Found { slot, cell, seen }, free_at): (Found<'_>, Ticks),
        tag: u64,
        (now, voids_receipts): (Ticks, bool),
        expiry: impl Expiry,
    ) {
        if now > self.horizon() {
            // Release: as in `take_if_free`.
            self.horizon.fetch_max(now, Ordering::Release);
        }
        if !cell.replace(seen, Cell::reserved(expiry.seat())) {
            return;
        }
        self.ring(slot).clear();
        if voids_receipts && self.is_adjustable() {
            // Not counted among the table's voids, or a flood would cancel every undo.
            self.notes(slot).add_void();
            self.notes(slot).forget_turns();
        }
        // A charge and its refund may have raised the mark and left the word as it was.
        if self.mark(slot) > free_at {
            return cell.publish(Cell::VACANT);
        }
        self.make_pending(slot, self.line(slot), tag, expiry);
    }
}
