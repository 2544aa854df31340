//! Puts a list of debts into a new table that nobody else can see yet.
//!
//! Where it can, the new limiter goes on with the old one's life, so that words mean what they did
//! and are simply copied. What cannot be copied becomes so many units, spent now.

use super::debts::{Debts, Word, class_of};
use crate::engine::algorithm::{Debt, Meter, Rule, State, with_meter};
use crate::engine::table::{Cell, Epoch, Lookup, Ring, Slot};
use crate::engine::{Class, Holder, Host, Need, unspent};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::storage::file::mismatch;
use crate::time::{self, END_OF_LIFE, MAX_WORD, TICKS_PER_NANO, Ticks};
use crate::{Builder, Clock, Error, Limiter};

/// How many keys ahead the table's lines are fetched.
const LOOK_AHEAD: usize = 8;

impl Debts {
    /// What the clock says, as a time in the old life.
    fn time_by(&self, clock: &Clock) -> Ticks {
        let nanos = clock.unix_time().as_nanos() as i128 - self.source.shape.origin;
        (nanos * i128::from(TICKS_PER_NANO) - i128::from(self.lag)).clamp(0, END_OF_LIFE.into())
            as Ticks
    }

    /// A life that is half spent or lags is renewed. So is one that the clock has gone back in, unless
    /// the limiter can keep its own time, or its windows stand still until the clock has caught up.
    pub(super) fn life_can_go_on(&self, clock: &Clock) -> bool {
        let time = self.time_by(clock);
        self.lag == 0
            && time.max(self.taken_at) <= END_OF_LIFE / 2
            && (clock.is_system() || time >= self.taken_at || time > 0 && !self.rule.refills())
    }

    /// How many spill cells a table needs for these debts: those of the source, or none if all are paid.
    pub(super) fn spill_cells_needed(&self, clock: &Clock) -> usize {
        let then = self.time_by(clock).max(self.taken_at);
        let is_owed = |(_, word)| self.rule.read_floor(word, then) != Debt::NONE;
        if self.floors(0).any(is_owed) { self.source.spilled } else { 0 }
    }

    /// `limiter` has just been made by `builder`.
    pub(super) fn restore_into(&self, limiter: &Limiter, builder: &Builder) -> Result<(), Error> {
        let (now, is_same_life) = (
            limiter.shared.timeline.now(),
            limiter.shared.shape.origin == self.source.shape.origin,
        );
        let then = if is_same_life { now } else { self.time_by(limiter.clock()) };
        let (old, new) = (&self.source.shape.settings, &builder.shape.settings);
        let transfer = Transfer {
            debts: self,
            limiter,
            then: then.max(self.taken_at),
            now: if is_same_life { now.max(self.taken_at) } else { now },
            is_same_shape: is_same_life
                && (old.algorithm, old.refill_every, old.sub_buckets)
                    == (new.algorithm, new.refill_every, new.sub_buckets)
                && self.rule.ring_words() == limiter.cached.rule.ring_words(),
            old_ring: (0..self.rule.ring_words()).map(|_| AtomicU64::new(0)).collect(),
        };
        let left_out = transfer.keys();
        if left_out > 0 {
            let (keys, capacity) = (self.keys().len(), limiter.capacity());
            return Err(mismatch(
                &self.path,
                format_args!(
                    "has {keys} keys in debt, and a capacity of {capacity} has no room for {left_out} \
                     of them; raise the capacity, or remove the file to forgive them all"
                ),
            ));
        }
        transfer.floors(self.source.layout()?.floors());
        transfer.lockouts(is_same_life && self.source.lockout == builder.lockout);
        if self.source.when_full == builder.when_full {
            let shared = Cell::live(Epoch::PLAN, transfer.shifted(self.shared_word));
            limiter.region().header.shared_cell.publish(shared);
        }
        Ok(())
    }
}

struct Transfer<'a> {
    debts: &'a Debts,
    limiter: &'a Limiter,
    /// The present, in the old life and in the new.
    then: Ticks,
    now: Ticks,
    /// Whether life, algorithm and rings are the same.
    is_same_shape: bool,
    old_ring: Box<[AtomicU64]>,
}

/// The word after `cost` more is spent, or as it was if that does not fit.
fn spend(rule: &Rule, state: State<'_>, cost: u64) -> u64 {
    fn with(meter: &impl Meter, state: State<'_>, cost: u64) -> Option<u64> {
        let (word, balance) = meter.can_hold(cost).then(|| meter.charge(state, cost))??;
        meter.prepare(state, word);
        Some(meter.finish(State { word, ..state }, &balance))
    }
    with_meter!(rule, |meter| with(meter, state, cost)).unwrap_or(state.word)
}

