//! Gives a new key a slot, without a lock and without ever giving it two.
//!
//! A cell goes from free to *reserved*, *pending* and then *live*:
//!
//! 1. A thread that finds the key absent takes a free slot by CAS to reserved. It alone may touch
//!    that slot. It writes the tag, and makes the cell pending under a ticket that is never reused.
//! 2. Any thread that finds the key pending *settles* that slot, so nobody waits for its owner. It
//!    fences and reads the rest of the window. It vacates its own slot if the key is live, or
//!    pending in an earlier one, and vacates any later one where the key is pending.
//! 3. It then makes the first charge, by CAS from that ticket to live.
//!
//! **One slot for a key.** Of two threads settling two slots, the one that fences second sees the
//! other's slot, pending or live, and vacates one of the two before its own step 3.
//!
//! **Progress.** Only an earlier slot cancels a pending one, so the earliest always goes live.
//!
//! **No debt is forgotten.** A key that looks new may just have lost its slot, and at an earlier time
//! it was still in debt. So step 3 takes a time read after step 2, or one that is not before the
//! table's *horizon*: a time by which every slot that has been given up was free.
//!
//! **No charge lands on the wrong key.** A slot changes hands only once its word is idle, and the
//! next key's words all lie after that time, so a stalled CAS never meets the word it expects. A
//! refund breaks this by lowering a word, and mends it by first raising the slot's *mark* to the
//! time at which the old word would be idle. A slot is not free until its mark has passed.

use std::hint::{black_box, select_unpredictable};

use super::{Cell, Run, Slot, Table, Window};
use crate::sync::{AtomicU64, Ordering, fence};
use crate::time::Ticks;

/// What the table needs to know about words.
pub(crate) trait Expiry: Copy {
    /// May be a little early, which only keeps a slot longer.
    fn now(&self) -> Ticks;
    /// The time from which a live cell says no more than an absent key would. It is also asked
    /// about other cells, to save a branch, and that answer is ignored.
    fn idle_at(&self, cell: Cell, table: &Table, slot: Slot) -> Ticks;
}

pub(crate) enum Entry {
    Live(Slot, Cell),
    /// Pending and settled, with a time from before that. The caller takes step 3.
    New(Slot, Cell, Ticks),
    /// No slot is free for this long.
    Full(Ticks),
}

/// A slot as it was seen.
#[derive(Clone, Copy)]
struct Candidate {
    slot: Slot,
    cell: Cell,
    free_at: Ticks,
}

impl Candidate {
    /// Taking the slot that has been free longest spares keys that come back soon, and seldom moves
    /// the horizon.
    #[inline(always)]
    fn or_older(self, other: Self) -> Self {
        let is_older = other.free_at < self.free_at;
        Self {
            slot: select_unpredictable(is_older, other.slot, self.slot),
            cell: select_unpredictable(is_older, other.cell, self.cell),
            free_at: self.free_at.min(other.free_at),
        }
    }
}

#[inline(always)]
fn mark(marks: &[AtomicU64], slot: Slot) -> Ticks {
    // Relaxed: read after the cell, whose Acquire brings it.
    marks.get(slot.0).map_or(0, |mark| mark.load(Ordering::Relaxed))
}

impl Table {
    #[inline(always)]
    pub(crate) fn entry(&self, tag: u64, expiry: impl Expiry) -> Entry {
        match self.at_home(tag) {
            Some((slot, _, cell)) if cell.is_live() => Entry::Live(slot, cell),
            _ => self.entry_elsewhere(tag, expiry),
        }
    }

    #[inline(never)]
    fn entry_elsewhere(&self, tag: u64, expiry: impl Expiry) -> Entry {
        // Opaque, or the compiler works out the addresses of all 20 slots ahead of the loop.
        loop {
            if let Some(entry) = self.try_entry(black_box(tag), expiry) {
                return entry;
            }
        }
    }

    /// `None` if another thread got in the way.
    #[inline(always)]
    pub(crate) fn try_entry(&self, tag: u64, expiry: impl Expiry) -> Option<Entry> {
        let window = self.window(tag);
        let found = if window.holds(tag) { self.search(tag) } else { None };
        if let Some((slot, cell)) = found.filter(|(_, cell)| cell.is_live()) {
            return Some(Entry::Live(slot, cell));
        }
        let now = expiry.now();
        let (slot, cell) = match found {
            Some(pending) => pending,
            None => match self.choose(tag, &window, now, expiry) {
                Ok(free) => self.reserve(free, tag, now)?,
                // A racing thread may have given the last slot to this very key.
                Err(wait) => return self.search(tag).is_none().then_some(Entry::Full(wait)),
            },
        };
        self.settle(&window, slot, cell, tag).then_some(Entry::New(slot, cell, now))
    }

    /// How long an absent key would have to wait for a slot.
    pub(crate) fn wait_for_room(&self, tag: u64, expiry: impl Expiry) -> Option<Ticks> {
        let wait = self.choose(tag, &self.window(tag), expiry.now(), expiry).err()?;
        // As in `try_entry`: the last slot may have gone to this very key.
        self.search(tag).is_none().then_some(wait)
    }

