//! A file's words, in memory that every process sees.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use super::system;
use crate::clock::{Home, SharedTime};
use crate::engine::Layout;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::storage::HUGE_PAGE;
use crate::storage::file::{Opened, Preamble, damage, failure};
use crate::{Error, ErrorKind};

/// Indices of words.
const TIME_AT: usize = Preamble::BYTES / 8;
const SEATS_AT: usize = TIME_AT + 16;
const REGION_AT: usize = SEATS_AT + 16;
const _: () = assert!(size_of::<SharedTime>() <= (SEATS_AT - TIME_AT) * 8);

pub(crate) struct Mapping {
    /// Owns the addresses. A large file starts `start` bytes in, where a huge page can.
    space: MmapRaw,
    start: usize,
    length: usize,
}

fn length_for(layout: &Layout) -> u64 {
    layout.words().saturating_add(REGION_AT as u64).saturating_mul(8)
}

/// A hole that the file system cannot fill later would kill the process with SIGBUS.
fn allocate(file: &File, length: u64, path: &Path) -> Result<(), Error> {
    system::allocate(file, length).map_err(|error| {
        let message = format!(
            "cannot allocate {length} bytes for {}: {error}; make room, or lower the capacity",
            path.display()
        );
        Error::of(ErrorKind::Io, message).caused_by(error)
    })
}

impl Mapping {
    /// Fills an empty file with zeros.
    pub(crate) fn create(file: &File, layout: &Layout, path: &Path) -> Result<Self, Error> {
        allocate(file, length_for(layout), path)?;
        Self::of(file, length_for(layout), path).inspect(|mapping| mapping.prefault(true))
    }

    pub(crate) fn join(opened: &Opened, layout: &Layout) -> Result<Self, Error> {
        let (path, length, needed) = (&opened.path, opened.length, length_for(layout));
        if length != needed {
            let problem = if length < needed { "is cut short" } else { "is too long" };
            return Err(damage(path, format_args!("it {problem}, at {length} bytes of {needed}")));
        }
        // A copy may be sparse.
        if opened.file.metadata().is_ok_and(|it| it.blocks().saturating_mul(512) < length) {
            allocate(&opened.file, length, path)?;
        }
        Self::of(&opened.file, length, path).inspect(|mapping| mapping.prefault(false))
    }

    fn of(file: &File, length: u64, path: &Path) -> Result<Self, Error> {
        let failed = |error| failure("map", path, error);
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        // A process may have only so many mappings, and one that is aligned takes up three.
        if length < HUGE_PAGE {
            let space = MmapOptions::new().len(length).map_raw(file).map_err(failed)?;
            return Ok(Self { space, start: 0, length });
        }
        let space = MmapMut::map_anon(length.saturating_add(HUGE_PAGE)).map_err(failed)?;
        let start = space.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let mapping = Self { space: space.into(), start, length };
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the file takes the place of pages within `space`, which nothing refers to yet.
        match unsafe {
            libc::mmap(mapping.address().cast(), length, access, flags, file.as_raw_fd(), 0)
        } {
            libc::MAP_FAILED => Err(failed(io::Error::last_os_error())),
            _ => Ok(mapping),
        }
    }

    fn address(&self) -> *mut u8 {
        self.space.as_mut_ptr().wrapping_add(self.start)
    }

    /// The last step in making a file.
    pub(crate) fn write_preamble(file: &File, preamble: Preamble) -> io::Result<()> {
        file.write_all_at(&preamble.to_bytes(), 0)
    }

    fn prefault(&self, is_new: bool) {
        // SAFETY: the range is our mapping.
        unsafe { system::prefault(self.address(), self.length, is_new) };
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts on a page, is writable and lives as long as `self`. Any bits
        // are a valid atomic, and other processes may change an atomic at any time.
        unsafe { std::slice::from_raw_parts(self.address().cast(), self.length / 8) }
    }

    /// How many seats have been taken so far.
    pub(super) fn seats(&self) -> &AtomicU64 {
        &self.words()[SEATS_AT]
    }

    /// Goes on from the seats of the file that this one replaces, which other tables may still name.
    pub(crate) fn skip_seats_of(&self, old: &Self) {
        // Relaxed: only uniqueness matters.
        self.seats().fetch_add(old.seats().load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Whether `seat` is zero or has been handed out.
    pub(crate) fn has_seated(&self, seat: u64) -> bool {
        // Relaxed: the word that named the seat brings it.
        seat < super::seat::number_after(self.seats().load(Ordering::Relaxed))
    }

    pub(crate) fn region_words(&self) -> &[AtomicU64] {
        &self.words()[REGION_AT..]
    }
}

impl Home for Mapping {
    fn time(&self) -> &SharedTime {
        let words = &self.words()[TIME_AT..SEATS_AT];
        // SAFETY: a `SharedTime` is `repr(C)` and atomic words only, and it fits in these.
        unsafe { &*words.as_ptr().cast() }
    }
}
