//! Replaces a file in one step, with its writers taking turns.
//!
//! The new content goes into a draft whose name follows from the file's. A lock on that draft is the
//! turn, so a writer can read the old file first and lose nothing that another wrote. A writer that is
//! killed leaves at most the draft, which the next one takes over.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{absence, directory_of, failure, private, require_fit_to_replace, share_like};
use crate::Error;
use crate::storage::patiently;

/// A save of a million keys takes a twentieth of a second, and many processes may be in line.
const PATIENCE: Duration = Duration::from_secs(30);

/// The turn to write a file, until it is dropped.
pub(crate) struct Rewrite {
    draft: File,
    /// `None` once the draft has become the target.
    name: Option<PathBuf>,
    target: PathBuf,
}

impl Rewrite {
    pub(crate) fn of(target: &Path) -> Result<Self, Error> {
        let mut name = OsString::from(".");
        name.extend([target.file_name().unwrap_or_default(), ".tmp".as_ref()]);
        let name = target.with_file_name(name);
        let draft = patiently(format_args!("writing {}", target.display()), PATIENCE, || {
            lock(&name).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => absence(directory_of(target)),
                _ => failure("write", &name, error),
            })
        })?;
        let rewrite = Self { draft, name: Some(name), target: target.into() };
        require_fit_to_replace(&rewrite.draft, target).map(|()| rewrite)
    }

    /// Once this returns, the file survives a power cut. Until then the old one does. Call it once.
    pub(crate) fn finish(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        let mut write = || {
            self.draft.set_len(0)?;
            parts.iter().try_for_each(|part| self.draft.write_all(part))?;
            share_like(&self.draft, &self.target)?;
            self.draft.sync_all()?;
            self.name.iter().try_for_each(|name| fs::rename(name, &self.target))?;
            self.name = None;
            #[cfg(unix)]
            File::open(directory_of(&self.target))?.sync_all()?;
            Ok(())
        };
        write().map_err(|error| failure("write", &self.target, error))
    }
}

impl Drop for Rewrite {
    fn drop(&mut self) {
        self.name.iter().for_each(|name| _ = fs::remove_file(name));
        // Closing would not do, if a child forked meanwhile has the descriptor too.
        #[cfg(unix)]
        let _ = flock(&self.draft, libc::LOCK_UN);
    }
}

#[cfg(unix)]
pub(super) fn flock(file: &File, operation: i32) -> io::Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is open, and the call touches no memory.
    match unsafe { libc::flock(std::os::fd::AsRawFd::as_raw_fd(file), operation) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// `None` while another writer has the draft.
#[cfg(unix)]
fn lock(name: &Path) -> io::Result<Option<File>> {
    use std::os::unix::fs::OpenOptionsExt;

    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let draft = private().create(true).custom_flags(flags).open(name)?;
    match flock(&draft, libc::LOCK_EX | libc::LOCK_NB) {
        // The last writer may have renamed or removed it since it was opened.
        Ok(()) => Ok(super::is_at(&draft, name).then_some(draft)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(not(unix))]
fn lock(name: &Path) -> io::Result<Option<File>> {
    const SHARING_VIOLATION: i32 = 32;

    let mut options = private();
    // Others may read and rename the file, and not write it.
    #[cfg(windows)]
    std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, 0x1 | 0x4);
    match options.create(true).open(name) {
        Err(error) if error.raw_os_error() == Some(SHARING_VIOLATION) => Ok(None),
        opened => opened.map(Some),
    }
}
