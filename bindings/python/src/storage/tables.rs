//! The fixed set of tables in a directory: their sizes, and how they grow.
//!
//! A larger pool is a copy that takes the old file's place, so a charge to the old file can come too
//! late for the copy. No charge is lost by that:
//!
//! 1. The grower [announces](Notices::announce_successor) the new size, and then copies.
//! 2. A hit charges, and then looks for an announcement. If there is one, it opens the tables at that
//!    size, which waits for the copy or makes it, and charges again.
//!
//! Each has a fence between its two steps. So either the copy has the charge, or the hit sees the
//! announcement. If both, the hit counts twice, which admits nobody.
//!
//! The other tables take their sizes from the pool's, and grow after it. So they too are replaced only
//! after the announcement, and nobody goes on with the new pool and an old overflow.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ratecell::{Builder, Clock, Error, Limiter};

use super::budget::Budget;
use super::directory::{Attempt, Failure, Identity, Opened, identity};
use super::earlier::Earlier;
use super::fence;
use super::notices::Notices;
use super::overflow::{CLASSES, Class, Overflow, Share};
use super::roll::Roll;
use super::tally::Pool;
use super::windows::{Name, Window};

/// The entries of the pool for the default `capacity` of 100,000, and the keys of the other tables
/// beside that pool. Together they take just under 48 MiB.
const ENTRIES: usize = 460_000;
const KEYS_ON_ROLL: usize = 20_000;
const KEYS_IN_OVERFLOW: usize = 3_500;

/// A pool that has no room is tried at these fractions of its size. In 64 MiB, a third fits beside the
/// first release's files and later beside the whole pool, and a ninth beside a removed directory.
const FRACTIONS: [usize; 3] = [3, 9, 27];

pub(super) struct Settings {
    pub(super) directory: PathBuf,
    pub(super) capacity: usize,
    pub(super) clock: Clock,
}

/// Why a process opens the tables.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Start,
    /// Its files have been removed or replaced. It joins a pool of any size, since a growth that fails
    /// would leave it counting apart.
    Rejoin,
}

impl Settings {
    /// The file that the pool's path has now.
    pub(super) fn pool_file(&self) -> Option<Identity> {
        identity(&self.directory.join(Part::Pool.name())).ok()
    }

    fn entries(&self) -> usize {
        self.capacity.saturating_mul(ENTRIES / 1_000).div_ceil(100)
    }
}

pub(super) struct Tables {
    pool: Pool,
    overflows: Vec<Overflow>,
    roll: Roll,
    pub(super) notices: Notices,
    pub(super) earlier: Earlier,
    pub(super) opened: Opened,
}

impl Tables {
    /// Opens every file, and makes those that are missing. `user` is this process's.
    ///
    /// Lack of room is an error, unless files that will go may be holding that room: the first
    /// release's, or those of a directory that was removed. The pool is then made smaller.
    pub(super) fn open(
        settings: &Settings,
        user: u32,
        occasion: Occasion,
    ) -> Result<Self, Failure> {
        let (wanted, mut may_be_cramped) = (settings.entries(), occasion == Occasion::Rejoin);
        let failure =
            match Self::open_sized(settings, user, (wanted, occasion), &mut may_be_cramped) {
                Err(failure) if failure.lacks_room && may_be_cramped => failure,
                opened => return opened,
            };
        let smaller = FRACTIONS.into_iter().find_map(|fraction| {
            Self::open_sized(settings, user, (wanted.div_ceil(fraction), occasion), &mut false).ok()
        });
        smaller.inspect(|tables| tables.notices.note_cramped(wanted)).ok_or(failure)
    }

    /// The tables that have been announced to replace these.
    pub(super) fn open_successor(&self, settings: &Settings, user: u32) -> Result<Self, Failure> {
        let entries = self.successor().unwrap_or(self.pool.table.capacity());
        Self::open_sized(settings, user, (entries, Occasion::Start), &mut false)
    }

