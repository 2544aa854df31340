//! A fixed set of slots, each a key's tag and its cell. It knows nothing of rates.
//!
//! A key may live in a *window* of 20 slots: its home line, and two overflow groups. This file
//! finds keys; `claim` gives them slots, and argues why that is safe.

mod cell;
mod claim;
mod geometry;
mod ring;
mod window;

use crossbeam_utils::CachePadded;

pub(crate) use cell::{AtomicCell, Cell, Epoch};
pub(crate) use claim::{Entry, Expiry};
pub(crate) use geometry::Geometry;
use geometry::LANES;
pub(crate) use ring::Ring;
use window::{Line, Run, Window};

use crate::Error;
use crate::raw::{self, Block};
use crate::sync::{AtomicU64, Ordering};
use crate::time::Ticks;

/// A slot's place in the table. Of two, the lower is the *earlier*.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(usize);

impl Slot {
    #[inline(always)]
    fn new(line: usize, lane: usize) -> Self {
        Self(line * LANES + lane)
    }
}

pub(crate) struct Table {
    lines: Block<Line>,
    geometry: Geometry,
    /// For each slot, the time before which it may not change hands. Empty if no word is lowered.
    marks: Block<AtomicU64>,
    rings: Block<AtomicU64>,
    horizon: CachePadded<AtomicU64>,
}

pub(crate) fn allocate<T: Default>(length: usize) -> Result<Block<T>, Error> {
    Block::new(length).ok_or_else(|| {
        let bytes = length as u128 * size_of::<T>() as u128;
        Error::new(format!("cannot allocate {bytes} bytes for the table; lower the capacity"))
    })
}

impl Table {
    pub(crate) fn new(geometry: Geometry) -> Result<Self, Error> {
        Ok(Self {
            lines: allocate(geometry.lines())?,
            marks: allocate(if geometry.has_marks { geometry.slots() } else { 0 })?,
            rings: allocate(geometry.slots().saturating_mul(geometry.ring_words))?,
            horizon: CachePadded::default(),
            geometry,
        })
    }

    #[inline(always)]
    pub(crate) fn prefetch_home(&self, tag: u64) {
        raw::prefetch(&self.lines[self.geometry.home(tag)]);
    }

    /// The usual case of [`Self::find`]. The cell may be in any state, and `None` proves nothing.
    #[inline(always)]
    pub(crate) fn at_home(&self, tag: u64) -> Option<(Slot, &AtomicCell, Cell)> {
        let home = self.geometry.home(tag);
        let line = self.lines.get(home)?;
        let lane = line.likely_lane(tag);
        Some((Slot::new(home, lane), &line.cells[lane], line.read(lane, tag)?))
    }

    /// The key's live slot.
    pub(crate) fn find(&self, tag: u64) -> Option<(Slot, Cell)> {
        match self.at_home(tag) {
            Some((slot, _, cell)) if cell.is_live() => Some((slot, cell)),
            _ if self.window(tag).holds(tag) => self.search(tag).filter(|(_, cell)| cell.is_live()),
            _ => None,
        }
    }

    #[inline(never)]
    fn search(&self, tag: u64) -> Option<(Slot, Cell)> {
        self.window(tag).search(tag)
    }

    #[cold]
    pub(crate) fn is_pending(&self, tag: u64) -> bool {
        self.window(tag).search(tag).is_some_and(|(_, cell)| cell.is_pending())
    }

    #[inline(always)]
    fn window(&self, tag: u64) -> Window<'_> {
        Window::new(&self.lines, self.geometry.home(tag), self.geometry.groups(tag))
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.geometry.slots()).map(Slot)
    }

    #[inline(always)]
    pub(crate) fn cell(&self, Slot(index): Slot) -> &AtomicCell {
        &self.lines[index / LANES].cells[index % LANES]
    }

    #[inline(always)]
    fn tag(&self, Slot(index): Slot) -> &AtomicU64 {
        &self.lines[index / LANES].tags[index % LANES]
    }

    /// The tag and cell of whichever key is live in `slot`.
    #[cfg(any(feature = "policy", ratecell_loom))]
    pub(crate) fn tenant(&self, slot: Slot) -> Option<(u64, Cell)> {
        // Relaxed: only a guess, which `read` checks.
        let tag = self.tag(slot).load(Ordering::Relaxed);
        let cell = self.lines[slot.0 / LANES].read(slot.0 % LANES, tag)?;
        cell.is_live().then_some((tag, cell))
    }

    #[inline(always)]
    pub(crate) fn ring(&self, Slot(index): Slot) -> Ring<'_> {
        let words = self.geometry.ring_words;
        Ring(self.rings.get(index * words..(index + 1) * words).unwrap_or_default())
    }

    /// Keeps `slot` from changing hands until `time`. Call it before lowering the slot's word.
    pub(crate) fn raise_mark(&self, slot: Slot, time: Ticks) {
        // Relaxed: the CAS that lowers the word publishes it.
        self.marks[slot.0].fetch_max(time, Ordering::Relaxed);
    }

    /// Before this time, an absent key may be one that was still in debt. Read it after the window.
    #[inline(always)]
    pub(crate) fn horizon(&self) -> Ticks {
        // Acquire: with `forget`, so that a clock read afterwards is no earlier, unless it stepped back.
        self.horizon.load(Ordering::Acquire)
    }
}
