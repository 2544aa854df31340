//! How the users of a mapped file tell which of them have died.
//!
//! Each takes a *seat*: a number that never recurs, and a lock on the byte at that offset. The
//! kernel drops the lock when the process dies and keeps it while the process is stopped, and no
//! process id is involved, so containers make no difference. Nobody ever waits for these locks.
//!
//! A lock belongs to an open file description, which the child of a `fork` shares. So the child
//! takes a seat of its own before `fork` returns. If that fails it stays on its parent's, which then
//! counts as alive until both have gone: late, but never wrong.
//!
//! The tables of a policy's directory all go by the seats of one file there, so a process needs one
//! descriptor for any number of them.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::{Mapping, locks, system};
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
    /// Where a child may be able to open the file anew.
    paths: [CString; 2],
    mapping: Arc<Mapping>,
}

/// The seat that is taken after so many others.
pub(super) fn number_after(taken: u64) -> u64 {
    taken % (SEATS - 1) + 1
}

fn lock_next_number(file: &File, mapping: &Mapping) -> io::Result<u64> {
    // Relaxed: only uniqueness matters.
    let number = number_after(mapping.seats().fetch_add(1, Ordering::Relaxed));
    locks::hold(file.as_raw_fd(), number).map(|()| number)
}

/// Another description of `file`, from the first of `paths` that names it. It does not allocate.
fn reopen(file: &File, paths: &[CString]) -> Option<File> {
    let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
    paths.iter().find_map(|path| {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK;
        // SAFETY: the path ends in a zero.
        let descriptor = Some(unsafe { libc::open(path.as_ptr(), flags) }).filter(|&it| it >= 0)?;
        // SAFETY: nobody else has the new descriptor.
        let other = unsafe { File::from_raw_fd(descriptor) };
        (identity(&other)? == identity(file)?).then_some(other)
    })
}

impl Seat {
    /// `paths` name the file now, and later. It fails with `WouldBlock` while the file is claimed, or
    /// if it has been replaced.
    pub(crate) fn take(
        file: &File,
        paths: [&Path; 2],
        mapping: Arc<Mapping>,
    ) -> io::Result<Arc<Self>> {
        let [now, later] = paths.map(system::c_string);
        fork::watch(|| {
            let lock = reopen(file, &[system::c_string(&system::path_of(file))?, now?]);
            let lock = lock.ok_or_else(|| match io::Error::last_os_error() {
                error if error.raw_os_error() == Some(libc::EMFILE) => error,
                _ => io::ErrorKind::WouldBlock.into(),
            })?;
            let number = AtomicU64::new(lock_next_number(&lock, &mapping)?);
            let paths = [system::c_string(&system::path_of(&lock))?, later?];
            Ok(Self { number, lock, paths, mapping })
        })
    }
}

impl LeaveParent for Seat {
    fn leave_parent(&self) {
        Tickets::drop_those_in_hand();
        let lock = self.lock.as_raw_fd();
        if let Some(own) = reopen(&self.lock, &self.paths)
            && let Ok(number) = lock_next_number(&own, &self.mapping)
            // SAFETY: both descriptors are ours, and `lock` stays open, on the same file.
            && unsafe { libc::dup2(own.as_raw_fd(), lock) } >= 0
        {
            // SAFETY: as above. The child has one thread, so nothing is executed in between.
            unsafe { libc::fcntl(lock, libc::F_SETFD, libc::FD_CLOEXEC) };
            self.number.store(number, Ordering::Relaxed);
        }
    }
}

/// One process's use of one mapped table.
pub(crate) struct Tenancy {
    mapping: Arc<Mapping>,
    /// `None` for a process that only reads the debts, and does not count as a user.
    seat: Option<Arc<Seat>>,
    /// The number in the file's preamble, and then its device and inode, since a copy has that number too.
    id: [u64; 3],
    /// Keeps the lock by which the table is in use, where neither the seat nor the mapping does.
    _descriptor: Option<File>,
}

impl Tenancy {
    /// `file` is the description that was mapped. It fails with `WouldBlock` while that is claimed.
    pub(crate) fn new(
        (file, file_id): (&File, u64),
        mapping: Arc<Mapping>,
        seat: Option<Arc<Seat>>,
    ) -> io::Result<Arc<Self>> {
        let metadata = file.metadata()?;
        let is_seated_elsewhere =
            seat.as_ref().is_some_and(|it| !Arc::ptr_eq(&it.mapping, &mapping));
        if is_seated_elsewhere {
            locks::hold(file.as_raw_fd(), 1)?;
        }
        let must_stay_open = is_seated_elsewhere && !system::MAPPING_KEEPS_LOCKS;
        let _descriptor = must_stay_open.then(|| file.try_clone()).transpose()?;
        Ok(Arc::new(Self {
            mapping,
            seat,
            id: [file_id, metadata.dev(), metadata.ino()],
            _descriptor,
        }))
    }
}

impl SharedMemory for Tenancy {
    fn words(&self) -> &[AtomicU64] {
        self.mapping.region_words()
    }

    fn id(&self) -> [u64; 3] {
        self.id
    }

    fn seat(&self) -> u64 {
        self.seat.as_ref().map_or(SEATS, |seat| seat.number.load(Ordering::Relaxed))
    }

    /// One system call, which does not block. In doubt, the owner lives.
    fn has_died(&self, owner: u64) -> bool {
        // The kernel does not report a description's own lock.
        let is_gone = |seat: &Seat| {
            owner != self.seat() && (owner >= SEATS || locks::is_free(&seat.lock, owner))
        };
        self.seat.as_deref().is_some_and(is_gone)
    }
}
