//! The one way in which debts get from a table to another: a reload, a start, a load, a replacement
//! and the merging of saves all take a list of [`Debts`] and [raise](Debts::raise) a table to it.

mod list;
mod transfer;

pub(crate) use transfer::Merge;

use crate::engine::algorithm::{Debt, Owed, Rule, State};
use crate::engine::table::Ring;
use crate::engine::{Class, Holder};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::time::{END_OF_LIFE, MAX_WORD, TICKS_PER_NANO, Ticks};
use crate::{Builder, Clock, Quota, WhenFull};

/// Set in a listed word that is a plan's.
const PLAN: u64 = 1 << 63;
/// Two times that differ by less than this are the same time, read by two clocks.
const CLOCK_SLACK: Ticks = crate::time::SECOND;

/// All that a table's keys owed at one time.
pub(crate) struct Debts {
    /// The settings of that table, with its hasher and the start of its life.
    pub(super) source: Builder,
    pub(super) taken_at: Ticks,
    /// How far that time was behind the wall clock.
    pub(super) lag: Ticks,
    /// The quota then in force, and its rule.
    pub(super) quota: Quota,
    pub(super) rule: Rule,
    pub(super) shared_word: u64,
    /// The last save that these debts include.
    pub(super) last_save: u64,
    /// For each key its tag, its word and its ring, in the order of the slots.
    pub(super) keys: Vec<u64>,
    /// For each key with denials or a lockout, its tag and its word.
    pub(super) lockouts: Vec<u64>,
    /// For each spill cell and floor, its index and its word. The spill cells are numbered first.
    pub(super) floors: Vec<u64>,
    /// By tag, in the order of `keys`.
    pub(super) arrears: Vec<(u64, Owed)>,
    pub(super) arrears_of_floors: Owed,
}

/// One key of the list.
#[derive(Clone, Copy)]
struct Entry<'a> {
    tag: u64,
    class: Class,
    word: u64,
    ring: &'a [u64],
}

/// How far `time` is behind the wall clock, in a life that began at `origin`.
pub(super) fn lag_of(origin: i128, time: impl FnOnce() -> Ticks) -> Ticks {
    let by_wall = Clock::os().unix_time().as_nanos() as i128 - origin;
    let lag = (by_wall * i128::from(TICKS_PER_NANO) - i128::from(time())).min(END_OF_LIFE.into());
    if lag < i128::from(CLOCK_SLACK) { 0 } else { lag as Ticks }
}

fn class_of(listed_word: u64) -> Class {
    if listed_word & PLAN == 0 { Class::Own } else { Class::Plans }
}

impl Entry<'_> {
    /// `scratch` is as long as the ring.
    fn state<'s>(&self, scratch: &'s [AtomicU64], now: Ticks) -> State<'s> {
        // Relaxed: no other thread has it.
        scratch.iter().zip(self.ring).for_each(|(place, &it)| place.store(it, Ordering::Relaxed));
        State { word: self.word, ring: Ring(scratch), now }
    }
}

impl Debts {
    fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> {
        self.keys.chunks_exact(2 + self.rule.ring_words()).map(|it| Entry {
            tag: it[0],
            class: class_of(it[1]),
            word: it[1] & MAX_WORD,
            ring: &it[2..],
        })
    }

    fn entries_with_arrears(&self) -> impl Iterator<Item = (Entry<'_>, Owed)> {
        let mut all = self.arrears.iter().peekable();
        self.entries().map(move |entry| {
            (entry, all.next_if(|it| it.0 == entry.tag).map_or(Owed::NOTHING, |it| it.1))
        })
    }

    fn scratch_ring(&self) -> Box<[AtomicU64]> {
        (0..self.rule.ring_words()).map(|_| AtomicU64::new(0)).collect()
    }

    /// Where each debt of keys without a slot was kept, and its word.
    fn floor_words(&self) -> impl Iterator<Item = (Holder, Class, u64)> {
        let (spilled, floors) = (self.source.spilled, self.source_floors());
        self.floors.as_chunks().0.iter().filter_map(move |&[index, word]| {
            let index = usize::try_from(index).ok()?;
            let (holder, class) = match index.checked_sub(spilled) {
                None => (Holder::Spilled(index), Class::Own),
                Some(home) if home < floors => {
                    (Holder::Floor(home, class_of(word)), class_of(word))
                }
                Some(_) => return None,
            };
            Some((holder, class, word & MAX_WORD))
        })
    }

    fn source_floors(&self) -> usize {
        self.source.layout().map_or(0, |layout| layout.floors())
    }

    /// By class, what the words are read by. Any plan's go idle as those of a table's first rule do.
    fn rules(&self) -> [Rule; 2] {
        [self.rule, self.source.shape.first_rule().unwrap_or(self.rule).widest()]
    }

    /// What the clock says, as a time in the source's life. It may be before the list was taken.
    fn time_by(&self, clock: &Clock) -> Ticks {
        let nanos = clock.unix_time().as_nanos() as i128 - self.source.shape.origin;
        let time = nanos * i128::from(TICKS_PER_NANO) - i128::from(self.lag);
        time.clamp(0, END_OF_LIFE.into()) as Ticks
    }

