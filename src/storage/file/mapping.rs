//! A file's words, in memory that every process sees.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapMut, MmapRaw};

use super::{Opened, Preamble, damage, failure};
use crate::clock::{Home, SharedTime};
use crate::engine::Layout;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::storage::HUGE_PAGE;
use crate::{Error, ErrorKind};

/// Indices of words.
const TIME_AT: usize = Preamble::BYTES / 8;
const SEATS_AT: usize = TIME_AT + 16;
const REGION_AT: usize = SEATS_AT + 16;
const _: () = assert!(size_of::<SharedTime>() <= (SEATS_AT - TIME_AT) * 8);

/// `MADV_COLLAPSE`, from Linux 6.1, which not every C library names.
const COLLAPSE: i32 = 25;

pub(crate) struct Mapping {
    /// Owns the addresses. The file starts `start` bytes in, where a huge page can.
    space: MmapRaw,
    start: usize,
    length: usize,
}

/// Differs after each start of the machine.
pub(crate) fn boot_id() -> Result<u128, Error> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    let parse = |text: String| u128::from_str_radix(&text.trim().replace('-', ""), 16);
    fs::read_to_string(path)
        .and_then(|text| parse(text).map_err(io::Error::other))
        .map_err(|error| failure("read", path, error))
}

fn length_for(layout: &Layout) -> u64 {
    layout.words().saturating_add(REGION_AT as u64).saturating_mul(8)
}

/// A hole that the file system cannot fill later would kill the process with SIGBUS.
fn allocate(file: &File, length: u64, path: &Path) -> Result<(), Error> {
    let end = libc::off_t::try_from(length).unwrap_or(libc::off_t::MAX);
    loop {
        // SAFETY: the descriptor is open, and the call touches no memory.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, end) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => {
                let (path, error) = (path.display(), io::Error::from_raw_os_error(code));
                let message = format!(
                    "cannot allocate {length} bytes for {path}: {error}; make room, or lower the capacity"
                );
                return Err(Error::of(ErrorKind::Io, message).caused_by(error));
            }
        }
    }
}

impl Mapping {
    /// Fills an empty file with zeros.
    pub(crate) fn create(file: &File, layout: &Layout, path: &Path) -> Result<Self, Error> {
        allocate(file, length_for(layout), path)?;
        let mapping = Self::of(file, length_for(layout), path)?;
        mapping.prefault();
        // A tmpfs seldom gives huge pages unasked, and without them a large table misses the TLB on
        // every check. Those who join get the same pages.
        // SAFETY: the range is our mapping, and this advice leaves its contents alone.
        unsafe { libc::madvise(mapping.address().cast(), mapping.length, COLLAPSE) };
        mapping.prefault();
        Ok(mapping)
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
        Self::of(&opened.file, length, path).inspect(Self::prefault)
    }

    fn of(file: &File, length: u64, path: &Path) -> Result<Self, Error> {
        let failed = |error| failure("map", path, error);
        let length = usize::try_from(length).unwrap_or(usize::MAX);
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
    pub(crate) fn write_preamble(mut file: &File, preamble: Preamble) -> io::Result<()> {
        file.write_all(&preamble.to_bytes())?;
        // A name that outlives a power cut must not lead to a file without a header.
        file.sync_data()
    }

    /// Spares checks their page faults, as far as the kernel can.
    fn prefault(&self) {
        for advice in [Advice::HugePage, Advice::PopulateRead] {
            let _ = self.space.advise_range(advice, self.start, self.length);
        }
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

    /// Whether `seat` is zero or has been handed out.
    pub(crate) fn has_seated(&self, seat: u64) -> bool {
        // Relaxed: the word that named the seat brings it.
        seat < super::seat::number_after(self.seats().load(Ordering::Relaxed))
    }

    pub(crate) fn region_words(&self) -> &[AtomicU64] {
        &self.words()[REGION_AT..]
    }

    /// Runs `create` while no other process makes a table in that directory, so that workers which
    /// start together need room for only one. That is all the lock is for, so it is soon given up on.
    pub(crate) fn alone_beside<T>(path: &Path, create: impl FnOnce() -> T) -> T {
        let Ok(directory) = File::open(super::draft::directory_of(path)) else { return create() };
        // SAFETY: the descriptor is open, and the call touches no memory.
        let flock = |operation| unsafe { libc::flock(directory.as_raw_fd(), operation) };
        let deadline = Instant::now() + Duration::from_secs(1);
        while flock(libc::LOCK_EX | libc::LOCK_NB) != 0
            && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let result = create();
        // Closing would not do, if a child forked meanwhile has the descriptor too.
        flock(libc::LOCK_UN);
        result
    }
}

impl Home for Mapping {
    fn time(&self) -> &SharedTime {
        let words = &self.words()[TIME_AT..SEATS_AT];
        // SAFETY: a `SharedTime` is `repr(C)` and atomic words only, and it fits in these.
        unsafe { &*words.as_ptr().cast() }
    }
}