fn used(rule: &Rule, state: State<'_>) -> u64 {
    with_meter!(rule, |meter| unspent(meter, state, 0)).used()
}

impl Transfer<'_> {
    fn shifted(&self, time: Ticks) -> Ticks {
        time.saturating_add(self.now).saturating_sub(self.then).min(MAX_WORD)
    }

    fn slot_for(&self, tag: u64, is_crowded: bool) -> Option<Slot> {
        let (table, engine) = (self.limiter.table(), self.limiter.engine());
        // Keys are listed in the order of their slots. In a table of the same size, each then gets
        // its old slot or an earlier one, so all fit however full it was.
        let free = match is_crowded {
            true => table.find(tag).map(|it| it.slot).or_else(|| table.take_earliest(tag)),
            false => match table.find_or_claim(tag, engine)? {
                Lookup::Live(found) | Lookup::New(found, _) => Some(found.slot),
                Lookup::Full(_) => None,
            },
        };
        // The line's lightest debt goes to the floor, and not this one, which may be far heavier.
        free.or_else(|| {
            engine.make_room(tag, Need::Record, Ticks::MAX);
            table.find_anywhere(tag).map(|it| it.slot)
        })
    }

    /// Returns how many debts there was no room for.
    fn keys(&self) -> usize {
        let (table, mut left_out) = (self.limiter.table(), 0);
        let is_crowded = self.debts.keys().len() > self.limiter.capacity();
        let old_plan_rule = self.old_plan_rule();
        let mut ahead = self.debts.keys().skip(LOOK_AHEAD);
        for (tag, word, entries) in self.debts.keys() {
            ahead.next().inspect(|&(tag, ..)| table.prefetch_groups(tag));
            let (class, old) = (class_of(word), self.old_state(word & MAX_WORD, entries));
            let is_plan = class == Class::Plans;
            let old_rule = if is_plan { &old_plan_rule } else { &self.debts.rule };
            if old_rule.idle_at(old.word, old.ring) <= self.then {
                continue;
            }
            match self.slot_for(tag, is_crowded) {
                Some(slot) => {
                    let word = self.convert(old, is_plan, table.ring(slot));
                    let epoch = if is_plan { Epoch::PLAN } else { Epoch::after(0) };
                    let cell = word.map_or(Cell::VACANT, |word| Cell::live(epoch, word & MAX_WORD));
                    table.cell(slot).publish(cell);
                }
                None if !self.limiter.engine().has_floors() => left_out += 1,
                None => {
                    let by_units =
                        || old_rule.add_to_debt(Debt::NONE, used(old_rule, old), self.then);
                    let debt = old_rule.debt(old).unwrap_or_else(by_units);
                    let holder = Holder::Floor(table.geometry.home(tag), class);
                    let floors = self.limiter.region().floors.len();
                    self.floor((holder, floors), old_rule, old_rule.write_floor(debt, self.then));
                }
            }
        }
        left_out
    }

    /// Any plan's words go idle as those of the table's first rule do.
    fn old_plan_rule(&self) -> Rule {
        let (source, rule) = (&self.debts.source, self.debts.rule);
        let has_changed = rule.changeable_windows().is_some() && source.quota() != self.debts.quota;
        if has_changed { source.shape.first_rule().unwrap_or(rule) } else { rule }
    }

    fn old_state(&self, word: u64, entries: &[Word]) -> State<'_> {
        for (place, entry) in self.old_ring.iter().zip(entries) {
            // Relaxed: no other thread has it.
            place.store(u64::from_le_bytes(*entry), Ordering::Relaxed);
        }
        State { word, ring: Ring(&self.old_ring), now: self.then }
    }

    /// The new word, with `ring` filled to match. `None` for permits, and for a plan's key that cannot
    /// be carried: its quota is not known, so its word cannot be turned into units.
    fn convert(&self, old: State<'_>, is_plan: bool, ring: Ring<'_>) -> Option<u64> {
        let (Debts { source, quota, rule: from, .. }, to) = (self.debts, &self.limiter.cached.rule);
        let old_quota = if is_plan { source.quota() } else { *quota };
        let is_same_period = old_quota.period() == self.limiter.quota.period();
        let keeps_word = is_plan || old_quota == self.limiter.quota;
        let mut new = State { word: 0, ring, now: self.now };
        // Their holders are dead, or will give them back to the old table.
        if old_quota.is_in_flight() || self.limiter.quota.is_in_flight() {
            return None;
        }
        if (is_plan || old_quota.has_periods_of(self.limiter.quota))
            && let Some(word) =
                to.in_period_of(from, old.word, if keeps_word { u64::MAX } else { to.limit() })
        {
            return Some(word);
        }
        let is_copied = match (from, to) {
            _ if !old_quota.is_rate() || !self.limiter.quota.is_rate() => false,
            (Rule::Bucket(_), Rule::Bucket(_)) => true,
            (Rule::Log(_), _) => self.is_same_shape && is_same_period && keeps_word,
            _ if is_plan && from.refills() => to.refills(),
            _ => self.is_same_shape && (is_same_period || !is_plan && old.ring.0.is_empty()),
        };
        if is_copied {
            (0..ring.0.len()).for_each(|index| ring.raise(index, old.ring.get(index)));
            new.word = if from.refills() { self.shifted(old.word) } else { old.word };
            return Some(if keeps_word { new.word } else { to.carry_over(from, new).0 });
        }
        if matches!((from, to), (Rule::Log(_), Rule::Log(_))) && is_same_period {
            new.word = self.replay_log(old.ring, new);
        } else if is_plan {
            return None;
        }
        let owed = if is_plan { 0 } else { used(from, old).min(to.limit()) };
        Some(spend(to, new, owed.saturating_sub(used(to, new))))
    }

    /// Spends the newest units again, each at its own time.
    fn replay_log(&self, old: Ring<'_>, new: State<'_>) -> u64 {
        let (rule, period) = (&self.limiter.cached.rule, time::ticks(self.limiter.quota.period()));
        let mut expiries: Vec<Ticks> = (0..old.0.len()).map(|index| old.get(index)).collect();
        expiries.retain(|&expiry| expiry > self.then);
        expiries.sort_unstable();
        let newest = &expiries[expiries.len().saturating_sub(rule.ring_words())..];
        newest.iter().fold(0, |word, &expiry| {
            let now = self.shifted(expiry).saturating_sub(period).min(self.now);
            spend(rule, State { word, now, ..new }, 1)
        })
    }

    /// The source had `floors` of them.
    fn floors(&self, floors: usize) {
        let old_plan_rule = self.old_plan_rule();
        for (holder, word) in self.debts.floors(floors) {
            let is_plan = matches!(holder, Holder::Floor(_, Class::Plans));
            self.floor(
                (holder, floors),
                if is_plan { &old_plan_rule } else { &self.debts.rule },
                word,
            );
        }
    }

    /// Takes over one floor's `word`, which was written under `from`.
    fn floor(&self, source: (Holder, usize), from: &Rule, word: u64) {
        let (to, debt) = (&self.limiter.cached.rule, from.read_floor(word, self.then));
        let is_plan = matches!(source.0, Holder::Floor(_, Class::Plans));
        let [old_windows, new_windows] = [from, to].map(Rule::windows_of_floors);
        let word = match from.ring_words() + to.ring_words() {
            _ if debt == Debt::NONE => None,
            0 => self.convert(State::of_word(word, self.then), is_plan, Ring::EMPTY),
            _ if self.is_same_shape && old_windows == new_windows => Some(word),
            // A plan's units cannot be told from a bucket's time, nor turned into one.
            _ if is_plan && (from.refills() || to.refills()) => None,
            _ if self.debts.quota.is_in_flight() || self.limiter.quota.is_in_flight() => None,
            _ => {
                let units = from.units_of(debt, self.then);
                let units = if is_plan { units } else { units.min(to.limit()) };
                Some(to.write_floor(to.add_to_debt(Debt::NONE, units, self.now), self.now))
            }
        };
        if let Some(word) = word {
            self.limiter
                .engine()
                .take_over(source, |rule, _, now| rule.read_floor(word & MAX_WORD, now));
        }
    }

    /// Under other terms, lockouts go on and the counts of denials start again.
    fn lockouts(&self, is_copied: bool) {
        let (Some(old), Some(new)) = (self.debts.source.lockout, self.limiter.engine().lockouts())
        else {
            return;
        };
        let old = old.strikes();
        for (tag, word) in self.debts.lockouts().filter(|&(_, word)| old.idle_at(word) > self.then)
        {
            if !is_copied {
                old.time_left(word, self.then).inspect(|&left| new.lock(tag, left));
            } else if let Some(Lookup::New(found, _)) = new.table.find_or_claim(tag, &new) {
                found.cell.publish(Cell::live(Epoch::PLAN, word));
            }
        }
    }
}
