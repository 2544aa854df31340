//! Limiters that are mapped from a file or saved in one.

mod debts;
#[cfg(target_os = "linux")]
mod mapped;
mod restore;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::builder::Purpose;
use crate::clock::{Home, SharedTime, Timeline};
use crate::key::KeyHasher;
use crate::storage::Storage;
use crate::storage::file::{self, Kind, Opened, Preamble, SettingsWords, damage, mismatch, saved};
use crate::{Builder, ClockSource, Error, GlobalLimiter, Limiter};
use debts::Debts;

/// The paths that a builder was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Paths {
    pub(super) mapped: Option<PathBuf>,
    saved: Option<PathBuf>,
    inherited: Option<PathBuf>,
}

/// What a limiter keeps in order to save itself.
pub(super) struct Saving {
    path: PathBuf,
    version: u64,
    settings: SettingsWords,
}

impl Builder {
    /// Keeps the table in a file, which is made if it is not there. Every process that names the
    /// path shares the one limiter, and any of them may die or stop at any time. Linux only.
    ///
    /// Put the file on a tmpfs, such as `/dev/shm` or `/run`. The limiter is
    /// [adjustable](Self::adjustable), and if the file has another quota, `build` changes that for
    /// all. Any other difference is an error: see [`inherit_from`](Self::inherit_from).
    ///
    /// ```
    /// # #[cfg(target_os = "linux")] {
    /// use ratecell::{Limiter, Quota};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = directory.path().join("logins");
    /// let worker = || Limiter::builder(Quota::per_hour(1), 10_000).mapped(&path).build();
    /// assert!(worker()?.check("ann").is_allowed());
    /// assert!(!worker()?.check("ann").is_allowed());
    /// # }
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn mapped(mut self, path: impl AsRef<Path>) -> Self {
        self.paths.mapped = Some(path.as_ref().into());
        self.adjustable()
    }

    /// Starts from the debts in a file if there is one, and lets [`Limiter::save`] replace it. The
    /// time since it was saved counts as refill. Its other settings need not be the same.
    ///
    /// With [`mapped`](Self::mapped), it is read only when the mapped file has to be made.
    ///
    /// ```
    /// use ratecell::{Limiter, Quota};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = directory.path().join("logins");
    /// let start = || Limiter::builder(Quota::per_hour(1), 10_000).saved_in(&path).build();
    /// let limiter = start()?;
    /// assert!(limiter.check("ann").is_allowed());
    /// limiter.save()?;
    /// assert!(!start()?.check("ann").is_allowed());
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn saved_in(mut self, path: impl AsRef<Path>) -> Self {
        self.paths.saved = Some(path.as_ref().into());
        self
    }

    /// If this limiter's own file is not there yet, starts from the debts in another, mapped or
    /// saved, if that is there. This is how a mapped table gets another capacity or algorithm.
    ///
    /// Given the path of [`mapped`](Self::mapped) itself, it replaces a file whose settings differ.
    /// Either way, processes that have the old file open keep counting there, apart from the rest.
    pub fn inherit_from(mut self, path: impl AsRef<Path>) -> Self {
        self.paths.inherited = Some(path.as_ref().into());
        self
    }

    pub(super) fn build_with_files(mut self) -> Result<Limiter, Error> {
        // The working directory may change before a save.
        let Paths { mapped, saved, inherited } = &mut self.paths;
        for path in [mapped, saved, inherited].into_iter().flatten() {
            *path =
                std::path::absolute(&path).map_err(|error| file::failure("use", path, error))?;
        }
        match &self.paths.mapped {
            Some(path) if self.paths.saved.as_ref() == Some(path) => Err(Error::new(format!(
                "{} cannot be both mapped and saved in; name two files",
                path.display()
            ))),
            Some(path) => self.build_mapped(path),
            None => {
                let home = Arc::new(CachePadded::new(SharedTime::default()));
                let debts = self.find_debts()?;
                let builder = self.with_room_for(debts.as_ref());
                builder.start_from(debts, home, Storage::on_heap(&builder.layout()?)?)
            }
        }
    }

    /// The debts for a new table to start with.
    fn find_debts(&self) -> Result<Option<Debts>, Error> {
        let Paths { mapped, saved, inherited } = &self.paths;
        let mut found = None;
        if let Some(path) = saved {
            // A predecessor's debts are newer than those that it saved.
            found = saved::find(path)?.filter(|_| self.inherited_seed().is_none());
        }
        if let Some(path) = inherited.as_ref().filter(|_| mapped.is_some() || found.is_none()) {
            // And so are those in a table that may be in use.
            let is_needed = |opened: &Opened| found.is_none() || opened.is_of_this_boot();
            let newer = match file::open(path, false)?.filter(is_needed) {
                Some(opened) if opened.preamble.kind == Kind::Mapped => file::open(path, true)?,
                other => other,
            };
            found = newer.or(found);
        }
        let Some(opened) = found else { return Ok(None) };
        let stored = Self::stored_in(&opened, self.purpose)?.clock(self.clock.clone());
        match opened.preamble.kind {
            Kind::Saved => Debts::read(&opened, stored).map(Some),
            Kind::Mapped => stored.debts_in_mapped(opened).map(Some),
        }
    }

