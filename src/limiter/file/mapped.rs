//! Making, joining and replacing a mapped file.
//!
//! A file gets its name only when it is whole, so a maker that dies or stops harms nobody, and of
//! two makers the second joins the first's. A file is replaced by whoever has its turn for changes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use super::debts::{self, Debts};
use crate::clock::{Home, SPAN, SharedTime, Timeline};
use crate::engine::{CachedRule, Host, Region};
use crate::key::KeyHasher;
use crate::limiter::builder::Purpose;
use crate::platform::sync::Ordering;
use crate::storage::Storage;
use crate::storage::file::{
    self, Draft, Kind, Mapping, Opened, Preamble, Seat, absence, boot_id, damage, failure,
    mismatch, refusal,
};
use crate::{Builder, Clock, Error, ErrorKind, Limiter, Quota, WhenFull, time};

/// Each further attempt means that another process has made, replaced or removed the file.
const ATTEMPTS: usize = 16;

impl Builder {
    pub(super) fn build_mapped(&self, path: &Path) -> Result<Limiter, Error> {
        until_settled(path, || match open_mapped(path)? {
            Some(opened) => with_turn_to_upgrade(opened, |it| self.join_or_replace(it, path)),
            None => Mapping::alone_beside(path, || self.create(path)),
        })
    }

    pub(super) fn open(path: &Path) -> Result<Limiter, Error> {
        until_settled(path, || {
            with_turn_to_upgrade(
                open_mapped(path)?.ok_or_else(|| absence(path))?,
                Self::join_as_stored,
            )
        })
    }

    fn join_as_stored(opened: Opened) -> Result<Option<Limiter>, Error> {
        let mut stored = Self::stored_in(&opened, Purpose::Keys)?;
        if SharedTime::is_given(opened.preamble.clock_kind) {
            stored.clock = wall_clock();
        }
        let spills_into_cells = opened.preamble.version == 1 && stored.spilled > 0;
        let must_replace = opened.preamble.boot_id != boot_id()?
            || spills_into_cells && Seat::are_all_free(&opened.file);
        let when_full = if spills_into_cells { WhenFull::Spill } else { stored.when_full };
        let file = MappedFile::new(opened, stored)?;
        match must_replace {
            true => file.stored.clone().when_full(when_full).replace(&file, file.view()?.quota()),
            false => file.join().map(Some),
        }
    }

    pub(super) fn debts_in_mapped(self, opened: Opened) -> Result<Debts, Error> {
        let file = MappedFile::new(opened, self)?;
        file.debts(&file.view()?)
    }

    /// `None`, here and below, if another process has changed what is at `path`.
    fn join_or_replace(&self, opened: Opened, path: &Path) -> Result<Option<Limiter>, Error> {
        let mut stored = Self::stored_in(&opened, self.purpose)?;
        (stored.clock, stored.paths) = (self.clock.clone(), self.paths.clone());
        let lacks_floors = (stored.when_full, self.when_full) == (WhenFull::Deny, WhenFull::Spill);
        let when_full = if lacks_floors { self.when_full } else { stored.when_full };
        let mut differences = stored.clone().when_full(when_full).differences_from(self);
        if let Err(error) = stored.shape.later_rule(self.quota()) {
            differences.extend(differences.is_empty().then(|| error.to_string()));
        }
        let may_replace = self.paths.inherited.as_deref() == Some(path);
        if !differences.is_empty() && !may_replace {
            return Err(mismatch(
                path,
                format_args!(
                    "has other settings: {}. To replace it and keep its debts, add `.inherit_from` \
                     with this path; or name another file",
                    differences.join(", and ")
                ),
            ));
        }
        // After a restart the old clock is gone, and a power cut may have torn the file.
        let must_replace = !differences.is_empty()
            || opened.preamble.boot_id != boot_id()?
            // While others count in the file, a new one would give each key a second budget.
            || lacks_floors && Seat::are_all_free(&opened.file);
        let file = MappedFile::new(opened, stored)?;
        if must_replace {
            return self.replace(&file, self.quota());
        }
        let limiter = match file.join() {
            // It keeps time with another kind of clock.
            Err(error) if error.kind() == ErrorKind::Mismatch && may_replace => {
                return self.replace(&file, self.quota());
            }
            joined => joined?,
        };
        if limiter.quota != self.quota() {
            limiter.control()?.set_quota(self.quota())?;
        }
        limiter.caught_up(path).map(Some)
    }

