//! A policy's tables as files in a directory.
//!
//! A file's name follows from the policy alone, so processes agree on it in any order of starting.
//! A mapped file's name also has the table's *shape*: all that a quota change cannot alter. During a
//! deploy that changes a shape, each version thus has a file of its own, and none replaces the other's.
//! Whoever opens one takes over the debts in the others, and a file that nobody has open is removed.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::path::{Path, PathBuf};

use crate::policy::compiled::layout::{LimitLayout, Subject};
use crate::storage::file::{failure, sweep};
use crate::{Builder, Clock, Error, Limiter, Quota, WhenFull};

const ANCHOR: &str = "policy.seed";
const MAPPED: &str = "table";
const SAVED: &str = "saved";
/// Of a limit's name in a file's, where it is only for people.
const LONGEST_LABEL: usize = 48;

#[derive(Default)]
pub(crate) struct Paths {
    pub(crate) mapped: Option<PathBuf>,
    pub(crate) saved: Option<PathBuf>,
}

pub(crate) struct Directory {
    paths: Paths,
    /// An empty table whose secret all processes share. The tables' own secret comes from it, so
    /// that debts can pass between any two, and so do files' names, which then give no key away.
    anchor: Limiter,
}

/// Which files a table is in.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Place {
    stem: String,
    shape: u64,
}

impl Directory {
    /// `None` if there are no paths.
    pub(crate) fn open(
        mut paths: Paths,
        clock: &Clock,
        seed: Option<u64>,
    ) -> Result<Option<Self>, Error> {
        if paths.is_empty() {
            return Ok(None);
        }
        for path in [&mut paths.mapped, &mut paths.saved].into_iter().flatten() {
            let mut maker = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut maker, 0o700);
            // The working directory may change before a reload.
            let made = std::path::absolute(&path)
                .and_then(|it| maker.recursive(true).create(&it).map(|()| it));
            *path = made.map_err(|error| failure("make the directory", path, error))?;
        }
        let mut anchor = Limiter::builder(Quota::per_second(1), 1)
            .when_full(WhenFull::Deny)
            .clock(clock.clone());
        if let Some(seed) = seed {
            anchor = anchor.seed(seed);
        }
        let anchor = paths.give(anchor, ANCHOR, "policy.saved-seed").build()?;
        if paths.saved.is_some() {
            anchor.save()?;
        }
        Ok(Some(Self { paths, anchor }))
    }

    /// Of a limit's table, or with `None` of the table of bans.
    pub(crate) fn place(&self, limit: Option<&LimitLayout>, builder: &Builder) -> Place {
        let hasher = &self.anchor.hasher;
        let name = limit.map_or("bans", |limit| &limit.name);
        let id = match limit.map(|limit| &limit.owner) {
            None => hasher.hash("bans"),
            Some(None) => hasher.hash(&("limit", name)),
            Some(Some(Subject::Name(client))) => hasher.hash(&("name", name, client)),
            Some(Some(Subject::Network(net))) => hasher.hash(&("network", name, net.to_string())),
        };
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let label: String = name.chars().take(LONGEST_LABEL).map(plain).collect();
        let shape = self.paths.mapped.as_ref().map_or(0, |_| hasher.hash(&builder.shape_bytes()));
        Place { stem: format!("{label}.{id:016x}"), shape }
    }

    pub(crate) fn build(&self, builder: Builder, place: &Place) -> Result<Limiter, Error> {
        let (Place { stem, shape }, builder) =
            (place, builder.seed(self.anchor.hasher.hash("tables")));
        let name = format!("{stem}.{shape:016x}.{MAPPED}");
        let own = self.paths.give(builder.clone(), &name, &place.saved_name());
        let Some(directory) = &self.paths.mapped else { return own.build() };

        let _no_sweep = sweep::Lock::against_sweeps(&directory.join(ANCHOR));
        let mut others = files_in(directory, MAPPED)?;
        others.retain(|other| other.starts_with(stem) && *other != name);
        let others = Vec::from_iter(others.iter().map(|other| directory.join(other)));
        // A new file gets exact times this way. One that is there gets only units.
        let limiter = others.iter().fold(own, Builder::inherit_from).build()?;
        for other in &others {
            let copy = builder.clone().inherit_from(other).build()?;
            limiter.inherit_debts(&copy);
            limiter.inherit_lockouts(&copy);
        }
        Ok(limiter)
    }

    /// Removes the mapped files that no process has open, as far as it can.
    pub(crate) fn sweep(&self) {
        let Some(directory) = &self.paths.mapped else { return };
        if let Some(lock) = sweep::Lock::for_sweep(&directory.join(ANCHOR)) {
            let names = files_in(directory, MAPPED).unwrap_or_default();
            names.iter().for_each(|name| lock.remove_if_unused(&directory.join(name)));
        }
    }

    /// Saves every table that it can, and removes the files of limits that are gone. `None` if
    /// there is no directory for that.
    pub(crate) fn save(&self, tables: &[(&Place, &Limiter)]) -> Option<Result<(), Error>> {
        let directory = self.paths.saved.as_ref()?;
        let saves = tables.iter().map(|(_, limiter)| limiter.save());
        Some(saves.fold(self.anchor.save(), Result::and).and_then(|()| {
            let mut kept: HashSet<_> = tables.iter().map(|(place, _)| place.saved_name()).collect();
            // During a deploy, another version may have limits that this one lacks.
            if let Some(mapped) = &self.paths.mapped {
                let saved_name =
                    |name: &String| Some(format!("{}.{SAVED}", name.rsplitn(3, '.').last()?));
                kept.extend(files_in(mapped, MAPPED)?.iter().filter_map(saved_name));
            }
            let gone = files_in(directory, SAVED)?.into_iter().filter(|name| !kept.contains(name));
            // Another process may have been first.
            gone.for_each(|name| _ = fs::remove_file(directory.join(name)));
            Ok(())
        }))
    }
}

impl Place {
    fn saved_name(&self) -> String {
        format!("{}.{SAVED}", self.stem)
    }
}

impl Paths {
    pub(crate) fn is_empty(&self) -> bool {
        self.mapped.is_none() && self.saved.is_none()
    }

    fn give(&self, mut builder: Builder, mapped_name: &str, saved_name: &str) -> Builder {
        if let Some(directory) = &self.mapped {
            builder = builder.mapped(directory.join(mapped_name));
        }
        if let Some(directory) = &self.saved {
            builder = builder.saved_in(directory.join(saved_name));
        }
        builder
    }
}

/// Only names of the form that a policy gives, since other files may lie beside them.
fn files_in(directory: &Path, kind: &str) -> Result<Vec<String>, Error> {
    let is_id = |part: &&str| part.len() == 16 && part.bytes().all(|it| it.is_ascii_hexdigit());
    let is_ours = |name: &String| match &Vec::from_iter(name.split('.'))[..] {
        [_, ids @ .., end] => *end == kind && !ids.is_empty() && ids.iter().all(is_id),
        _ => false,
    };
    let entries = fs::read_dir(directory).map_err(|error| failure("list", directory, error))?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    Ok(names.filter(is_ours).collect())
}
