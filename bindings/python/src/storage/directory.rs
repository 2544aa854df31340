//! The storage's directory: who may own it, and which files this process has opened and made in it.

use std::error::Error as _;
use std::fs::{self, DirBuilder};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use ratecell::{Builder, Clock, Error, ErrorKind, Limiter};

/// Why the tables cannot be opened.
pub(super) struct Failure {
    message: String,
    pub(super) lacks_room: bool,
    /// Whether a file is sound, but has other settings.
    pub(super) is_mismatch: bool,
}

impl Failure {
    fn of_io(error: &io::Error, message: String) -> Self {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let lacks_room = matches!(error.kind(), StorageFull | QuotaExceeded);
        Self { message, lacks_room, is_mismatch: false }
    }

    fn new(message: String) -> Self {
        Self { message, lacks_room: false, is_mismatch: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (message, is_mismatch) = (error.to_string(), error.kind() == ErrorKind::Mismatch);
        match error.source().and_then(|source| source.downcast_ref()) {
            Some(cause) => Self::of_io(cause, message),
            None => Self { is_mismatch, ..Self::new(message) },
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::of_io(&error, error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = if self.lacks_room { "; make room, or lower `capacity`" } else { "" };
        write!(f, "{}{advice}", self.message)
    }
}

/// A file's device and inode.
pub(super) type Identity = (u64, u64);

/// The files that a set of tables is mapped from.
#[derive(Default)]
pub(super) struct Opened(Vec<(PathBuf, Identity)>);

impl Opened {
    /// Whether a file has been removed or replaced. A worker that has dropped the rights of the
    /// process that forked it cannot look, and goes on with what it has.
    pub(super) fn is_outdated(&self) -> bool {
        self.0.iter().any(|(path, opened)| match identity(path) {
            Ok(found) => found != *opened,
            Err(error) => error.kind() != io::ErrorKind::PermissionDenied,
        })
    }
}

/// One attempt to open the tables. Unless it is [finished](Self::finish), dropping it removes what it
/// has made, so drop the tables first.
pub(super) struct Attempt<'a> {
    directory: &'a Path,
    clock: &'a Clock,
    opened: Opened,
    made_files: Vec<PathBuf>,
    /// The innermost first.
    made_directories: Vec<&'a Path>,
}

impl<'a> Attempt<'a> {
    /// Makes the directory, for `user` alone, if it is not there.
    pub(super) fn begin(directory: &'a Path, clock: &'a Clock, user: u32) -> Result<Self, Failure> {
        let made_directories = directory.ancestors().take_while(|it| !it.exists()).collect();
        let (opened, made_files) = Default::default();
        let attempt = Self { directory, clock, opened, made_files, made_directories };
        make_private(directory, user).map(|()| attempt)
    }

    /// Joins or makes a table. With `may_replace`, a file that cannot serve is replaced, and keeps
    /// its counts.
    pub(super) fn table(
        &mut self,
        name: &str,
        builder: Builder,
        may_replace: bool,
    ) -> Result<Limiter, Failure> {
        let path = self.directory.join(name);
        let builder = builder.clock(self.clock.clone()).mapped(&path);
        let builder = if may_replace { builder.inherit_from(&path) } else { builder };
        // A table does not tell which file it maps. It is the one at the path, if that was the same
        // before and after.
        loop {
            let before = identity(&path).ok();
            let built = builder.clone().build();
            let after = identity(&path);
            match built {
                // Somebody else has made the file meanwhile, perhaps with the last of the room.
                Err(_) if after.as_ref().is_ok_and(|&after| Some(after) != before) => {}
                Err(error) => return Err(error.into()),
                Ok(_) if before.is_none() => self.made_files.push(path.clone()),
                Ok(table) => {
                    if let Some(file) = after.ok().filter(|&after| Some(after) == before) {
                        self.opened.0.retain(|(other, _)| *other != path);
                        self.opened.0.push((path, file));
                        return Ok(table);
                    }
                }
            }
        }
    }

    pub(super) fn finish(mut self) -> Opened {
        self.made_files.clear();
        self.made_directories.clear();
        std::mem::take(&mut self.opened)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        // Another process that starts at the same time may have joined a file, or filled a directory.
        for path in self.made_files.iter().filter(|path| Limiter::is_open(path) == Ok(false)) {
            let _ = fs::remove_file(path);
        }
        self.made_directories.iter().for_each(|directory| _ = fs::remove_dir(directory));
    }
}

#[cfg(unix)]
pub(super) fn identity(path: &Path) -> io::Result<Identity> {
    use std::os::unix::fs::MetadataExt;

    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

#[cfg(unix)]
fn make_private(directory: &Path, user: u32) -> Result<(), Failure> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    directory.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let owners = [fs::symlink_metadata(directory)?.uid(), fs::metadata(directory)?.uid()];
    // Whoever owns the directory can remove the tables, and so refill every budget.
    let stranger = owners.into_iter().find(|&owner| owner != user && owner != 0);
    let is_closed = owners[1] != user && fs::read_dir(directory).is_err();
    match stranger.or(is_closed.then_some(owners[1])) {
        Some(owner) => Err(Failure::new(format!(
            "it belongs to user {owner}, and this process is user {user}; run as its owner, or \
             remove it"
        ))),
        None => Ok(()),
    }
}

#[cfg(not(unix))]
pub(super) fn identity(_: &Path) -> io::Result<Identity> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(unix))]
fn make_private(_: &Path, _: u32) -> Result<(), Failure> {
    Err(Failure::new("only Linux and macOS can share tables".into()))
}
