//! A table's debts as a list, which is the body of a saved file. It is also how they get from one
//! mapped file to the next.

use std::path::PathBuf;

use crate::engine::algorithm::{Rule, State};
use crate::engine::table::{Cell, Epoch, Ring, Slot};
use crate::engine::{Class, Engine, Holder, Host};
use crate::storage::file::{Opened, damage, saved};
use crate::time::{END_OF_LIFE, MAX_WORD, TICKS_PER_NANO, Ticks};
use crate::{Builder, Clock, Error, Quota};

/// The time, the quota, the shared cell and the lengths of the three lists.
const HEAD_WORDS: usize = 8;
/// Set in the word of a plan's key.
const PLAN: u64 = 1 << 63;
/// A key that is charged faster than its ring can be read is taken as last seen. Entries only rise,
/// so that errs towards more debt.
const READS_OF_A_KEY: usize = 16;

pub(super) type Word = [u8; 8];

pub(super) struct Debts {
    pub(super) path: PathBuf,
    /// The settings of the table that they come from.
    pub(super) source: Builder,
    pub(super) seed: u128,
    pub(super) taken_at: Ticks,
    /// How far that time was behind the wall clock.
    pub(super) lag: Ticks,
    /// The quota then in force, and its rule.
    pub(super) quota: Quota,
    pub(super) rule: Rule,
    pub(super) shared_word: u64,
    /// In words: of the keys, the lockouts and the floors.
    lengths: [usize; 3],
    body: Vec<u8>,
}

/// How far `time` is behind the wall clock, in a life that began at `origin`. After that clock has
/// stepped forward, a table takes months to catch up. Less than a second counts as nothing.
pub(super) fn lag_of(origin: i128, time: impl FnOnce() -> Ticks) -> Ticks {
    let by_wall = Clock::os().unix_time().as_nanos() as i128 - origin;
    let lag = (by_wall * i128::from(TICKS_PER_NANO) - i128::from(time())).min(END_OF_LIFE.into());
    if lag < i128::from(TICKS_PER_NANO) * 1_000_000_000 { 0 } else { lag as Ticks }
}

/// Lists the debts under `rule`, which is the quota's, while checks and quota changes go on.
pub(super) fn list<H: Host>(engine: Engine<'_, H>, quota: Quota, rule: &Rule) -> Vec<u8> {
    let (region, now) = (engine.0.region(), engine.0.now());
    let (mut body, mut ends) = (vec![[0; 8]; HEAD_WORDS], [0; 3]);
    let changes = region.header.rules.changes();
    let current = (engine.own_rule().terms() == rule.terms()).then_some(Epoch::after(changes));
    // The word under `rule` if it holds a debt. `None` if the cell is out of date.
    let owed = |cell: Cell, ring: Ring<'_>| {
        let (word, state) = (cell.word(), State { word: cell.word(), ring, now });
        if cell.epoch() == Epoch::PLAN {
            let is_owed = engine.0.config().first_rule.idle_at(word, ring) > now;
            return Some(is_owed.then_some(word | PLAN));
        }
        if current == Some(cell.epoch()) && region.header.rules.changes() == changes {
            return Some((rule.idle_at(word, ring) > now).then_some(word));
        }
        let old = engine.rule_of(cell.epoch())?;
        // A log's word is the same under any quota, and may have units unwritten.
        let keeps_word = old.terms() == rule.terms() || matches!(old, Rule::Log(_));
        let carried = || if keeps_word { word } else { rule.carry_over(&old, state).0 };
        Some((old.idle_at(word, ring) > now).then(carried))
    };
    let list_key = |slot: Slot, body: &mut Vec<Word>| {
        let (table, start) = (&region.table, body.len());
        for _ in 0..READS_OF_A_KEY {
            let (Some((tag, cell, plain)), ring) = (engine.tenant(slot), table.ring(slot)) else {
                // A key that was displaced is in its floor, and the ring that was read is not its own.
                return body.truncate(start);
            };
            let Some(word) = owed(plain, ring) else { continue };
            body.truncate(start);
            if let Some(word) = word {
                body.extend([tag, word].map(u64::to_le_bytes));
                body.extend((0..ring.0.len()).map(|index| ring.get(index).to_le_bytes()));
            }
            if table.cell(slot).load() == cell {
                break;
            }
        }
    };
    region.table.slots().for_each(|slot| list_key(slot, &mut body));
    ends[0] = body.len();
    if let (Some(table), Some(strikes)) = (&region.lockouts, engine.0.config().strikes) {
        let tenants = table.slots().filter_map(|slot| table.tenant(slot));
        let owing = tenants.filter(|(_, cell)| strikes.idle_at(cell.word()) > now);
        body.extend(owing.flat_map(|(tag, cell)| [tag, cell.word()].map(u64::to_le_bytes)));
    }
    ends[1] = body.len();
    engine.for_each_floor(|holder, debt, read_by, now| {
        let word = read_by.write_floor(debt, now);
        let own = || rule.write_floor(rule.carry_floor(read_by, word, now), now);
        let (index, word) = match holder {
            Holder::Spilled(index) => (index, own()),
            Holder::Floor(home, Class::Own) => (region.spilled.len() + home, own()),
            Holder::Floor(home, Class::Plans) => (region.spilled.len() + home, word | PLAN),
        };
        body.extend([index as u64, word].map(u64::to_le_bytes));
    });
    ends[2] = body.len();
    // Read last, so that no charge in the list is later.
    let taken_at = engine.0.now();
    let [count, period, burst] = quota.numbers();
    let [keys, lockouts, floors] =
        [ends[0] - HEAD_WORDS, ends[1] - ends[0], ends[2] - ends[1]].map(|words| words as u64);
    let shared = region.header.shared_cell.load().word();
    let head = [taken_at, count, period, burst, shared, keys, lockouts, floors];
    body[..HEAD_WORDS].copy_from_slice(&head.map(u64::to_le_bytes));
    body.into_flattened()
}