    /// A free slot at home, or else in the emptier group; or how long until there is one.
    #[inline(always)]
    fn choose(
        &self,
        tag: u64,
        window: &Window<'_>,
        now: Ticks,
        expiry: impl Expiry,
    ) -> Result<Candidate, Ticks> {
        let (home, _) = self.survey(window.home, now, expiry);
        if home.free_at <= now {
            Ok(home)
        } else {
            self.choose_group(tag, home.free_at, now, expiry)
        }
    }

    #[inline(never)]
    fn choose_group(
        &self,
        tag: u64,
        home_free_at: Ticks,
        now: Ticks,
        expiry: impl Expiry,
    ) -> Result<Candidate, Ticks> {
        let Window { groups: [first, second], .. } = self.window(tag);
        let (first, first_room) = self.survey(first, now, expiry);
        let (second, second_room) = self.survey(second, now, expiry);
        match (first_room, second_room) {
            (0, 0) => match home_free_at.min(first.free_at).min(second.free_at) {
                // Every slot is changing hands at this instant, so there is nothing to go by.
                Ticks::MAX => Err(1),
                soonest => Err(soonest - now),
            },
            _ => Ok(if first_room >= second_room { first } else { second }),
        }
    }

    /// The slot that is free first, and how many are free.
    #[inline(always)]
    fn survey<const N: usize>(
        &self,
        (start, lines): Run<'_, N>,
        now: Ticks,
        expiry: impl Expiry,
    ) -> (Candidate, usize) {
        let mut oldest = Candidate { slot: Slot(0), cell: Cell::RESERVED, free_at: Ticks::MAX };
        let (mut room, marks) = (0, &*self.marks);
        for (offset, line) in lines.iter().enumerate() {
            for (lane, cell) in line.cells.iter().enumerate() {
                let candidate =
                    self.inspect(Slot::new(start + offset, lane), cell.load(), marks, expiry);
                room += usize::from(candidate.free_at <= now);
                oldest = oldest.or_older(candidate);
            }
        }
        (oldest, room)
    }

    #[inline(always)]
    fn inspect(
        &self,
        slot: Slot,
        cell: Cell,
        marks: &[AtomicU64],
        expiry: impl Expiry,
    ) -> Candidate {
        let unless_live = select_unpredictable(cell == Cell::VACANT, 0, Ticks::MAX);
        let idle_at =
            select_unpredictable(cell.is_live(), expiry.idle_at(cell, self, slot), unless_live);
        Candidate { slot, cell, free_at: idle_at.max(mark(marks, slot)) }
    }

    /// Step 1.
    #[inline(always)]
    fn reserve(&self, free: Candidate, tag: u64, now: Ticks) -> Option<(Slot, Cell)> {
        if !self.forget(free, Cell::RESERVED, now) {
            return None;
        }
        let cell = self.cell(free.slot);
        // A charge and its refund may have raised the mark and left the word as it was.
        if mark(&self.marks, free.slot) > free.free_at {
            cell.publish(Cell::VACANT);
            return None;
        }
        // Release: with `Line::read`, which must not pair this tag with the last key's cell.
        self.tag(free.slot).store(tag, Ordering::Release);
        let pending = Cell::pending();
        cell.publish(pending);
        Some((free.slot, pending))
    }

    #[inline(always)]
    fn forget(&self, free: Candidate, next: Cell, now: Ticks) -> bool {
        if free.free_at > self.horizon() {
            // Release: with `Table::horizon`. The CAS below publishes it to whoever misses the key.
            self.horizon.fetch_max(now, Ordering::Release);
        }
        self.cell(free.slot).replace(free.cell, next)
    }

    /// Step 2. Returns whether `own` is still the slot to use.
    #[inline(always)]
    fn settle(&self, window: &Window<'_>, own: Slot, pending: Cell, tag: u64) -> bool {
        // Closes two races in which each side writes one word and then reads the other's: against
        // a thread settling the same key elsewhere, and against the sweep of a quota change.
        fence(Ordering::SeqCst);
        // A lone match is `own`, or else `own` has been cancelled and step 3 will fail.
        window.is_alone_at_home(tag) || self.settle_among_rivals(own, pending, tag)
    }

    #[cold]
    fn settle_among_rivals(&self, own: Slot, pending: Cell, tag: u64) -> bool {
        let winner = self.window(tag).find_map(|other, line, lane| {
            // A failed CAS reads this slot again. Starting over could leave `own` pending.
            while other != own
                && let Some(cell) = line.read(lane, tag)
            {
                if cell.is_live() || cell.is_pending() && other < own {
                    return Some(other);
                }
                if !cell.is_pending() || line.cells[lane].replace(cell, Cell::VACANT) {
                    break;
                }
            }
            None
        });
        if winner.is_some() {
            self.cell(own).replace(pending, Cell::VACANT);
        }
        winner.is_none()
    }

    /// Empties a live slot if it is free, and returns whether it did.
    pub(crate) fn vacate_if_free(&self, slot: Slot, expiry: impl Expiry) -> bool {
        let (candidate, now) =
            (self.inspect(slot, self.cell(slot).load(), &self.marks, expiry), expiry.now());
        candidate.cell.is_live()
            && candidate.free_at <= now
            && self.forget(candidate, Cell::VACANT, now)
    }

    pub(crate) fn count_taken(&self, expiry: impl Expiry) -> usize {
        let now = expiry.now();
        self.slots()
            .filter(|&slot| {
                self.inspect(slot, self.cell(slot).load(), &self.marks, expiry).free_at > now
            })
            .count()
    }
}