    fn open_sized(
        Settings { directory, clock, .. }: &Settings,
        user: u32,
        (entries, occasion): (usize, Occasion),
        may_be_cramped: &mut bool,
    ) -> Result<Self, Failure> {
        let mut attempt = Attempt::begin(directory, clock, user)?;
        let mut earlier = Earlier::default();
        earlier.review(directory, clock)?;
        *may_be_cramped |= earlier.is_present;
        let notices = Notices::new(attempt.table("notices", Notices::builder(), true)?)?;
        *may_be_cramped |= notices.is_cramped(entries);

        // The pool is made last, so that it never takes the room that the small tables need.
        let mut roll = Part::Roll.join_or_make(&mut attempt, entries)?;
        let overflows = CLASSES.map(|it| Part::Overflow(it).join_or_make(&mut attempt, entries));
        let mut overflows = overflows.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut pool = Part::Pool.join_or_make(&mut attempt, entries)?;

        while let outgrown = pool.capacity()
            && outgrown < entries
            && occasion == Occasion::Start
        {
            let larger = notices.announce_successor(outgrown, entries);
            // With the fence in `successor`.
            fence(Ordering::SeqCst);
            let grown = Part::Pool.grow(&mut attempt, larger);
            pool = grown.inspect_err(|_| notices.withdraw_successor(outgrown))?;
        }
        let parts = CLASSES.map(Part::Overflow).into_iter().zip(&mut overflows);
        for (part, table) in parts.chain([(Part::Roll, &mut roll)]) {
            // It is too late to fail, and a smaller table serves.
            if table.capacity() < part.capacity(pool.capacity())
                && let Ok(larger) = part.grow(&mut attempt, pool.capacity())
            {
                *table = larger;
            }
        }
        Ok(Self {
            pool: Pool::new(pool),
            overflows: overflows.into_iter().map(Overflow::new).collect::<Result<_, _>>()?,
            roll: Roll(roll),
            notices,
            earlier,
            opened: attempt.finish(),
        })
    }

    /// The size of the pool that has been announced to replace this one.
    pub(super) fn successor(&self) -> Option<usize> {
        // With the fence in `open_sized`.
        fence(Ordering::SeqCst);
        self.notices.successor_of(self.pool.table.capacity())
    }

    /// The `capacity` that the pool amounts to, if that is less than was asked for.
    pub(super) fn lesser_capacity(&self, settings: &Settings) -> Option<usize> {
        let entries = self.pool.table.capacity();
        (entries < settings.entries()).then(|| entries * 100 / (ENTRIES / 1_000))
    }

    /// Fails if the period is too long for a tally.
    #[inline]
    pub(super) fn budget<'a>(
        &'a mut self,
        name: Name<'a>,
        now: Duration,
    ) -> Result<Budget<'a>, Error> {
        let [counts, details] = name.layout.lives(name.terms).map(|life| self.pool.lasting(life));
        Ok(Budget {
            window: Window { name, counts: counts?, details: details? },
            share: Share::new(&self.overflows, name, name.terms),
            inherited: self.earlier.of(name),
            now,
            notices: &self.notices,
            roll: &self.roll,
            met_full_pool: Cell::new(false),
        })
    }

    /// Forgets every count, and gives the number of keys that had one.
    pub(super) fn clear(&self) -> Result<usize, Error> {
        let keys = self.roll.0.keys_in_debt() + self.earlier.clear()?;
        let overflows = self.overflows.iter().map(|overflow| &overflow.table);
        for table in [&self.roll.0, &self.pool.table].into_iter().chain(overflows) {
            table.control()?.clear();
        }
        Ok(keys)
    }
}

/// A table whose size follows from the number of entries in the pool.
#[derive(Clone, Copy)]
enum Part {
    Pool,
    Roll,
    Overflow(Class),
}

impl Part {
    fn name(self) -> String {
        match self {
            Self::Pool => "pool".into(),
            Self::Roll => "roll".into(),
            Self::Overflow(class) => format!("overflow-{}s", class.seconds),
        }
    }

    fn capacity(self, entries: usize) -> usize {
        let by_default = match self {
            Self::Pool => return entries,
            Self::Roll => KEYS_ON_ROLL,
            Self::Overflow(_) => KEYS_IN_OVERFLOW,
        };
        // In proportion, a small pool's would be too small to be of use.
        (entries.saturating_mul(by_default) / ENTRIES).max(entries.div_ceil(5).min(by_default))
    }

    fn builder(self, capacity: usize) -> Builder {
        match self {
            Self::Pool => Pool::builder(Duration::from_secs(1), capacity),
            Self::Roll => Roll::builder(capacity),
            Self::Overflow(class) => Overflow::builder(class, capacity),
        }
    }

    /// A file that is there is joined, even if it is smaller.
    fn join_or_make(self, attempt: &mut Attempt<'_>, entries: usize) -> Result<Limiter, Failure> {
        match attempt.table(&self.name(), self.builder(self.capacity(entries)), false) {
            Err(failure) if failure.is_mismatch => {
                attempt.table(&self.name(), self.builder(1), true)
            }
            joined => joined,
        }
    }

    fn grow(self, attempt: &mut Attempt<'_>, entries: usize) -> Result<Limiter, Failure> {
        attempt.table(&self.name(), self.builder(self.capacity(entries)), true)
    }
}