    fn create(&self, path: &Path) -> Result<Option<Limiter>, Error> {
        if fs::symlink_metadata(path).is_ok() {
            return Ok(None);
        }
        let (draft, limiter) = self.draft(self.find_debts()?, path)?;
        match draft.link(path) {
            Ok(()) => Ok(Some(limiter)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(failure("create", path, error)),
        }
    }

    fn replace(&self, old: &MappedFile, quota: Quota) -> Result<Option<Limiter>, Error> {
        let (Opened { path, file, .. }, view) = (&old.opened, old.view()?);
        let identity = |file: io::Result<fs::Metadata>| file.map(|it| (it.dev(), it.ino())).ok();
        view.in_turn(|| {
            if identity(fs::symlink_metadata(path)) != identity(file.metadata()) {
                return Ok(None);
            }
            let debts = old.debts(&view)?;
            // A log keeps the rings that it was built with, even if its quota is lower by now.
            let keeps_rings = debts.rule.ring_words() > 0;
            let mut builder = self.clone();
            builder.shape.settings.quota = if keeps_rings { self.quota() } else { quota };
            let (draft, limiter) = builder.draft(Some(debts), path)?;
            limiter.control()?.set_quota(quota)?;
            draft.replace().map_err(|error| failure("replace", path, error))?;
            limiter.caught_up(path).map(Some)
        })?
    }

    fn draft(&self, debts: Option<Debts>, path: &Path) -> Result<(Draft, Limiter), Error> {
        let failed = |error| failure("create", path, error);
        let builder = self.with_room_for(debts.as_ref());
        let (boot_id, file_id, layout) = (boot_id()?, file::random(), builder.layout()?);
        let draft = Draft::of(path).map_err(failed)?;
        let mapping = Arc::new(Mapping::create(&draft.file, &layout, path)?);

        let seat = Seat::take(&draft.file, file_id, mapping.clone()).map_err(failed)?;
        let storage = Storage::shared(seat, &layout);
        let limiter = builder.start_from(debts, mapping.clone(), storage)?;
        let preamble = Preamble {
            version: builder.file_version(),
            kind: Kind::Mapped,
            seed: limiter.hasher.stable_seed().unwrap_or_default(),
            origin: limiter.shared.timeline.origin() as i64,
            boot_id,
            file_id,
            clock_kind: mapping.time().kind(),
            bearing: mapping.time().bearing(),
            settings: builder.to_words(),
        };
        Mapping::write_preamble(&draft.file, preamble).map_err(failed)?;
        Ok((draft, limiter))
    }
}

/// A file that is there already, with the settings that it was made with.
struct MappedFile {
    opened: Opened,
    stored: Builder,
    mapping: Arc<Mapping>,
}

impl MappedFile {
    /// Checks all that can be checked before anything is written.
    fn new(opened: Opened, stored: Builder) -> Result<Self, Error> {
        let (Opened { path, preamble, .. }, layout) = (&opened, stored.layout()?);
        let mapping = Arc::new(Mapping::join(&opened, &layout)?);
        if !mapping.time().is_sound(preamble.clock_kind, preamble.origin) {
            return Err(damage(path, "its time is out of range"));
        }
        let region = Region::over(mapping.region_words(), &layout);
        // Acquire: with `format`.
        if region.header.version.load(Ordering::Acquire) != Region::VERSION {
            return Err(damage(path, "its table has no header"));
        }
        let rule_for = |numbers| stored.shape.later_rule(stored.quota().with_numbers(numbers)).ok();
        let rules = &region.header.rules;
        if !rules.is_sound(rule_for) || !mapping.has_seated(rules.changer()) {
            return Err(damage(path, "its quota is garbled"));
        }
        Ok(Self { opened, stored, mapping })
    }

    fn join(&self) -> Result<Limiter, Error> {
        let Opened { path, preamble, .. } = &self.opened;
        if !self.mapping.time().follows_from(preamble.bearing) {
            return Err(damage(path, "its time does not follow from when it was made"));
        }
        let timeline = Timeline::join(self.stored.clock.clone(), self.mapping.clone())
            .map_err(|error| mismatch(path, format_args!("cannot be joined: {error}")))?;
        self.attach(timeline).inspect(|limiter| limiter.engine().finish_abandoned_change())
    }

