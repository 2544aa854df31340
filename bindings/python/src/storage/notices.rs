//! What all processes of a directory must agree on: the time, and the size of the tables.
//!
//! Each notice is a tally in a tiny table that is never full, cleared or replaced.

use std::time::Duration;

use ratecell::{Builder, Error, Limiter};

use super::tally::{NotStarted, Pool, Tallies};

const FIVE_YEARS: u64 = 5 * 365 * 24 * 3600;
/// Far longer than it takes to copy a table.
const TEN_MINUTES: u64 = 600;

const TIME: u8 = 0;
const OUTGROWN: u8 = 1;
const CRAMPED: u8 = 2;

pub(super) struct Notices {
    table: Limiter,
    lasting: Tallies,
    brief: Tallies,
}

impl Notices {
    pub(super) fn builder() -> Builder {
        Pool::builder(Duration::from_secs(1), 16)
    }

    pub(super) fn new(table: Limiter) -> Result<Self, Error> {
        let (lasting, brief) =
            (Tallies::new(&table, FIVE_YEARS)?, Tallies::new(&table, TEN_MINUTES)?);
        Ok(Self { table, lasting, brief })
    }

    /// Unix time by the table's own clock, so that a step of the wall clock refills nobody. It is the
    /// age of a tally whose number is the second in which it started.
    pub(super) fn now(&self) -> Duration {
        loop {
            if let Some(tally) = self.lasting.get(TIME) {
                let ends_at = Duration::from_secs(tally.number + FIVE_YEARS + 1);
                return ends_at.saturating_sub(tally.left);
            }
            let wall = self.table.clock().unix_time();
            if let Err(NotStarted::NoRoom) = self.lasting.start(TIME, wall.as_secs().max(1)) {
                return wall;
            }
        }
    }

    /// The size of the pool that replaces one of `entries`, if any does.
    pub(super) fn successor_of(&self, entries: usize) -> Option<usize> {
        self.brief.number((OUTGROWN, entries)).map(|larger| larger as usize)
    }

    /// Announces that a pool of `wanted` replaces that of `entries`. If somebody else has made such
    /// an announcement, theirs holds. Gives the size that holds.
    pub(super) fn announce_successor(&self, entries: usize, wanted: usize) -> usize {
        if self.successor_of(entries).is_none() {
            let _ = self.brief.start((OUTGROWN, entries), wanted as u64);
        }
        self.successor_of(entries).unwrap_or(wanted)
    }

    pub(super) fn withdraw_successor(&self, entries: usize) {
        self.brief.forget((OUTGROWN, entries));
    }

    /// Whether the pool was made smaller than `wanted` for lack of room.
    pub(super) fn is_cramped(&self, wanted: usize) -> bool {
        self.lasting.number((CRAMPED, wanted)).is_some()
    }

    pub(super) fn note_cramped(&self, wanted: usize) {
        let _ = self.lasting.start((CRAMPED, wanted), 1);
    }
}
