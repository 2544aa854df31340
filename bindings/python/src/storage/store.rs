//! Keeps one process on the tables that the directory has now, and notes what its operator should know.

use std::time::{Duration, Instant};

use ratecell::Error;

use super::budget::Budget;
use super::directory::{Failure, Identity};
use super::tables::{Occasion, Settings, Tables};
use super::windows::Name;

/// How often the files are looked for, which takes a system call for each.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// An attempt that fails for lack of room can take tens of milliseconds.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const REVIEW_EVERY: Duration = Duration::from_secs(60);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Store {
    settings: Settings,
    /// Gives this process's user, which changes when a worker drops the rights of root.
    user: Box<dyn Fn() -> u32 + Send + Sync>,
    tables: Tables,
    look_at: Duration,
    retry_at: Duration,
    /// What the last attempt that failed found at the pool's path. Another file is tried at once.
    failed_on: Option<Identity>,
    review_at: Duration,
    warned_at: Option<Instant>,
    /// For the caller to log.
    pub(super) warnings: Vec<String>,
}

impl Store {
    pub(super) fn open(
        settings: Settings,
        user: impl Fn() -> u32 + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let tables = Tables::open(&settings, user(), Occasion::Start)?;
        let now = tables.notices.now();
        let mut store = Self {
            settings,
            user: Box::new(user),
            tables,
            look_at: now + LOOK_EVERY,
            retry_at: Duration::ZERO,
            failed_on: None,
            review_at: now + REVIEW_EVERY,
            warned_at: None,
            warnings: Vec::new(),
        };
        store.warn_if_cramped();
        Ok(store)
    }

    pub(super) fn unix_time(&self) -> Duration {
        self.settings.clock.unix_time()
    }

    pub(super) fn read<T>(
        &mut self,
        name: Name<'_>,
        read: impl Fn(&Budget<'_>) -> T,
    ) -> Result<T, Error> {
        self.follow_growth();
        self.with_budget(name, &read)
    }

    /// Makes the change again if the tables grew meanwhile, as [`tables`](super::tables) explains.
    pub(super) fn change<T>(
        &mut self,
        name: Name<'_>,
        change: impl Fn(&Budget<'_>) -> T,
    ) -> Result<T, Error> {
        loop {
            let result = self.with_budget(name, &change)?;
            if !self.follow_growth() {
                return Ok(result);
            }
        }
    }

    /// Gives the number of keys that had a count.
    pub(super) fn clear(&mut self) -> Result<usize, Error> {
        self.look_for_files(self.tables.notices.now());
        let mut keys = self.tables.clear()?;
        while self.follow_growth() {
            keys = keys.max(self.tables.clear()?);
        }
        Ok(keys)
    }

    /// Whether this process counts in the files that the directory has.
    pub(super) fn check(&mut self) -> bool {
        self.look_for_files(self.tables.notices.now());
        !self.tables.opened.is_outdated()
    }

    fn with_budget<T>(
        &mut self,
        name: Name<'_>,
        call: impl Fn(&Budget<'_>) -> T,
    ) -> Result<T, Error> {
        let mut now = self.tables.notices.now();
        if now >= self.look_at {
            self.look_for_files(now);
            now = self.tables.notices.now();
        }
        let budget = self.tables.budget(name, now)?;
        let result = call(&budget);
        if budget.met_full_pool.get() {
            self.warn_full();
        }
        Ok(result)
    }

    /// Whether this process has moved to larger tables.
    fn follow_growth(&mut self) -> bool {
        self.tables.successor().is_some()
            && self.move_to(|it| it.tables.open_successor(&it.settings, (it.user)()))
    }

    #[cold]
    fn look_for_files(&mut self, now: Duration) {
        self.look_at = now + LOOK_EVERY;
        if self.tables.opened.is_outdated() {
            if !self.move_to(|it| Tables::open(&it.settings, (it.user)(), Occasion::Rejoin)) {
                // Another process may make the files at any moment.
                self.look_at = now;
            }
        } else if self.tables.earlier.is_present && now >= self.review_at {
            self.review_at = now + REVIEW_EVERY;
            // A file that could be opened at start-up stays open while it has counts.
            let _ = self.tables.earlier.review(&self.settings.directory, &self.settings.clock);
        }
    }

    /// Whether it has moved. If not, it goes on with the tables that it has, so that no request fails.
    #[cold]
    fn move_to(&mut self, open: impl FnOnce(&Self) -> Result<Tables, Failure>) -> bool {
        let (now, pool_file) = (self.tables.notices.now(), self.settings.pool_file());
        if now < self.retry_at && pool_file == self.failed_on {
            return false;
        }
        match open(self) {
            Ok(tables) => {
                // New tables take their time from the wall clock, which may have been stepped.
                let now = tables.notices.now();
                (self.tables, self.look_at, self.retry_at) = (tables, now + LOOK_EVERY, now);
                self.warn_if_cramped();
                true
            }
            Err(failure) => {
                (self.retry_at, self.failed_on) = (now + RETRY_AFTER, pool_file);
                self.warnings.push(format!(
                    "cannot open the tables in {} again, so this process may count apart from \
                     others: {failure}",
                    self.settings.directory.display()
                ));
                false
            }
        }
    }

    fn warn_if_cramped(&mut self) {
        if let Some(capacity) = self.tables.lesser_capacity(&self.settings) {
            self.warnings.push(format!(
                "older files left {} room for a capacity of only {capacity}; it grows at the first \
                 start that finds room",
                self.settings.directory.display()
            ));
        }
    }

    #[cold]
    fn warn_full(&mut self) {
        if self.warned_at.is_none_or(|then| then.elapsed() > WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            self.warnings.push(format!(
                "the table in {} is full, so new clients get less than their limit; raise capacity",
                self.settings.directory.display()
            ));
        }
    }
}
