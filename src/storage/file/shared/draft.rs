//! A mapped file that nobody else can see until it is whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::system;
use crate::Error;
use crate::storage::file::whole::flock;
use crate::storage::file::{
    directory_of, failure, private, random, require_fit_to_replace, share_like,
};
use crate::storage::patiently;

pub(crate) struct Draft {
    pub(crate) file: File,
    target: PathBuf,
    /// Where the system allows it, a draft has no name, so a process that is killed leaves nothing.
    name: Option<PathBuf>,
}

fn spare_name(target: &Path) -> PathBuf {
    target.with_file_name(format!(".ratecell-{:016x}.tmp", random()))
}

impl Draft {
    pub(crate) fn of(target: &Path) -> Result<Self, Error> {
        match system::create_nameless(directory_of(target)) {
            Some(file) => Self { file, target: target.into(), name: None }.trusted(),
            None => Self::named(spare_name(target), target),
        }
    }

    pub(crate) fn named(name: PathBuf, target: &Path) -> Result<Self, Error> {
        let file = private().create_new(true).open(&name);
        let file = file.map_err(|error| failure("create", target, error))?;
        Self { file, target: target.into(), name: Some(name) }.trusted()
    }

    fn trusted(self) -> Result<Self, Error> {
        require_fit_to_replace(&self.file, &self.target).map(|()| self)
    }

    /// Where the file can be opened now, if it has a name, and then where it is meant to be.
    pub(crate) fn paths(&self) -> [&Path; 2] {
        [self.name.as_ref().unwrap_or(&self.target), &self.target]
    }

    /// Leaves the file under its name, for the caller to rename or remove.
    #[cfg(feature = "policy")]
    pub(crate) fn keep(mut self) {
        self.name = None;
    }

    /// Fails if `name` is taken.
    pub(crate) fn link(&self, name: &Path) -> io::Result<()> {
        match &self.name {
            Some(own) => fs::hard_link(own, name),
            None => system::link(&self.file, name),
        }
    }

    /// Takes the target's place in one step, with its group and mode as far as that is allowed.
    pub(crate) fn replace(mut self) -> io::Result<()> {
        share_like(&self.file, &self.target)?;
        let name = self.name.clone().unwrap_or_else(|| spare_name(&self.target));
        if self.name.is_none() {
            self.link(&name)?;
            self.name = Some(name.clone());
        }
        fs::rename(name, &self.target)?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::remove_file(name);
        }
    }
}

/// Runs `create` while no other process makes a table in that directory, so that workers which start
/// together need room for only one. That is all the lock is for, so it is soon given up on.
pub(crate) fn alone_beside<T>(path: &Path, create: impl FnOnce() -> T) -> T {
    let Ok(directory) = File::open(directory_of(path)) else { return create() };
    let _ = patiently(format_args!("making {}", path.display()), Duration::from_secs(1), || {
        let locked = flock(&directory, libc::LOCK_EX | libc::LOCK_NB);
        Ok((!locked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)).then_some(()))
    });
    let result = create();
    // Closing would not do, if a child forked meanwhile has the descriptor too.
    let _ = flock(&directory, libc::LOCK_UN);
    result
}