impl Debts {
    pub(super) fn read(opened: &Opened, source: Builder) -> Result<Self, Error> {
        // A floor is one word in the table and up to four in the list. All else is no larger there.
        let longest = source.layout()?.words().saturating_mul(32);
        let body = saved::read_body(opened, longest.saturating_add(4_096))?;
        Ok(Self { lag: opened.preamble.bearing[0], ..Self::new(opened, source, body)? })
    }

    pub(super) fn new(opened: &Opened, source: Builder, body: Vec<u8>) -> Result<Self, Error> {
        let (path, seed) = (opened.path.clone(), opened.preamble.seed);
        let malformed = || damage(&path, "its lists do not add up");
        let (head, lists) = body.as_chunks().0.split_first_chunk().ok_or_else(malformed)?;
        let head: [u64; HEAD_WORDS] = head.map(u64::from_le_bytes);
        let [taken_at, count, period, burst, shared, lengths @ ..] = head;
        let quota = source.quota().with_numbers([count, period, burst]);
        let rule = source.shape.later_rule(quota).map_err(|error| damage(&path, error))?;
        let lengths = lengths.map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let widths = [2 + rule.ring_words(), 2, 2];
        if lengths.into_iter().fold(0, usize::saturating_add) != lists.len()
            || lengths.iter().zip(widths).any(|(length, width)| !length.is_multiple_of(width))
        {
            return Err(malformed());
        }
        let (taken_at, shared_word) = (taken_at.min(END_OF_LIFE), shared & MAX_WORD);
        Ok(Self { path, source, seed, taken_at, lag: 0, quota, rule, shared_word, lengths, body })
    }

    fn records(
        &self,
        list: usize,
        width: usize,
    ) -> impl ExactSizeIterator<Item = (u64, u64, &[Word])> {
        let start = HEAD_WORDS + self.lengths[..list].iter().sum::<usize>();
        let words = &self.body.as_chunks().0[start..][..self.lengths[list]];
        words
            .chunks_exact(width)
            .map(|it| (u64::from_le_bytes(it[0]), u64::from_le_bytes(it[1]), &it[2..]))
    }

    /// Each key's tag, word and ring.
    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = (u64, u64, &[Word])> {
        self.records(0, 2 + self.rule.ring_words())
    }

    /// Each key's tag and word.
    pub(super) fn lockouts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.records(1, 2).map(|(tag, word, _)| (tag, word & MAX_WORD))
    }

    /// Where each debt of keys without a slot was kept, in a table of `floors` floors, and its word.
    pub(super) fn floors(&self, floors: usize) -> impl Iterator<Item = (Holder, u64)> {
        self.records(2, 2).filter_map(move |(index, word, _)| {
            let (index, class) = (index.try_into().ok()?, class_of(word));
            let holder = match usize::checked_sub(index, self.source.spilled) {
                None => Holder::Spilled(index),
                Some(home) => (home < floors).then_some(Holder::Floor(home, class))?,
            };
            Some((holder, word & MAX_WORD))
        })
    }
}

pub(super) fn class_of(listed_word: u64) -> Class {
    if listed_word & PLAN == 0 { Class::Own } else { Class::Plans }
}