    /// The settings that a file was made with. It must have been made for `purpose`.
    fn stored_in(Opened { path, preamble, .. }: &Opened, purpose: Purpose) -> Result<Self, Error> {
        let mut stored = Self::from_words(&preamble.settings)
            .ok_or_else(|| damage(path, "it has settings that do not exist"))?
            .map_err(|cause| cause.within(path.display()))?;
        stored.shape.origin = preamble.origin.into();
        stored.layout().map_err(|error| damage(path, error))?;
        let [has, wants] = [stored.purpose, purpose].map(|purpose| match purpose {
            Purpose::Keys => "a limiter with keys",
            Purpose::OneKey => "a limiter without keys",
            Purpose::LockoutsAlone => "a policy's bans",
        });
        match has == wants {
            true => Ok(stored),
            false => Err(mismatch(path, format_args!("holds {has}, not {wants}"))),
        }
    }

    /// Spill cells of version 1 go from table to table until they are paid off.
    fn with_room_for(&self, debts: Option<&Debts>) -> Self {
        let spilled = debts.map_or(self.spilled, |debts| debts.spill_cells_needed(&self.clock));
        Self { spilled, ..self.clone() }
    }

    fn inherited_seed(&self) -> Option<u128> {
        self.predecessor.as_ref()?.shared.hasher.stable_seed()
    }

    /// Makes a new limiter in zeroed memory that nobody else can see yet.
    fn start_from(
        &self,
        debts: Option<Debts>,
        home: Arc<dyn Home>,
        storage: Storage,
    ) -> Result<Limiter, Error> {
        let seed = (debts.as_ref().map(|debts| debts.seed))
            .or(self.inherited_seed())
            .or(self.seed.map(u128::from))
            .unwrap_or_else(|| u128::from(file::random()) << 64 | u128::from(file::random()));
        home.time().begin(&self.clock)?;
        if let Some(debts) = debts.as_ref().filter(|debts| debts.life_can_go_on(&self.clock)) {
            home.time().resume(&self.clock, debts.source.shape.origin as i64, debts.taken_at)?;
        }
        let timeline = Timeline::join(self.clock.clone(), home)?;
        let limiter = self.assemble(timeline, KeyHasher::stable(seed), storage)?.formatted();
        debts.map(|debts| debts.restore_into(&limiter, self)).transpose()?;
        Ok(limiter)
    }

    pub(super) fn saving(&self) -> Option<Saving> {
        self.paths.saved.clone().map(|path| Saving {
            path,
            version: self.file_version(),
            settings: self.to_words(),
        })
    }
}

#[cfg(not(target_os = "linux"))]
impl Builder {
    fn needs_linux<T>(path: &Path) -> Result<T, Error> {
        let message =
            format!("only Linux can map a table such as {}; `saved_in` works here", path.display());
        Err(Error::of(crate::ErrorKind::Unsupported, message))
    }

    fn build_mapped(&self, path: &Path) -> Result<Limiter, Error> {
        Self::needs_linux(path)
    }

    fn debts_in_mapped(self, opened: Opened) -> Result<Debts, Error> {
        Self::needs_linux(&opened.path)
    }

    fn open(path: &Path) -> Result<Limiter, Error> {
        Self::needs_linux(path)
    }
}

impl Limiter {
    /// Joins the table that [`Builder::mapped`] made at `path`, with the settings and the quota
    /// that it has.
    ///
    /// # Errors
    /// If there is no such table, or the file is damaged or another user's.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Builder::open(path.as_ref())
    }

    /// Writes every debt and lockout to the file named by [`Builder::saved_in`], while checks go
    /// on. The file is replaced in one step, and is on the disk when this returns.
    ///
    /// # Errors
    /// If there is no such path, it cannot be written, or another kind of file is there. The old
    /// file is then as it was.
    pub fn save(&self) -> Result<(), Error> {
        let (Some(Saving { path, version, settings }), Some(seed)) =
            (&self.shared.saving, self.shared.hasher.stable_seed())
        else {
            return Err(Error::new("to be saved, a limiter must be built with `.saved_in(path)`"));
        };
        let quota = self.engine().current_quota().unwrap_or(self.shared.shape.settings.quota);
        let rule = self.shared.shape.later_rule(quota)?;
        let timeline = &self.shared.timeline;
        let lag = match self.clock_source() {
            ClockSource::CpuCounter | ClockSource::Os | ClockSource::Cached => {
                debts::lag_of(timeline.origin(), || timeline.now())
            }
            _ => 0,
        };
        let preamble = Preamble {
            version: *version,
            kind: Kind::Saved,
            seed,
            origin: timeline.origin() as i64,
            boot_id: 0,
            file_id: 0,
            clock_kind: 0,
            bearing: [lag, timeline.now()],
            settings: *settings,
        };
        saved::write(path, preamble, || debts::list(self.engine(), quota, &rule))
    }
}

impl GlobalLimiter {
    /// As [`Limiter::save`].
    ///
    /// # Errors
    /// As there.
    pub fn save(&self) -> Result<(), Error> {
        self.0.save()
    }
}
