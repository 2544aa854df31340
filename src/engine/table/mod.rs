//! A fixed set of slots, each a key's tag and its cell. It knows nothing of rates.
//!
//! A key may live in a *window* of 20 slots: its home line, and two overflow groups. This file
//! finds keys; `claim` gives them slots, and argues why that is safe.

mod abandoned;
mod cell;
mod claim;
mod displace;
mod geometry;
mod notes;
mod ring;
mod scan;
#[cfg(all(test, not(ratecell_loom)))]
mod tests;
mod vacancy;
mod window;

pub(crate) use cell::{AtomicCell, Cell, Epoch};
pub(crate) use claim::{Expiry, Lookup, NotClaimed};
pub(crate) use geometry::{Geometry, LANES};
pub(crate) use notes::Notes;
pub(crate) use ring::Ring;
pub(crate) use window::Places;
use window::{Group, Line, Window};

use crate::platform::hint;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::words::Carver;
use crate::time::Ticks;

/// A slot's place in the table. Of two, the lower is the *earlier*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(usize);

impl Slot {
    /// For a cell outside the table.
    pub(crate) const NONE: Self = Self(usize::MAX);

    #[inline(always)]
    fn new(line: usize, lane: usize) -> Self {
        Self(line * LANES + lane)
    }

    #[inline(always)]
    fn lane(self) -> usize {
        self.0 % LANES
    }
}

/// A key's cell, and what was read from it.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pub(crate) slot: Slot,
    pub(crate) cell: &'a AtomicCell,
    pub(crate) seen: Cell,
}

type Marks = [AtomicU64; LANES];

#[derive(Clone)]
pub(crate) struct Table<'a> {
    lines: &'a [Line],
    pub(crate) geometry: Geometry,
    /// For each slot, the time before which it may not change hands. Empty if no word is lowered.
    marks: &'a [Marks],
    notes: &'a [Notes],
    rings: &'a [AtomicU64],
    horizon: &'a AtomicU64,
    /// How often the receipts of any slot have been voided.
    voids: &'a AtomicU64,
}

impl Geometry {
    /// The words that [`Table::carve`] takes. Saturates.
    pub(crate) fn words(&self) -> u64 {
        let slots = Carver::room_for::<Line>(self.lines())
            + Carver::room_for::<Marks>(self.marked_lines())
            + Carver::room_for::<Notes>(self.noted_slots());
        slots.saturating_add(Carver::room_for::<AtomicU64>(self.all_ring_words()))
    }
}

impl<'a> Table<'a> {
    pub(crate) fn carve(
        carver: &mut Carver<'a>,
        geometry: Geometry,
        [horizon, voids]: [&'a AtomicU64; 2],
    ) -> Self {
        Self {
            lines: carver.take(geometry.lines()),
            marks: carver.take(geometry.marked_lines()),
            notes: carver.take(geometry.noted_slots()),
            rings: carver.take(geometry.all_ring_words()),
            horizon,
            voids,
            geometry,
        }
    }

    #[inline(always)]
    fn home(&self, tag: u64) -> (usize, &'a Line) {
        let home = self.geometry.home(tag);
        #[allow(unsafe_code)]
        // SAFETY: `home` is below the number of home lines, which is at least one, and `carve` took
        // those and more.
        (home, unsafe { self.lines.get_unchecked(home) })
    }

    #[inline(always)]
    pub(crate) fn prefetch_home(&self, tag: u64) {
        hint::prefetch(self.home(tag).1);
    }

    #[inline(never)]
    pub(crate) fn prefetch_groups(&self, tag: u64) {
        self.window(tag).groups.iter().flat_map(|(_, lines)| *lines).for_each(hint::prefetch);
    }

    /// The key's cell, if it is at home. `None` proves nothing.
    ///
    /// The cell may be in any state. It may even be a word of the key that had the slot before, which
    /// no CAS will find again. That word is idle by any later reading of the clock, or else this key
    /// has started from a floor that covers it.
    #[inline(always)]
    pub(crate) fn likely_at_home(&self, tag: u64) -> Option<Found<'a>> {
        let (home, line) = self.home(tag);
        line.try_lane(home, scan::likely_lane(line, tag), tag)
    }

