//! What a cut has taken off a key's debt, and a later change may put back.
//!
//! A slot keeps its key's arrears in the note for its latest turn, which few keys need at the same
//! time. The slot's mark keeps the key there until they lapse. Keys without a slot share one note,
//! which each of them copies when it gets one.
//!
//! To fit in a word, arrears are counted from the time of the last change. There is one such *base* for
//! each epoch, and a change rewrites every note from the old epoch's to the new one's.
//!
//! A slot's arrears are written with Release and read with Acquire, so whoever reads them and then the
//! cell sees every swap that came before the note. All else is Relaxed: changes are ordered by their
//! turn, and are published with their bases.

use super::algorithm::Owed;
use super::table::{Epoch, Found, Slot};
use super::{Engine, Host};
use crate::platform::sync::AtomicU64;
use crate::platform::sync::Ordering::{Acquire, Relaxed, Release};
use crate::platform::words::words;
use crate::time::{MAX_WORD, Ticks};

words! {
    /// What holds for all of a table's arrears.
    pub(crate) struct Arrears {
        /// A time by which all have lapsed. Zero if there have never been any.
        lapse_at: AtomicU64,
        /// By epoch.
        bases: [AtomicU64; 2],
        /// By epoch, the note of the keys without a slot.
        of_floors: [AtomicU64; 2],
    }
}

/// A note is a turn's time, unless it has this bit.
const IS_ARREARS: u64 = 1 << 63;
const PARITY: u64 = 1 << 62;
const FADES: u64 = 1 << 61;
/// A reservation holds a turn, which is taken to be as late as the end of the arrears.
const HAS_TURN: u64 = 1 << 60;
/// Below the flags are two positive `f32`s: the ticks from the base to the end, without their two last
/// bits, and the amount at the base.
const AMOUNT_BITS: u32 = 31;
const DROPPED_BITS: u32 = 2;

#[derive(Clone, Copy)]
struct Note {
    latest_turn: Ticks,
    arrears: Owed,
}

/// The bits of the least `f32` that is not below `number`.
fn float_from(number: u128) -> u64 {
    let nearest = number as f32;
    u64::from(nearest.to_bits()) + u64::from((nearest as u128) < number)
}

fn number_from(float: u64) -> u128 {
    f32::from_bits(float as u32 & (u32::MAX >> 1)) as u128
}

/// When arrears end, given their stored `length`. The time is rounded to the precision of that length, so
/// storing it again from a later base gives the same end. Otherwise each change would put it off a little.
fn end_of(base: Ticks, length: u64) -> Ticks {
    let length = number_from(length << DROPPED_BITS);
    let digits = u128::BITS - length.leading_zeros();
    let zeros = digits.saturating_sub(f32::MANTISSA_DIGITS - DROPPED_BITS);
    (length.saturating_add(base.into()) >> zeros << zeros).min(MAX_WORD.into()) as Ticks
}

impl Arrears {
    fn unpack(&self, word: u64, now: Ticks) -> Note {
        if word & IS_ARREARS == 0 {
            // Only damage makes it larger.
            return Note { latest_turn: word.min(MAX_WORD), arrears: Owed::NOTHING };
        }
        let base = self.bases[usize::from(word & PARITY != 0)].load(Relaxed);
        let until = end_of(base, (word & (HAS_TURN - 1)) >> AMOUNT_BITS);
        let at_base = Owed { parts: number_from(word), until, fades: word & FADES != 0 };
        let latest_turn = if word & HAS_TURN != 0 { until } else { 0 };
        Note { latest_turn, arrears: at_base.moved(base, now.max(base)) }
    }

    /// Rounds up.
    fn pack(&self, Note { latest_turn, arrears }: Note, epoch: Epoch, now: Ticks) -> u64 {
        if arrears.is_nothing() {
            return latest_turn;
        }
        let base = self.bases[epoch.parity()].load(Relaxed);
        let end = arrears.until.max(latest_turn);
        let length = float_from(end.saturating_sub(base).into()).div_ceil(1 << DROPPED_BITS);
        let length = length + u64::from(end_of(base, length) < end);
        let until = end_of(base, length);
        let at_base = Owed { until, ..arrears }.moved(now, base.min(now));
        let flag = |bit, is_set| if is_set { bit } else { 0 };
        self.lapse_at.fetch_max(until, Relaxed);
        (IS_ARREARS | length << AMOUNT_BITS | float_from(at_base.parts))
            | flag(PARITY, epoch.parity() == 1)
            | flag(FADES, arrears.fades)
            | flag(HAS_TURN, latest_turn > now)
    }

    pub(crate) fn has_ever_had_any(&self) -> bool {
        self.lapse_at.load(Relaxed) != 0
    }

    fn has_any(&self, now: Ticks) -> bool {
        now < self.lapse_at.load(Relaxed)
    }

    /// Call it while no note is of `epoch`.
    pub(crate) fn count_from(&self, epoch: Epoch, now: Ticks) {
        self.bases[epoch.parity()].store(now, Relaxed);
    }

    /// Before a change makes `epoch` current.
    pub(super) fn begin(&self, epoch: Epoch, now: Ticks) {
        self.count_from(epoch, now);
        self.of_floors[epoch.parity()].store(0, Relaxed);
    }

    pub(crate) fn of_floors(&self, epoch: Epoch, now: Ticks) -> Owed {
        self.unpack(self.of_floors[epoch.parity()].load(Relaxed), now).arrears
    }

