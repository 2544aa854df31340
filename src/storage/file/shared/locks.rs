//! Locks on a mapped file's bytes, which tell whether anybody uses it.
//!
//! Each user holds a read lock on some byte from 1 on. Whoever would replace or remove an unused file
//! first *claims* it, by a write lock on all those bytes. That fails if there is a user, and keeps new
//! ones out. A new user locks its byte first, and then sees that the path still names the file.
//!
//! The locks belong to an open file description, so no process id is involved, and the kernel drops
//! them when their holder dies.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK};

/// An offset and a length. A length of 0 reaches every later byte.
type Bytes = (u64, u8);
const OF_USERS: Bytes = (1, 0);

/// Sets or tests a lock, and returns the kind of the one that is in the way of a test.
#[allow(clippy::useless_conversion, reason = "the kinds have another type on macOS")]
fn lock_bytes(
    file: RawFd,
    command: i32,
    kind: impl Into<i32>,
    (offset, length): Bytes,
) -> io::Result<i32> {
    // SAFETY: a `flock` is integers, and the call touches nothing else.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_whence) = (kind.into() as _, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (offset as _, length.into());
        match libc::fcntl(file, command, &raw mut lock) {
            0 => Ok(lock.l_type.into()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Makes the descriptor a user. It fails with `WouldBlock` while the file is claimed.
pub(super) fn hold(file: RawFd, byte: u64) -> io::Result<()> {
    lock_bytes(file, F_OFD_SETLK, F_RDLCK, (byte, 1)).map(drop)
}

/// Whether no other description holds the byte. In doubt, one does.
pub(super) fn is_free(file: &File, byte: u64) -> bool {
    Usage::among(file, (byte, 1)) == Usage::Unused
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    Unused,
    InUse,
    Claimed,
}

impl Usage {
    /// In doubt, the file is in use.
    pub(crate) fn of(file: &File) -> Self {
        Self::among(file, OF_USERS)
    }

    #[allow(clippy::useless_conversion, reason = "the kinds have another type on macOS")]
    fn among(file: &File, bytes: Bytes) -> Self {
        match lock_bytes(file.as_raw_fd(), F_OFD_GETLK, F_WRLCK, bytes) {
            Ok(kind) if kind == i32::from(F_UNLCK) => Self::Unused,
            Ok(kind) if kind == i32::from(F_WRLCK) => Self::Claimed,
            _ => Self::InUse,
        }
    }
}

/// A write lock, until it is dropped.
pub(crate) struct Claim(File, Bytes);

impl Claim {
    /// `None` if anybody uses the file, or has claimed it.
    pub(crate) fn on_unused(file: &File) -> Option<Self> {
        Self::on(file, OF_USERS).ok()
    }

    /// On byte 0, which no user holds. It fails with `WouldBlock` while another has it.
    #[cfg(feature = "policy")]
    pub(crate) fn on_first_byte(file: &File) -> io::Result<Self> {
        Self::on(file, (0, 1))
    }

    fn on(file: &File, bytes: Bytes) -> io::Result<Self> {
        let file = file.try_clone()?;
        lock_bytes(file.as_raw_fd(), F_OFD_SETLK, F_WRLCK, bytes).map(|_| Self(file, bytes))
    }
}

/// Closing would not do, while a mapping or a forked child has the description too.
impl Drop for Claim {
    fn drop(&mut self) {
        let _ = lock_bytes(self.0.as_raw_fd(), F_OFD_SETLK, F_UNLCK, self.1);
    }
}
