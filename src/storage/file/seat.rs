//! How the users of a mapped file tell which of them have died.
//!
//! Each takes a *seat*: a number that never recurs, and a lock on the byte at that offset. The
//! kernel drops the lock when the process dies and keeps it while the process is stopped, and no
//! process id is involved, so containers make no difference. Nobody ever waits for these locks.
//!
//! A lock belongs to an open file description, which the child of a `fork` shares. So the child
//! takes a seat of its own before `fork` returns. If that fails it stays on its parent's, which then
//! counts as alive until both have gone: late, but never wrong.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::Mapping;
use super::draft::nameless::path_of;
use crate::platform::fork::{self, LeaveParent};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::storage::{SharedMemory, Tickets};

/// What a lock's offset and a reserved cell can both hold.
const SEATS: u64 = 1 << if size_of::<libc::off_t>() < 8 { 30 } else { 56 };

pub(crate) struct Seat {
    /// Relaxed: it changes only while the process has one thread.
    number: AtomicU64,
    /// Not the description that was mapped, which lives on in every child's mapping.
    lock: File,
    path_of_lock: CString,
    mapping: Arc<Mapping>,
    /// The number in the file's preamble, and then its device and inode, since a copy has that number too.
    id: [u64; 3],
}

/// Sets or tests a lock on some bytes, and returns the kernel's answer.
pub(super) fn lock_bytes(
    file: RawFd,
    command: i32,
    kind: i32,
    (offset, length): (u64, u8),
) -> io::Result<libc::flock> {
    // SAFETY: a `flock` is integers, and the call touches nothing else.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (offset as _, length.into());
        match libc::fcntl(file, command, &raw mut lock) {
            0 => Ok(lock),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn is_free(tested: libc::flock) -> bool {
    i32::from(tested.l_type) == libc::F_UNLCK
}

/// The seat that is taken after so many others.
pub(super) fn number_after(taken: u64) -> u64 {
    taken % (SEATS - 1) + 1
}

fn lock_next_number(file: RawFd, mapping: &Mapping) -> io::Result<u64> {
    // Relaxed: only uniqueness matters.
    let number = number_after(mapping.seats().fetch_add(1, Ordering::Relaxed));
    lock_bytes(file, libc::F_OFD_SETLK, libc::F_RDLCK, (number, 1)).map(|_| number)
}

impl Seat {
    pub(crate) fn take(file: &File, file_id: u64, mapping: Arc<Mapping>) -> io::Result<Arc<Self>> {
        let metadata = file.metadata()?;
        let id = [file_id, metadata.dev(), metadata.ino()];
        fork::watch(|| {
            let lock = OpenOptions::new().read(true).open(path_of(file))?;
            let number = AtomicU64::new(lock_next_number(lock.as_raw_fd(), &mapping)?);
            let path_of_lock = CString::new(path_of(&lock))?;
            Ok(Self { number, lock, path_of_lock, mapping, id })
        })
    }

    /// Whether no living process has a seat in `file`. In doubt, one has.
    pub(crate) fn are_all_free(file: &File) -> bool {
        // A length of 0 reaches every seat.
        lock_bytes(file.as_raw_fd(), libc::F_OFD_GETLK, libc::F_WRLCK, (1, 0)).is_ok_and(is_free)
    }
}

impl LeaveParent for Seat {
    fn leave_parent(&self) {
        Tickets::drop_those_in_hand();
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path ends in a zero, and nobody else has the new descriptor.
        let own = match unsafe { libc::open(self.path_of_lock.as_ptr(), flags) } {
            ..0 => return,
            // SAFETY: as above.
            descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) },
        };
        if let Ok(number) = lock_next_number(own.as_raw_fd(), &self.mapping)
            // SAFETY: both descriptors are ours, and `lock` stays open, on the same file.
            && unsafe { libc::dup3(own.as_raw_fd(), self.lock.as_raw_fd(), libc::O_CLOEXEC) } >= 0
        {
            self.number.store(number, Ordering::Relaxed);
        }
    }
}

impl SharedMemory for Seat {
    fn words(&self) -> &[AtomicU64] {
        self.mapping.region_words()
    }

    fn id(&self) -> [u64; 3] {
        self.id
    }

    fn seat(&self) -> u64 {
        self.number.load(Ordering::Relaxed)
    }

    /// One system call, which does not block. In doubt, the owner lives.
    fn has_died(&self, owner: u64) -> bool {
        let test =
            || lock_bytes(self.lock.as_raw_fd(), libc::F_OFD_GETLK, libc::F_WRLCK, (owner, 1));
        // The kernel does not report a description's own lock.
        owner != self.seat() && (owner >= SEATS || test().is_ok_and(is_free))
    }
}
