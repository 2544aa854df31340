//! The calls that Linux has and macOS lacks. Each has a way to do without, which also serves a Linux
//! whose `/proc` is not mounted.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether a mapping keeps a file's locks after its descriptor is closed.
pub(super) const MAPPING_KEEPS_LOCKS: bool = cfg!(target_os = "linux");

/// Differs after each start of the machine, and in some containers. Zero if the system does not say.
pub(crate) fn boot_id() -> u128 {
    fn read() -> u128 {
        let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        u128::from_str_radix(&text.trim().replace('-', ""), 16).unwrap_or(0)
    }
    // For each thread, so that no child of a `fork` can find it half read.
    thread_local!(static ID: u128 = read());
    ID.with(|&id| id)
}

/// A path to an open file, whatever has become of its name. It may not exist.
pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(super) fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// A file without a name, which [`link`] can give one.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn create_nameless(directory: &Path) -> Option<File> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::OpenOptionsExt;
        let file =
            crate::storage::file::private().custom_flags(libc::O_TMPFILE).open(directory).ok()?;
        path_of(&file).exists().then_some(file)
    }
    #[cfg(not(target_os = "linux"))]
    None
}

pub(super) fn link(nameless: &File, name: &Path) -> io::Result<()> {
    let (from, to, here) = (c_string(&path_of(nameless))?, c_string(name)?, libc::AT_FDCWD);
    // SAFETY: both strings end in a zero and outlive the call.
    match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Leaves no hole in the first `length` bytes, and changes none that are there.
pub(super) fn allocate(file: &File, length: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    loop {
        let end = libc::off_t::try_from(length).unwrap_or(libc::off_t::MAX);
        // SAFETY: the descriptor is open, and the call touches no memory.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, end) } {
            0 => return Ok(()),
            libc::EINTR => {}
            libc::EOPNOTSUPP => break,
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    extend_with_zeros(file, length)
}

fn extend_with_zeros(file: &File, length: u64) -> io::Result<()> {
    const ZEROS: &[u8] = &[0; 1 << 16];
    (file.metadata()?.len()..length).step_by(ZEROS.len()).try_for_each(|at| {
        let zeros = &ZEROS[..(length - at).min(ZEROS.len() as u64) as usize];
        std::os::unix::fs::FileExt::write_all_at(file, zeros, at)
    })
}

/// Writes these files of one directory to the disk.
#[cfg(feature = "policy")]
pub(crate) fn flush_all(paths: &[&Path]) -> io::Result<()> {
    // Each flush waits for the disk, so one of the whole file system is soon quicker.
    #[cfg(target_os = "linux")]
    if let Some(one_of_many) = paths.get(16) {
        let file = File::open(one_of_many)?;
        // SAFETY: the descriptor is open, and the call touches no memory.
        let has_failed = unsafe { libc::syncfs(file.as_raw_fd()) } != 0;
        return if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) };
    }
    paths.iter().try_for_each(|path| File::open(path)?.sync_data())
}

/// Spares checks their page faults and their misses of the TLB, as far as the kernel can.
///
/// # Safety
/// The range is a mapping of the caller's.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) unsafe fn prefault(start: *mut u8, length: usize, is_new: bool) {
    #[cfg(target_os = "linux")]
    {
        /// From Linux 5.14 and 6.1. Not every C library names them.
        const POPULATE_READ: i32 = 22;
        const COLLAPSE: i32 = 25;
        // A tmpfs seldom gives huge pages unasked. Those who join get the pages that its maker got.
        let advice: &[i32] = match (length >= crate::storage::HUGE_PAGE, is_new) {
            (false, _) => &[POPULATE_READ],
            (true, false) => &[libc::MADV_HUGEPAGE, POPULATE_READ],
            (true, true) => &[libc::MADV_HUGEPAGE, POPULATE_READ, COLLAPSE, POPULATE_READ],
        };
        for &advice in advice {
            // SAFETY: the range is the caller's mapping, and none of this advice alters its contents.
            unsafe { libc::madvise(start.cast(), length, advice) };
        }
    }
}

#[test]
fn zeros_are_written_only_past_the_end() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "kept").unwrap();
    extend_with_zeros(file.as_file(), 100_000).unwrap();
    assert!(fs::read(&file).unwrap() == [&b"kept"[..], &[0; 99_996]].concat());
}