    /// The table for reading only. If it kept the system's time, which may be another boot's, its
    /// clock shows the last time that the file has seen.
    fn view(&self) -> Result<Limiter, Error> {
        let Preamble { origin, clock_kind, .. } = self.opened.preamble;
        let mapping = self.mapping.clone();
        let last_seen = move || {
            let nanos = origin.saturating_add_unsigned(time::nanos(mapping.time().last_seen()));
            Duration::from_nanos(nanos.max(0) as u64)
        };
        let clock = match SharedTime::is_given(clock_kind) {
            false => Clock::from_fn(last_seen),
            true if self.stored.clock.is_system() => wall_clock(),
            true => self.stored.clock.clone(),
        };
        self.attach(Timeline::resume(clock, origin)?)
    }

    fn attach(&self, timeline: Timeline) -> Result<Limiter, Error> {
        let Self { opened: Opened { path, file, preamble, .. }, stored, mapping } = self;
        let seat = Seat::take(file, preamble.file_id, mapping.clone())
            .map_err(|error| failure("lock", path, error))?;
        let storage = Storage::shared(seat, &stored.layout()?);
        stored.assemble(timeline, KeyHasher::stable(preamble.seed), storage)?.caught_up(path)
    }

    fn debts(&self, view: &Limiter) -> Result<Debts, Error> {
        let Self { opened, stored, mapping } = self;
        let current = view.clone().caught_up(&opened.path)?;
        let body = debts::list(current.engine(), current.quota, &current.cached.rule);
        let mut debts = Debts::new(opened, stored.clone(), body)?;
        if SharedTime::is_given(opened.preamble.clock_kind) {
            return Ok(debts);
        }
        if opened.is_of_this_boot() {
            debts.lag = debts::lag_of(stored.shape.origin, || mapping.time().bearing()[1]);
        } else {
            // A charge may be dated anywhere in the last span, and a reboot takes longer than one.
            debts.taken_at = (debts.taken_at + SPAN).min(time::END_OF_LIFE);
        }
        Ok(debts)
    }
}

fn until_settled(
    path: &Path,
    attempt: impl Fn() -> Result<Option<Limiter>, Error>,
) -> Result<Limiter, Error> {
    let limiter = (0..ATTEMPTS).find_map(|_| attempt().transpose());
    limiter
        .unwrap_or_else(|| Err(refusal(path, "keeps being removed or replaced while it is opened")))
}

/// A file of version 1 has no floors, and is replaced by the first process that finds it unused. So
/// processes open it in turn, or one could join it just after another has found it so.
fn with_turn_to_upgrade(
    opened: Opened,
    join: impl FnOnce(Opened) -> Result<Option<Limiter>, Error>,
) -> Result<Option<Limiter>, Error> {
    if opened.preamble.version > 1 {
        return join(opened);
    }
    Mapping::alone_beside(&opened.path, || open_mapped(&opened.path)?.map_or(Ok(None), join))
}

fn wall_clock() -> Clock {
    Clock::from_fn(|| Clock::os().unix_time())
}

fn open_mapped(path: &Path) -> Result<Option<Opened>, Error> {
    match file::open(path, true)? {
        Some(opened) if opened.preamble.kind != Kind::Mapped => {
            Err(refusal(path, "is a saved table, not a mapped one; load it with `saved_in`"))
        }
        found => Ok(found),
    }
}

impl Limiter {
    /// This handle under the quota now in force, so that its checks take the usual path.
    fn caught_up(self, path: &Path) -> Result<Self, Error> {
        let (shared, rules) = (&self.shared, &self.region().header.rules);
        // If another change comes between the two, the handle is merely out of date.
        let (changes, quota) = (rules.changes(), self.engine().current_quota());
        let quota = quota.ok_or_else(|| damage(path, "its quota is garbled"))?;
        let rule = shared.shape.later_rule(quota);
        let rule = rule.map_err(|error| damage(path, error))?;
        Ok(Self { cached: CachedRule::own(rule, changes, self.config()), quota, ..self })
    }
}
