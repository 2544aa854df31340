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
//!
//! A full table also takes slots that are not free. `engine/displace.rs` argues for that.

use super::{Cell, Epoch, Found, LANES, Line, Places, Slot, Table, Window};
use crate::platform::sync::{Ordering, fence};
use crate::time::Ticks;

/// What the table needs to know about words and time.
pub(crate) trait Expiry: Copy {
    /// May be a little early, which only keeps a slot longer.
    fn now(self) -> Ticks;
    /// A number that has never been drawn before.
    fn ticket(self) -> u64;
    /// This and the next are the host's.
    fn seat(self) -> u64;
    fn has_died(self, seat: u64) -> bool;
    /// The time from which a plain cell owes nothing.
    fn idle_at(self, cell: Cell, slot: Slot) -> Ticks;

    /// The plain form of a veiled cell. `None` if the cell has moved on.
    fn unveil(self, _: Cell, _: Slot) -> Option<Cell> {
        Some(Cell::live(Epoch::PLAN, 0))
    }

    /// Whether `idle_at` is simply the word and there are no marks, which spares a call for each slot.
    #[inline(always)]
    fn words_are_times(self) -> bool {
        false
    }
}

pub(crate) enum Lookup<'a> {
    Live(Found<'a>),
    /// Pending and settled, with a time from before that. The caller takes step 3.
    New(Found<'a>, Ticks),
    /// No slot is free for this long.
    Full(Ticks),
}

/// Why [`Table::claim_at_home`] gave the key no slot.
pub(crate) enum NotClaimed {
    /// Its tag may be in these places.
    MayHaveASlot(Places),
    /// The key is absent, and no slot at home is free before `free_at`.
    HomeIsFull {
        free_at: Ticks,
        now: Ticks,
    },
    LostARace,
}

impl<'a> Table<'a> {
    /// `None` if another thread got in the way.
    #[inline(always)]
    pub(crate) fn find_or_claim(&self, tag: u64, expiry: impl Expiry) -> Option<Lookup<'a>> {
        self.find_or_claim_at(tag, expiry, None)
    }

    /// With an `early` time, it takes only a slot that was free by then. A key whose requests are
    /// still queued looks idle at the present, and would be forgotten too soon.
    #[inline(always)]
    pub(crate) fn find_or_claim_at(
        &self,
        tag: u64,
        expiry: impl Expiry,
        early: Option<Ticks>,
    ) -> Option<Lookup<'a>> {
        let window = self.window(tag);
        let found = self.look_up(&window, tag);
        if let Some(live) = found.filter(|it| it.seen.is_live()) {
            return Some(Lookup::Live(live));
        }
        let now = if let Some(early) = early { early } else { expiry.now() };
        let pending = match found {
            Some(pending) => pending,
            None => match self.choose_at_home((&window, tag), now, expiry) {
                Ok(slot) => self.reserve(slot, window.home.1, tag, now, expiry)?,
                Err(free_at_home) => return self.claim_in_groups(tag, (free_at_home, now), expiry),
            },
        };
        self.settle(&window, pending, tag).then_some(Lookup::New(pending, now))
    }

    /// The commonest case of [`find_or_claim_at`](Self::find_or_claim_at): a new key, with a free slot at
    /// home. It returns what [`Lookup::New`] holds, and leaves the other cases to the caller.
    #[inline(always)]
    pub(crate) fn claim_at_home(
        &self,
        tag: u64,
        expiry: impl Expiry,
        early: Option<Ticks>,
    ) -> Result<(Found<'a>, Ticks), NotClaimed> {
        let window = self.window(tag);
        let matches = window.matches(tag);
        if !matches.is_empty() {
            return Err(NotClaimed::MayHaveASlot(matches));
        }
        let now = if let Some(early) = early { early } else { expiry.now() };
        let slot = self.choose_at_home((&window, tag), now, expiry);
        let slot = slot.map_err(|free_at| NotClaimed::HomeIsFull { free_at, now })?;
        match self.reserve(slot, window.home.1, tag, now, expiry) {
            Some(pending) if self.settle(&window, pending, tag) => Ok((pending, now)),
            _ => Err(NotClaimed::LostARace),
        }
    }

    /// For a key that was found absent, and whose home line has no slot free at `now`.
    #[inline(always)]
    pub(crate) fn claim_in_groups(
        &self,
        tag: u64,
        (free_at_home, now): (Ticks, Ticks),
        expiry: impl Expiry,
    ) -> Option<Lookup<'a>> {
        let window = self.window(tag);
        match self.choose_in_groups(&window, free_at_home, now, expiry) {
            Ok(slot) => {
                let pending = self.reserve(slot, self.line(slot), tag, now, expiry)?;
                self.settle(&window, pending, tag).then_some(Lookup::New(pending, now))
            }
            // A racing thread may have given the last slot to this very key.
            Err(wait) => self.look_up(&window, tag).is_none().then_some(Lookup::Full(wait)),
        }
    }

    /// How long an absent key would have to wait for a slot.
    pub(crate) fn wait_for_room(&self, tag: u64, expiry: impl Expiry) -> Option<Ticks> {
        let (window, now) = (self.window(tag), expiry.now());
        let free_at_home = self.choose_at_home((&window, tag), now, expiry).err()?;
        let wait = self.choose_in_groups(&window, free_at_home, now, expiry).err()?;
        if self.reclaim_window(tag, expiry) {
            return None;
        }
        // As in `claim_in_groups`: the last slot may have gone to this very key.
        (!self.has(tag)).then_some(wait)
    }

    /// Step 1.
    #[inline(always)]
    fn reserve(
        &self,
        slot: Slot,
        line: &'a Line,
        tag: u64,
        now: Ticks,
        expiry: impl Expiry,
    ) -> Option<Found<'a>> {
        let (free, free_at) = self.inspect(slot, line, expiry);
        if !self.take_if_free((free, free_at), Cell::reserved(expiry.seat()), now) {
            return None;
        }
        // A charge and its refund may have raised the mark and left the word as it was.
        if !expiry.words_are_times() && self.mark(slot) > free_at {
            free.cell.publish(Cell::VACANT);
            return None;
        }
        Some(Found { seen: self.make_pending(slot, line, tag, expiry), ..free })
    }

    /// Ends step 1, for a slot of `line` that the caller has reserved.
    #[inline(always)]
    pub(super) fn make_pending(
        &self,
        slot: Slot,
        line: &Line,
        tag: u64,
        expiry: impl Expiry,
    ) -> Cell {
        // Release: with `Line::read`, which must not pair this tag with the last key's cell.
        line.tags[slot.lane()].store(tag, Ordering::Release);
        let pending = Cell::pending(expiry.ticket());
        line.cells[slot.lane()].publish(pending);
        pending
    }

    #[inline(always)]
    fn take_if_free(&self, (free, free_at): (Found<'_>, Ticks), next: Cell, now: Ticks) -> bool {
        if free_at > now {
            return false;
        }
        if free_at > self.horizon() {
            // The horizon goes beyond `free_at`, so that it seldom has to move. No new key is dated
            // before the horizon, so it stops short of `now`: a queued request's own time may be earlier.
            // Release: with `Table::horizon`. The CAS below publishes it to whoever misses the key.
            self.horizon.fetch_max(free_at.midpoint(now), Ordering::Release);
        }
        free.cell.replace(free.seen, next)
    }

    /// Step 2. Returns whether `own` is still the slot to use.
    #[inline(always)]
    fn settle(&self, window: &Window<'_>, own: Found<'_>, tag: u64) -> bool {
        // Closes three races in which each side writes one word and then reads the other's: against
        // a thread settling the same key elsewhere, a reload that brings floors, and a quota
        // change's sweep.
        fence(Ordering::SeqCst);
        let matches = window.matches(tag);
        // A lone match is `own`, or else `own` has been cancelled and step 3 will fail.
        matches.is_at_most_one_at_home()
            || self.settle_among_rivals(matches, own.slot, own.seen, tag)
    }

    #[cold]
    fn settle_among_rivals(&self, matches: Places, own: Slot, pending: Cell, tag: u64) -> bool {
        for (other, line) in self.window(tag).slots(matches) {
            // A failed CAS reads this slot again. Starting over could leave `own` pending.
            while other != own
                && let Some(cell) = line.read(other.lane(), tag)
            {
                if cell.is_live() || cell.is_pending() && other < own {
                    self.cell(own).replace(pending, Cell::VACANT);
                    return false;
                }
                if !cell.is_pending() || line.cells[other.lane()].replace(cell, Cell::VACANT) {
                    break;
                }
            }
        }
        true
    }

    /// Empties a live slot if it is free, and returns whether it did.
    pub(crate) fn vacate_if_free(&self, slot: Slot, expiry: impl Expiry) -> bool {
        let (inspected, now) = (self.inspect(slot, self.line(slot), expiry), expiry.now());
        inspected.0.seen.is_live() && self.take_if_free(inspected, Cell::VACANT, now)
    }

    /// Forgets every key, in debt or not. A CAS that stalls meanwhile can land on a slot's next key.
    pub(crate) fn clear(&self, seat: u64) {
        let reserved = Cell::reserved(seat);
        for slot in self.slots() {
            let (cell, mut seen) = (self.cell(slot), self.cell(slot).load());
            while !seen.is_changing_hands() && !cell.replace(seen, reserved) {
                seen = cell.load();
            }
            if !seen.is_changing_hands() {
                self.wipe(slot);
                // Relaxed: the store below publishes it.
                self.marks[slot.0 / LANES][slot.0 % LANES].store(0, Ordering::Relaxed);
                cell.publish(Cell::VACANT);
            }
        }
    }

    /// Removes what a key has left beside a slot that the caller has reserved.
    pub(super) fn wipe(&self, slot: Slot) {
        self.ring(slot).clear();
        if !self.notes.is_empty() {
            self.forgive_all(slot);
        }
    }

    pub(crate) fn count_taken(&self, expiry: impl Expiry) -> usize {
        let (now, is_shared) = (expiry.now(), expiry.seat() != 0);
        let taken =
            self.slots().filter(|&slot| self.inspect(slot, self.line(slot), expiry).1 > now);
        taken.filter(|&slot| !(is_shared && self.reclaim(slot, expiry))).count()
    }
}
