//! Gives a new key a slot, without a lock and without ever giving it two.
//!
//! A cell goes from free to *reserved*, *pending* and then *live*:
//!
//! 1. A thread that finds the key absent takes a free slot by CAS to reserved. It alone may touch
//!    that slot. It writes the tag, and makes the cell pending under a ticket that is never reused.
//! 2. Any thread that finds the key pending *settles* that slot, so nobody waits for its owner. It
//!    fences and reads the rest of the window. It vacates its own slot if the key is live, or
//!    pending in an earlier one, and vacates any later one where the key is pending.
//! 3. It then reads the clock and makes the first charge, by CAS from that ticket to live.
//!
//! **One slot for a key.** Of two threads settling two slots, the one that fences second sees the
//! other's slot, pending or live, and vacates one of the two before its own step 3.
//!
//! **Progress.** Only an earlier slot cancels a pending one, so the earliest always goes live.
//!
//! **No charge lands on the wrong key.** A slot changes hands only once its word is idle, and the
//! next key's words all lie after that time, so a stalled CAS never meets the word it expects. A
//! refund breaks this by lowering a word, and mends it by first raising the slot's *mark* to the
//! time at which the old word would be idle. A slot is not free until its mark has passed.

use super::geometry::{GROUP_LINES, LANES};
use super::{Cell, Ring, Slot, Table};
use crate::sync::{Ordering, fence};
use crate::time::Ticks;

/// What the table needs to know about words.
pub(crate) trait Expiry {
    /// May be a little early, which only keeps a slot longer.
    fn now(&self) -> Ticks;
    /// The time from which a live cell says no more than an absent key would.
    fn idle_at(&self, cell: Cell, ring: Ring<'_>) -> Ticks;
}

pub(crate) enum Entry {
    /// The key's only slot. If it is pending, the caller reads the clock and then makes it live.
    Held(Slot, Cell),
    /// No slot is free for this long.
    Full(Ticks),
}

/// A slot as it was seen.
#[derive(Clone, Copy)]
struct Candidate {
    slot: Slot,
    cell: Cell,
    idle_at: Ticks,
    free_at: Ticks,
}

impl Table {
    #[inline(always)]
    pub(crate) fn entry(&self, tag: u64, expiry: &impl Expiry) -> Entry {
        match self.find(tag) {
            Some((slot, cell)) if cell.is_live() => Entry::Held(slot, cell),
            pending => self.insert(tag, pending, expiry),
        }
    }

    #[inline(never)]
    fn insert(&self, tag: u64, mut found: Option<(Slot, Cell)>, expiry: &impl Expiry) -> Entry {
        loop {
            if found.is_none() {
                let now = expiry.now();
                found = match self.choose(tag, now, expiry) {
                    Ok(free) => self.reserve(free, tag, now),
                    // A racing thread may have given the last slot to this very key.
                    Err(wait) => match self.find(tag) {
                        None => return Entry::Full(wait),
                        found => found,
                    },
                };
            }
            match found {
                Some((slot, cell)) if cell.is_live() || self.settle(slot, cell, tag) => {
                    return Entry::Held(slot, cell);
                }
                _ => found = self.find(tag),
            }
        }
    }

    /// How long an absent key would have to wait for a slot.
    pub(crate) fn wait_for_room(&self, tag: u64, expiry: &impl Expiry) -> Option<Ticks> {
        self.choose(tag, expiry.now(), expiry).err()
    }

    /// A free slot at home, or else in the emptier group; or how long until there is one.
    #[inline(always)]
    fn choose(&self, tag: u64, now: Ticks, expiry: &impl Expiry) -> Result<Candidate, Ticks> {
        let mut soonest = Ticks::MAX;
        let mut if_free = |slot| {
            let candidate = self.inspect(slot, expiry);
            soonest = soonest.min(candidate.free_at);
            (candidate.free_at <= now).then_some(candidate)
        };
        let home = self.geometry.home(tag);
        if let Some(free) = (0..LANES).find_map(|lane| if_free(Slot::new(home, lane))) {
            return Ok(free);
        }
        let (mut best, mut most_room) = (None, 0);
        for group in self.geometry.groups(tag) {
            let slots = (0..GROUP_LINES * LANES).map(|offset| Slot::new(group, offset));
            let mut free = slots.filter_map(&mut if_free);
            let Some(first) = free.next() else { continue };
            let room = 1 + free.count();
            if room > most_room {
                (best, most_room) = (Some(first), room);
            }
        }
        // If every slot is changing hands at this instant, there is nothing to go by.
        best.ok_or_else(|| if soonest == Ticks::MAX { 1 } else { soonest - now })
    }

    #[inline(always)]
    fn inspect(&self, slot: Slot, expiry: &impl Expiry) -> Candidate {
        let cell = self.cell(slot).load();
        let idle_at = match cell {
            _ if cell.is_live() => expiry.idle_at(cell, self.ring(slot)),
            Cell::VACANT => 0,
            _ => Ticks::MAX,
        };
        Candidate { slot, cell, idle_at, free_at: idle_at.max(self.mark(slot)) }
    }

    /// Step 1.
    #[inline(always)]
    fn reserve(&self, free: Candidate, tag: u64, now: Ticks) -> Option<(Slot, Cell)> {
        if !self.forget(free, Cell::RESERVED) {
            return None;
        }
        let cell = self.cell(free.slot);
        // A charge and its refund may have raised the mark and left the word as it was.
        if self.mark(free.slot) > now {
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
    fn forget(&self, free: Candidate, next: Cell) -> bool {
        if let Some(horizon) = &self.horizon {
            // Release: with `Table::horizon`. The CAS below publishes it to whoever misses the key.
            horizon.fetch_max(free.idle_at, Ordering::Release);
        }
        self.cell(free.slot).replace(free.cell, next)
    }

    /// Step 2. Returns whether `own` is still the slot to use.
    #[inline(always)]
    fn settle(&self, own: Slot, pending: Cell, tag: u64) -> bool {
        // Closes two races in which each side writes one word and then reads the other's: against
        // a thread settling the same key elsewhere, and against the sweep of a quota change.
        fence(Ordering::SeqCst);
        for index in self.geometry.window(tag) {
            let line = &self.lines[index];
            for lane in 0..LANES {
                let other = Slot::new(index, lane);
                // A failed CAS reads this slot again. Starting over could leave `own` pending.
                while other != own
                    && let Some(cell) = line.read(lane, tag)
                {
                    if cell.is_live() || cell.is_pending() && other < own {
                        self.cell(own).replace(pending, Cell::VACANT);
                        return false;
                    }
                    if !cell.is_pending() || line.cells[lane].replace(cell, Cell::VACANT) {
                        break;
                    }
                }
            }
        }
        true
    }

    /// Empties a live slot if it is free, and returns whether it did.
    pub(crate) fn vacate_if_free(&self, slot: Slot, expiry: &impl Expiry) -> bool {
        let candidate = self.inspect(slot, expiry);
        candidate.cell.is_live()
            && candidate.free_at <= expiry.now()
            && self.forget(candidate, Cell::VACANT)
    }

    pub(crate) fn count_taken(&self, expiry: &impl Expiry) -> usize {
        let now = expiry.now();
        self.slots().filter(|&slot| self.inspect(slot, expiry).free_at > now).count()
    }
}
