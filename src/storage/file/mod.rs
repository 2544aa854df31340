//! Tables in files: one that processes map and share, and one that a limiter is saved in.
//!
//! `docs/file-format.md` describes the bytes.

mod draft;
#[cfg(target_os = "linux")]
mod mapping;
mod preamble;
pub(crate) mod saved;
#[cfg(target_os = "linux")]
mod seat;
#[cfg(feature = "policy")]
pub(crate) mod sweep;

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use draft::Draft;
#[cfg(target_os = "linux")]
pub(crate) use mapping::{Mapping, boot_id};
pub(crate) use preamble::{Kind, Preamble, SettingsWords};
#[cfg(target_os = "linux")]
pub(crate) use seat::Seat;

use crate::{Error, ErrorKind};

/// A file whose owner and preamble have been checked.
pub(crate) struct Opened {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    pub(crate) preamble: Preamble,
    pub(crate) length: u64,
}

impl Opened {
    /// Only a mapped file can be.
    pub(crate) fn is_of_this_boot(&self) -> bool {
        #[cfg(target_os = "linux")]
        return boot_id().is_ok_and(|id| id == self.preamble.boot_id);
        #[cfg(not(target_os = "linux"))]
        false
    }
}

/// `None` if there is no such file.
pub(crate) fn open(path: &Path, for_writing: bool) -> Result<Option<Opened>, Error> {
    let mut options = OpenOptions::new();
    options.read(true).write(for_writing);
    // A named pipe would block the call.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NOFOLLOW | libc::O_NONBLOCK,
    );
    let mut file = match options.open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(_) if path.is_symlink() => {
            return Err(refusal(
                path,
                "is a symbolic link, which is not followed; name its target",
            ));
        }
        Err(error) => return Err(failure("open", path, error)),
    };
    let metadata = file.metadata().map_err(|error| failure("read", path, error))?;
    if !metadata.is_file() {
        return Err(refusal(path, "is not a regular file"));
    }
    #[cfg(unix)]
    require_trusted(path, &metadata)?;
    let preamble = Preamble::read(&mut file, path)?;
    Ok(Some(Opened { path: path.into(), file, preamble, length: metadata.len() }))
}

/// Whoever can write the file decides who is admitted, so a stranger must not have planted it.
#[cfg(unix)]
fn require_trusted(path: &Path, metadata: &std::fs::Metadata) -> Result<(), Error> {
    use std::os::unix::fs::MetadataExt;

    #[allow(unsafe_code)]
    // SAFETY: it has no arguments and cannot fail.
    let (user, owner) = (unsafe { libc::geteuid() }, metadata.uid());
    if owner != user && owner != 0 {
        return Err(refusal(
            path,
            format_args!(
                "belongs to user {owner}, and this process is user {user}; run as its owner"
            ),
        ));
    }
    if metadata.mode() & 0o002 != 0 {
        return Err(refusal(path, "can be written by every user; `chmod o-w` it"));
    }
    Ok(())
}

pub(crate) fn refusal(path: &Path, problem: impl Display) -> Error {
    Error::of(ErrorKind::BadFile, format!("{} {problem}", path.display()))
}

pub(crate) fn mismatch(path: &Path, problem: impl Display) -> Error {
    Error::of(ErrorKind::Mismatch, format!("{} {problem}", path.display()))
}

/// `missing` is the path, or its directory.
pub(crate) fn absence(missing: &Path) -> Error {
    let message = format!("{} does not exist", missing.display());
    Error::of(ErrorKind::Io, message).caused_by(io::Error::from(io::ErrorKind::NotFound))
}

pub(crate) fn damage(path: &Path, detail: impl Display) -> Error {
    refusal(path, format_args!("is damaged: {detail}; remove it to start without its debts"))
}

pub(crate) fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::io(format_args!("cannot {verb} {}", path.display()), error)
}

/// From a secret that the operating system gave. The children of a `fork` inherit that secret, so
/// the process and the time go in too.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