    /// [`likely_at_home`](Self::likely_at_home), for a line that nobody has prefetched.
    ///
    /// While the address of a CAS depends on a line that is still loading, the CPU gets no further
    /// than the next check's reading of the clock. In a large table the key's
    /// [named lane](Geometry::named_lane) is therefore tried behind a branch. The CPU guesses that the
    /// key is there, and starts on the cache misses of the checks that follow.
    #[inline(always)]
    pub(crate) fn predicted_at_home(&self, tag: u64) -> Option<Found<'a>> {
        let (home, line) = self.home(tag);
        let lane = match self.geometry.named_lane(tag) {
            Some(named) if line.has_tag(named, tag) => named,
            _ => scan::likely_lane(line, tag),
        };
        line.try_lane(home, lane, tag)
    }

    /// The key's live slot; failing that, one where it is pending.
    #[inline(never)]
    pub(crate) fn find_anywhere(&self, tag: u64) -> Option<Found<'a>> {
        self.look_up(&self.window(tag), tag)
    }

    /// The key's live slot.
    pub(crate) fn find(&self, tag: u64) -> Option<Found<'a>> {
        let (home, line) = self.home(tag);
        let lane = scan::likely_lane(line, tag);
        let is_live = |found: &Found<'_>| found.seen.is_live();
        let at_home = line.read(lane, tag).map(|seen| line.found(home, lane, seen));
        at_home.filter(is_live).or_else(|| self.find_anywhere(tag).filter(is_live))
    }

    /// Whether the key is live or pending.
    pub(crate) fn has(&self, tag: u64) -> bool {
        self.find_anywhere(tag).is_some()
    }

    /// The key's live slot; failing that, one where it is pending.
    #[inline(always)]
    fn look_up(&self, window: &Window<'_>, tag: u64) -> Option<Found<'a>> {
        // `look_up` is inlined in many places, and each would otherwise get a copy of the search.
        #[inline(never)]
        fn search<'a>(table: &Table<'a>, matches: Places, tag: u64) -> Option<Found<'a>> {
            table.search(matches, tag)
        }
        let matches = window.matches(tag);
        if matches.is_empty() { None } else { search(self, matches, tag) }
    }

    /// The key's live slot among `matches`; failing that, one where it is pending. A vacant slot keeps
    /// its last tag, so a match is not yet the end of the search.
    #[inline(always)]
    pub(crate) fn search(&self, matches: Places, tag: u64) -> Option<Found<'a>> {
        let mut pending = None;
        for (slot, line) in self.window(tag).slots(matches) {
            let Some(seen) = line.read(slot.lane(), tag) else { continue };
            let found = Some(Found { slot, cell: &line.cells[slot.lane()], seen });
            if seen.is_live() {
                return found;
            }
            if seen.is_pending() {
                pending = found;
            }
        }
        pending
    }

    #[inline(always)]
    fn window(&self, tag: u64) -> Window<'a> {
        let [first, second] = self.geometry.groups(tag);
        Window { home: self.home(tag), groups: [self.group(first), self.group(second)] }
    }

    #[inline(always)]
    fn group(&self, start: usize) -> (usize, &'a Group) {
        #[allow(unsafe_code)]
        // SAFETY: `Geometry::groups` gives the starts of whole groups among the lines that `carve` took.
        (start, unsafe { &*self.lines.as_ptr().add(start).cast() })
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.geometry.slots()).map(Slot)
    }

    #[inline(always)]
    pub(crate) fn cell(&self, slot: Slot) -> &'a AtomicCell {
        &self.line(slot).cells[slot.lane()]
    }

    #[inline(always)]
    fn line(&self, slot: Slot) -> &'a Line {
        &self.lines[slot.0 / LANES]
    }

    /// Gives the key the earliest vacant slot. Only for a table that nobody else uses yet.
    #[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
    pub(crate) fn take_earliest(&self, tag: u64) -> Option<Slot> {
        let slots = self.window(tag).slots(Places::ALL).map(|(slot, _)| slot);
        let earliest = slots.filter(|&slot| self.cell(slot).load() == Cell::VACANT).min();
        // Relaxed: whoever hands the table on orders it.
        earliest.inspect(|&slot| self.line(slot).tags[slot.lane()].store(tag, Ordering::Relaxed))
    }

    /// Only a guess, unless the slot's cell is the same before and after.
    pub(crate) fn tag(&self, slot: Slot) -> u64 {
        // Acquire: with `make_pending`, so that a later load of the cell sees it change hands.
        self.line(slot).tags[slot.lane()].load(Ordering::Acquire)
    }

    /// The tag and cell of whichever key is live in `slot`.
    #[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
    pub(crate) fn tenant(&self, slot: Slot) -> Option<(u64, Cell)> {
        let tag = self.tag(slot);
        let cell = self.line(slot).read(slot.lane(), tag)?;
        cell.is_live().then_some((tag, cell))
    }

    #[inline(always)]
    pub(crate) fn ring(&self, Slot(index): Slot) -> Ring<'a> {
        Ring(&self.rings[index * self.geometry.ring_stride..][..self.geometry.ring_words])
    }

    /// Whether words can be lowered.
    pub(crate) fn is_adjustable(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Only in an adjustable table.
    #[inline(always)]
    pub(crate) fn notes(&self, Slot(index): Slot) -> &'a Notes {
        &self.notes[index]
    }

    /// Makes the slot's open receipts worthless, because the debt that they stand for is forgiven or
    /// replaced. Call it before the swap that does so.
    pub(crate) fn void_receipts(&self, slot: Slot) {
        // Relaxed: that swap publishes it.
        self.voids.fetch_add(1, Ordering::Relaxed);
        self.notes(slot).add_void();
    }

    /// For a reset: voids the slot's receipts, and forgets its reserved turns and its arrears.
    pub(crate) fn forgive_all(&self, slot: Slot) {
        self.void_receipts(slot);
        self.notes(slot).forget_turns();
    }

    /// While this count stands still, no slot's receipts have been voided. It tells less than a
    /// slot's notes, but is in a cache line that all keys share.
    #[inline(always)]
    pub(crate) fn voids(&self) -> u64 {
        // Relaxed: it is read after a cell, which orders it.
        self.voids.load(Ordering::Relaxed)
    }

    /// Keeps `slot` from changing hands until `time`. Call it before lowering the slot's word.
    pub(crate) fn raise_mark(&self, slot: Slot, time: Ticks) {
        // Relaxed: the CAS that lowers the word publishes it.
        self.marks[slot.0 / LANES][slot.0 % LANES].fetch_max(time, Ordering::Relaxed);
    }

    /// Before this time, an absent key may be one that was still in debt. Read it after the window.
    #[inline(always)]
    pub(crate) fn horizon(&self) -> Ticks {
        // Acquire: with `take_if_free`, so that a clock read afterwards is no earlier, unless it stepped back.
        self.horizon.load(Ordering::Acquire)
    }
}
