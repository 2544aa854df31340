//! Reading the slots where a key may live.

use core::num::NonZero;

use super::geometry::{GROUP_LINES, LANES};
use super::{AtomicCell, Cell, Found, Slot, scan};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::words::words;

words! {
    /// One cache line.
    pub(super) struct Line {
        pub(super) tags: [AtomicU64; LANES],
        pub(super) cells: [AtomicCell; LANES],
    }
}

impl Line {
    #[inline(always)]
    pub(super) fn has_tag(&self, lane: usize, tag: u64) -> bool {
        // Acquire: with the store in `reserve`, so that the cell and the horizon are no older.
        self.tags[lane].load(Ordering::Acquire) == tag
    }

    /// `index` is this line's own.
    #[inline(always)]
    pub(super) fn found(&self, index: usize, lane: usize, seen: Cell) -> Found<'_> {
        Found { slot: Slot::new(index, lane), cell: &self.cells[lane], seen }
    }

    /// The lane's cell, if the lane has `tag` once that is read. `index` is this line's own.
    #[inline(always)]
    pub(super) fn try_lane(&self, index: usize, lane: usize, tag: u64) -> Option<Found<'_>> {
        let found = self.found(index, lane, self.cells[lane].load());
        self.has_tag(lane, tag).then_some(found)
    }

    /// The lane's cell, if it belongs to `tag`.
    #[inline(always)]
    pub(super) fn read(&self, lane: usize, tag: u64) -> Option<Cell> {
        if !self.has_tag(lane, tag) {
            return None;
        }
        let cell = self.cells[lane].load();
        // The slot may have changed hands between the tag and the cell.
        self.has_tag(lane, tag).then_some(cell)
    }
}

pub(super) type Group = [Line; GROUP_LINES];

/// The lines where one key may live. Each run comes with the index of its first line.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub(super) home: (usize, &'a Line),
    pub(super) groups: [(usize, &'a Group); 2],
}

impl<'a> Window<'a> {
    /// The slots that may have the tag, whatever their cells.
    #[inline(always)]
    pub(super) fn matches(&self, tag: u64) -> Places {
        scan::matches(self.home.1, [self.groups[0].1, self.groups[1].1], tag)
    }

    /// Each of `places` as a slot, with its line.
    #[inline(always)]
    pub(super) fn slots(self, places: Places) -> impl Iterator<Item = (Slot, &'a Line)> {
        let mut places = places.at_home | places.away << LANES;
        core::iter::from_fn(move || {
            let place = NonZero::new(places)?.trailing_zeros() as usize;
            places &= places - 1;
            let (index, line) = match (place / LANES).checked_sub(1) {
                None => self.home,
                Some(away) => {
                    let ((start, lines), offset) =
                        (self.groups[away / GROUP_LINES % 2], away % GROUP_LINES);
                    (start + offset, &lines[offset])
                }
            };
            Some((Slot::new(index, place % LANES), line))
        })
    }
}

/// Some of a window's slots, a bit for each.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    pub(super) at_home: u32,
    pub(super) away: u32,
}

impl Places {
    pub(super) const ALL: Self =
        Self { at_home: (1 << LANES) - 1, away: (1 << (2 * GROUP_LINES * LANES)) - 1 };

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.at_home | self.away == 0
    }

    #[inline(always)]
    pub(super) fn is_at_most_one_at_home(self) -> bool {
        self.away | self.at_home & self.at_home.wrapping_sub(1) == 0
    }
}
