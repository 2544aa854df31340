//! Reading the slots where a key may live.

use std::hint::select_unpredictable;

use super::geometry::{GROUP_LINES, LANES, WINDOW_LINES};
use super::{AtomicCell, Cell, Slot};
use crate::hint::unlikely;
use crate::sync::{AtomicU64, Ordering};

#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Line {
    pub(super) tags: [AtomicU64; LANES],
    pub(super) cells: [AtomicCell; LANES],
}

impl Line {
    #[inline(always)]
    fn has_tag(&self, lane: usize, tag: u64) -> bool {
        // Acquire: with the store in `reserve`, so that the cell and the horizon are no older.
        self.tags[lane].load(Ordering::Acquire) == tag
    }

    /// The lane's cell, if it belongs to `tag`.
    #[inline(always)]
    pub(super) fn read(&self, lane: usize, tag: u64) -> Option<Cell> {
        if self.has_tag(lane, tag) { self.read_matched(lane, tag) } else { None }
    }

    #[inline(always)]
    fn read_matched(&self, lane: usize, tag: u64) -> Option<Cell> {
        let cell = self.cells[lane].load();
        // The slot may have changed hands between the tag and the cell.
        self.has_tag(lane, tag).then_some(cell)
    }

    /// The last lane with `tag`, or else lane 0, without a branch to mispredict.
    #[inline(always)]
    pub(super) fn likely_lane(&self, tag: u64) -> usize {
        (1..LANES).fold(0, |likely, lane| {
            // Relaxed: only a guess, which `read` checks.
            select_unpredictable(self.tags[lane].load(Ordering::Relaxed) == tag, lane, likely)
        })
    }
}

/// A key's lines, each with its index in the table.
pub(super) struct Window<'a>([(usize, &'a Line); WINDOW_LINES]);

impl<'a> Window<'a> {
    #[inline(always)]
    pub(super) fn new(lines: &'a [Line], indices: [usize; WINDOW_LINES]) -> Self {
        let mut window = [(indices[0], &lines[indices[0]]); WINDOW_LINES];
        for (place, index) in window.iter_mut().zip(indices) {
            *place = (index, &lines[index]);
        }
        Self(window)
    }

    #[inline(always)]
    pub(super) fn lines(&self) -> [(usize, &'a Line); WINDOW_LINES] {
        self.0
    }

    #[inline(always)]
    pub(super) fn home(&self) -> &[(usize, &'a Line)] {
        &self.0[..1]
    }

    #[inline(always)]
    pub(super) fn groups(&self) -> [&[(usize, &'a Line)]; 2] {
        self.0[1..].split_at(GROUP_LINES).into()
    }

    #[inline(always)]
    pub(super) fn count_tags(&self, tag: u64) -> usize {
        let mut count = 0;
        for (_, line) in &self.0 {
            for lane in 0..LANES {
                count += usize::from(line.has_tag(lane, tag));
            }
        }
        count
    }

    /// The key's live slot; failing that, one where it is pending. A vacant slot keeps its last
    /// tag, so a match is not yet the end of the search.
    #[inline(always)]
    pub(super) fn search(&self, tag: u64) -> Option<(Slot, Cell)> {
        let mut pending = None;
        for &(index, line) in &self.0 {
            for lane in 0..LANES {
                if !line.has_tag(lane, tag) {
                    continue;
                }
                unlikely();
                match line.read_matched(lane, tag) {
                    Some(cell) if cell.is_live() => return Some((Slot::new(index, lane), cell)),
                    Some(cell) if cell.is_pending() => {
                        pending = Some((Slot::new(index, lane), cell))
                    }
                    _ => {}
                }
            }
        }
        pending
    }
}