    /// Whether the source's time is the clock's, so that the two agree on where windows end.
    fn is_in_step_with(&self, clock: &Clock) -> bool {
        self.lag == 0 && self.time_by(clock) + CLOCK_SLACK > self.taken_at
    }

    /// Counts what is still owed by `clock`.
    fn tally(&self, clock: &Clock) -> Tally {
        let (then, rules) = (self.time_by(clock).max(self.taken_at), self.rules());
        let (mut tally, scratch) = (Tally::default(), self.scratch_ring());
        for (entry, arrears) in self.entries_with_arrears() {
            tally.has_arrears |= arrears.until > then;
            let State { word, ring, .. } = entry.state(&scratch, then);
            if rules[entry.class as usize].idle_at(word, ring).max(arrears.until) > then {
                tally.keys += 1;
                tally.has_plans |= entry.class == Class::Plans;
            }
        }
        for (holder, class, word) in self.floor_words() {
            if rules[class as usize].read_floor(word, then) != Debt::NONE {
                let is_spilled = matches!(holder, Holder::Spilled(_));
                tally.has_spilled |= is_spilled;
                tally.has_floors |= !is_spilled;
                tally.has_plans |= class == Class::Plans;
            }
        }
        tally.has_floors |= self.arrears_of_floors.until > then;
        tally.has_arrears |= self.arrears_of_floors.until > then;
        if let Some(strikes) = self.source.lockout.map(crate::Lockout::strikes) {
            let words = self.lockouts.as_chunks().0.iter().map(|&[_, word]| word & MAX_WORD);
            tally.lockouts = words.filter(|&word| strikes.idle_at(word) > then).count();
        }
        tally
    }

    /// Whether nothing is left to keep by `clock`.
    #[cfg(all(feature = "file", feature = "policy"))]
    pub(crate) fn are_paid(&self, clock: &Clock) -> bool {
        self.quota.is_in_flight() || self.tally(clock) == Tally::default()
    }

    /// A cell does not say which plan its key is on, so a time cannot become units, nor units a time.
    #[cfg(feature = "file")]
    pub(super) fn would_lose_plans(&self, to: &Rule, clock: &Clock) -> bool {
        let has_permits = self.rule.has_permits() || to.has_permits();
        !has_permits && self.rule.refills() != to.refills() && self.tally(clock).has_plans
    }

    /// Whether a key or a floor may owe more than `quota` can show.
    fn may_exceed(&self, quota: Quota) -> bool {
        let (scratch, most) = (self.scratch_ring(), Owed::units(quota.burst_size()));
        let exceeds = |rule: &Rule, state| !rule.owed(state).beyond(most).is_nothing();
        let of_floors = self.rule.of_floors();
        (self.entries().filter(|entry| entry.class == Class::Own))
            .any(|entry| exceeds(&self.rule, entry.state(&scratch, self.taken_at)))
            || (self.floor_words())
                .any(|(.., word)| exceeds(&of_floors, State::of_word(word, self.taken_at)))
    }
}

#[derive(Default, PartialEq)]
struct Tally {
    keys: usize,
    lockouts: usize,
    has_plans: bool,
    has_floors: bool,
    has_spilled: bool,
    has_arrears: bool,
}

impl Builder {
    /// These settings, widened until their table can take all of `debts` by that `merge`. The table
    /// hashes keys as the source did.
    pub(crate) fn with_room_for(mut self, debts: &Debts, merge: Merge) -> Self {
        let (source, then) = (&debts.source, debts.time_by(&self.clock));
        self.hasher.clone_from(&source.hasher);
        // In the same life, words mean just what they did. One that is half spent is renewed.
        if debts.is_in_step_with(&self.clock) && then <= END_OF_LIFE / 2 {
            self.life.get_or_insert((source.shape.origin as i64, debts.taken_at));
        }
        if debts.quota.is_in_flight() || self.shape.settings.quota.is_in_flight() {
            return self;
        }
        let tally = debts.tally(&self.clock);
        // A flooded table holds more keys than its capacity, and one of its own size takes them all again.
        let keeps_places = merge == Merge::Fill && self.capacity <= source.capacity;
        let is_enough = keeps_places || self.when_full == WhenFull::Spill;
        // Each source may have other keys.
        self.inherited_keys += tally.keys;
        let keys = if is_enough { tally.keys.min(source.capacity) } else { self.inherited_keys };
        let lockouts = self.lockout.map_or(0, |_| tally.lockouts.min(source.capacity));
        self.capacity = self.capacity.max(keys).max(lockouts);
        self.keeps_floors |= tally.has_floors;
        self.spilled = if tally.has_spilled { source.spilled } else { self.spilled };
        let settings = crate::Settings { quota: debts.quota, ..source.shape.settings };
        // Arrears lie in the notes that only an adjustable table has.
        self.shape.is_adjustable = self.shape.is_adjustable
            || tally.has_arrears
            || settings != self.shape.settings && debts.may_exceed(self.shape.settings.quota);
        self
    }
}
