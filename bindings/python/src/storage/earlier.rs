//! Counts in the files of the first release: `marks`, `counts` and `log-LIMIT-EXPIRY`.
//!
//! Nothing is copied. The old counts are read beside the new ones until time has paid them off, and
//! a fixed window that is open there stays there to its end. Then the files are removed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ratecell::{Algorithm, Builder, Clock, Error, Limiter, Quota, WhenFull};

use super::budget::Usage;
use super::tally::{NotStarted, Pool, Tallies};
use super::terms::{MOST, Terms, whole_seconds};
use super::windows::{Layout, Name};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum File {
    /// For each fixed window that is open, a tally whose number is the window's *mark*.
    Marks,
    /// Tallies under a key and a mark, or under a key and a sliding window's number.
    Counts,
    Log(Terms),
}

impl File {
    fn named(name: &str) -> Option<Self> {
        match name {
            "marks" => Some(Self::Marks),
            "counts" => Some(Self::Counts),
            _ => {
                let (limit, seconds) = name.strip_prefix("log-")?.split_once('-')?;
                let period = Duration::from_secs(seconds.parse().ok()?);
                Some(Self::Log(Terms { limit: limit.parse().ok()?, period }))
            }
        }
    }

    /// The least capacity joins a file of any size.
    fn builder(self) -> Builder {
        match self {
            Self::Marks => Pool::builder(Duration::from_millis(1), 1),
            Self::Counts => Pool::builder(Duration::from_secs(1), 1),
            Self::Log(Terms { limit, period }) => Limiter::builder(Quota::new(limit, period), 1)
                .algorithm(Algorithm::SlidingWindowLog)
                .when_full(WhenFull::Deny),
        }
    }
}

#[derive(Default)]
pub(super) struct Earlier {
    /// The files that have counts.
    files: BTreeMap<File, Pool>,
    /// Whether the directory has any of the files, with counts or not.
    pub(super) is_present: bool,
}

impl Earlier {
    /// Opens the files that have counts, and removes those that have none and that nobody has open.
    /// This reads each file whole.
    pub(super) fn review(&mut self, directory: &Path, clock: &Clock) -> Result<(), Error> {
        self.files.retain(|_, pool| pool.table.keys_in_debt() > 0);
        self.is_present = !self.files.is_empty();
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let file = entry.file_name().to_str().and_then(File::named);
            let Some(file) = file.filter(|file| !self.files.contains_key(file)) else { continue };
            let path = entry.path();
            let table = file.builder().clock(clock.clone()).mapped(&path).build()?;
            if table.keys_in_debt() > 0 {
                self.files.insert(file, Pool::new(table));
            } else {
                drop(table);
                if Limiter::is_open(&path) == Ok(false) && fs::remove_file(&path).is_ok() {
                    continue;
                }
            }
            self.is_present = true;
        }
        Ok(())
    }

    /// Gives the number of keys that had counts.
    pub(super) fn clear(&self) -> Result<usize, Error> {
        let mut keys = 0;
        for (file, Pool { table, .. }) in &self.files {
            // A key with a mark has a count too.
            keys += if *file == File::Marks { 0 } else { table.keys_in_debt() };
            table.control()?.clear();
        }
        Ok(keys)
    }

    #[inline]
    pub(super) fn of<'a>(&'a mut self, name: Name<'a>) -> Inherited<'a> {
        if self.files.is_empty() { Inherited::Nothing } else { self.find(name).unwrap_or_default() }
    }

    /// A tally's life is part of its key, so these are the lives that the first release gave them.
    #[cold]
    fn find<'a>(&'a mut self, Name { key, layout, terms }: Name<'a>) -> Option<Inherited<'a>> {
        let mut lasting = |file, steps| self.files.get_mut(&file)?.lasting(steps).ok();
        Some(match layout {
            Layout::Fixed => Inherited::Fixed {
                key,
                marks: lasting(File::Marks, terms.period.as_nanos().div_ceil(1_000_000) as u64)?,
                counts: lasting(File::Counts, whole_seconds(terms.period) + 1)?,
            },
            Layout::Sliding => Inherited::Sliding {
                key,
                counts: lasting(File::Counts, whole_seconds(2 * terms.period) + 1)?,
            },
            Layout::Log | Layout::SubBuckets => {
                Inherited::Log { key, log: &self.files.get(&File::Log(terms))?.table }
            }
        })
    }
}

/// Where the old files would have one key's counts.
#[derive(Default)]
pub(super) enum Inherited<'a> {
    #[default]
    Nothing,
    Fixed {
        key: &'a [u8],
        marks: Arc<Tallies>,
        counts: Arc<Tallies>,
    },
    Sliding {
        key: &'a [u8],
        counts: Arc<Tallies>,
    },
    Log {
        key: &'a [u8],
        log: &'a Limiter,
    },
}

impl Inherited<'_> {
    /// Of a fixed or a moving window.
    pub(super) fn usage(&self) -> Option<Usage> {
        match self {
            Self::Fixed { key, marks, counts } => marks.get(key).map(|mark| Usage {
                used: counts.number((key, mark.number)).unwrap_or(0),
                left: mark.left,
            }),
            Self::Log { key, log } => {
                let decision = log.peek_n(key, 0);
                let used = decision.limit() - decision.remaining();
                (used > 0).then(|| Usage { used, left: decision.next_unit_after() })
            }
            Self::Sliding { .. } | Self::Nothing => None,
        }
    }

    /// Of a sliding window counter.
    pub(super) fn units(&self, period: u64) -> u64 {
        match self {
            Self::Sliding { key, counts } => counts.number((key, period)).unwrap_or(0),
            _ => 0,
        }
    }

    /// Counts a hit if the key has a fixed window open here, and gives the count.
    pub(super) fn add_to_open_window(&self, amount: u64) -> Option<u64> {
        let Self::Fixed { key, marks, counts } = self else { return None };
        let tally = (key, marks.number(key)?);
        let before = counts.number(tally);
        let kept = amount.min(MOST.saturating_sub(before.unwrap_or(0)));
        let sum = match before.is_none().then(|| counts.start(tally, kept)) {
            Some(Ok(_)) => kept,
            Some(Err(NotStarted::NoRoom)) => MOST,
            Some(Err(NotStarted::Taken)) | None => {
                counts.add(tally, kept).map_or(MOST, |(sum, _)| sum)
            }
        };
        Some(sum.saturating_add(amount - kept))
    }

    pub(super) fn forget(&self, period: u64) {
        match self {
            Self::Fixed { key, marks, .. } => marks.forget(key),
            Self::Sliding { key, counts } => {
                counts.forget((key, period.wrapping_sub(1)));
                counts.forget((key, period));
            }
            Self::Log { key, log } => log.control().iter().for_each(|control| control.reset(key)),
            Self::Nothing => {}
        }
    }
}
