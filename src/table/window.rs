//! Reading the slots where a key may live.

use std::hint::select_unpredictable;

use super::geometry::{GROUP_LINES, LANES};
use super::{AtomicCell, Cell, Slot};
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
        if !self.has_tag(lane, tag) {
            return None;
        }
        let cell = self.cells[lane].load();
        // The slot may have changed hands between the tag and the cell.
        self.has_tag(lane, tag).then_some(cell)
    }

    #[inline(always)]
    fn holds(&self, tag: u64) -> bool {
        (0..LANES).any(|lane| self.has_tag(lane, tag))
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

/// Neighbouring lines, and the index of the first.
pub(super) type Run<'a, const N: usize> = (usize, &'a [Line; N]);

/// The lines where one key may live.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub(super) home: Run<'a, 1>,
    pub(super) groups: [Run<'a, GROUP_LINES>; 2],
}

impl<'a> Window<'a> {
    #[inline(always)]
    pub(super) fn new(lines: &'a [Line], home: usize, [first, second]: [usize; 2]) -> Self {
        #[inline(always)]
        fn run<const N: usize>(lines: &[Line], start: usize) -> Run<'_, N> {
            (start, lines[start..].first_chunk().expect("a window lies within its table"))
        }
        Self { home: run(lines, home), groups: [run(lines, first), run(lines, second)] }
    }

    /// Calls `visit` with each slot until it returns something.
    #[inline(always)]
    pub(super) fn find_map<T>(
        &self,
        mut visit: impl FnMut(Slot, &'a Line, usize) -> Option<T>,
    ) -> Option<T> {
        let [first, second] = self.groups;
        for (start, lines) in
            [(self.home.0, &self.home.1[..]), (first.0, first.1), (second.0, second.1)]
        {
            for (offset, line) in lines.iter().enumerate() {
                for lane in 0..LANES {
                    if let Some(found) = visit(Slot::new(start + offset, lane), line, lane) {
                        return Some(found);
                    }
                }
            }
        }
        None
    }

    /// Whether any slot has the tag, whatever its cell.
    #[inline(always)]
    pub(super) fn holds(&self, tag: u64) -> bool {
        self.home.1[0].holds(tag) || self.a_group_holds(tag)
    }

    #[inline(always)]
    fn a_group_holds(&self, tag: u64) -> bool {
        let [(_, first), (_, second)] = self.groups;
        first.iter().any(|line| line.holds(tag)) || second.iter().any(|line| line.holds(tag))
    }

    /// Whether the tag is nowhere but in at most one slot at home.
    #[inline(always)]
    pub(super) fn is_alone_at_home(&self, tag: u64) -> bool {
        let matches = (0..LANES).map(|lane| usize::from(self.home.1[0].has_tag(lane, tag)));
        matches.sum::<usize>() <= 1 && !self.a_group_holds(tag)
    }

    /// The key's live slot; failing that, one where it is pending. A vacant slot keeps its last
    /// tag, so a match is not yet the end of the search.
    #[inline(always)]
    pub(super) fn search(&self, tag: u64) -> Option<(Slot, Cell)> {
        let mut pending = None;
        let live = self.find_map(|slot, line, lane| {
            let cell = line.read(lane, tag)?;
            if cell.is_pending() {
                pending = Some((slot, cell));
            }
            cell.is_live().then_some((slot, cell))
        });
        live.or(pending)
    }
}