    pub(super) fn clear_floors(&self) {
        self.of_floors.iter().for_each(|note| note.store(0, Relaxed));
    }
}

impl<'a, H: Host> Engine<'a, H> {
    pub(crate) fn arrears(self) -> &'a Arrears {
        &self.0.region().header.arrears
    }

    pub(crate) fn arrears_in(self, slot: Slot, now: Ticks) -> Owed {
        let (all, table) = (self.arrears(), &self.0.region().table);
        if !all.has_any(now) || !table.is_adjustable() {
            return Owed::NOTHING;
        }
        all.unpack(table.notes(slot).turn_or_arrears.load(Acquire), now).arrears
    }

    /// Replaces the arrears in the slot of an adjustable table. Returns when they lapse as stored.
    pub(crate) fn set_arrears(self, slot: Slot, arrears: Owed, epoch: Epoch, now: Ticks) -> Ticks {
        self.set_arrears_if(|| true, slot, arrears, epoch, now)
    }

    /// Replaces them only if `is_due` holds, and the note has not changed since `is_due` was asked.
    fn set_arrears_if(
        self,
        is_due: impl Fn() -> bool,
        slot: Slot,
        arrears: Owed,
        epoch: Epoch,
        now: Ticks,
    ) -> Ticks {
        let (all, table, mut next) = (self.arrears(), &self.0.region().table, 0);
        let _ = table.notes(slot).turn_or_arrears.fetch_update(Release, Acquire, |word| {
            next = all.pack(Note { arrears, ..all.unpack(word, now) }, epoch, now);
            (next != word && is_due()).then_some(next)
        });
        all.unpack(next, now).arrears.until
    }

    /// For a change's walk: removes what is of the `old` epoch, and so belongs to no key any more.
    pub(super) fn drop_arrears(self, slot: Slot, old: Epoch) {
        let (all, note) = (self.arrears(), &self.0.region().table.notes(slot).turn_or_arrears);
        let _ = note.fetch_update(Relaxed, Relaxed, |word| {
            let is_old = word & IS_ARREARS != 0 && (word & PARITY != 0) == (old.parity() == 1);
            is_old.then(|| all.unpack(word, 0).latest_turn)
        });
    }

    /// Makes the note of the keys without a slot cover `arrears`.
    pub(crate) fn raise_arrears_of_floors(self, arrears: Owed, epoch: Epoch, now: Ticks) {
        if arrears.is_nothing() {
            return;
        }
        let all = self.arrears();
        // So that new keys take the way on which they copy it.
        self.0.region().header.overflow.note_unpaid(arrears.until);
        let _ = all.of_floors[epoch.parity()].fetch_update(Relaxed, Relaxed, |word| {
            let arrears = all.unpack(word, now).arrears.covering(arrears);
            Some(all.pack(Note { latest_turn: 0, arrears }, epoch, now))
        });
    }

    /// For a pending key that starts from its floor. Another thread may have finished its slot, and a cut
    /// may have given it arrears of its own since.
    pub(super) fn start_arrears(
        self,
        Found { slot, cell, seen }: Found<'_>,
        epoch: Epoch,
        now: Ticks,
    ) {
        if epoch != Epoch::PLAN
            && self.arrears().has_any(now)
            && self.0.region().table.is_adjustable()
        {
            let (is_pending, arrears) =
                (|| cell.load() == seen, self.arrears().of_floors(epoch, now));
            self.set_arrears_if(is_pending, slot, arrears, epoch, now);
        }
    }

    /// Whether the slot's key would lose arrears with its slot.
    pub(super) fn has_own_arrears(self, slot: Slot, epoch: Epoch, now: Ticks) -> bool {
        let own = self.arrears_in(slot, now);
        if own.is_nothing() {
            return false;
        }
        // A copy of the floors' note has been rounded up, by far less than a thousandth.
        let shared = self.arrears().of_floors(epoch, now);
        own.parts - own.parts / 1_024 > shared.parts
            || own.until - (own.until - now) / 1_024 > shared.until
            || shared.fades && !own.fades
    }

    /// No earlier than the latest turn that a reservation of the slot's key holds.
    pub(crate) fn latest_turn(self, slot: Slot) -> Ticks {
        let word = self.0.region().table.notes(slot).turn_or_arrears.load(Relaxed);
        self.arrears().unpack(word, 0).latest_turn
    }

    /// Returns the note before and after, for `Notes::remove_turn`. The latest turn always rises, so
    /// the new one is the caller's own. Beside arrears it is not, and cannot be removed.
    pub(crate) fn add_turn(self, slot: Slot, turn: Ticks, now: Ticks) -> (u64, u64) {
        let (all, note) = (self.arrears(), &self.0.region().table.notes(slot).turn_or_arrears);
        let later = |word: u64| match all.unpack(word, now) {
            Note { latest_turn, arrears } if arrears.is_nothing() => turn.max(latest_turn + 1),
            Note { arrears, .. } if turn <= arrears.until => word | HAS_TURN,
            Note { arrears, .. } => {
                let epoch = Epoch::after((word & PARITY != 0).into());
                all.pack(Note { latest_turn: turn, arrears }, epoch, now)
            }
        };
        let (Ok(before) | Err(before)) = note.fetch_update(Relaxed, Relaxed, |it| Some(later(it)));
        let after = later(before);
        (if after & IS_ARREARS == 0 { all.unpack(before, now).latest_turn } else { after }, after)
    }
}
