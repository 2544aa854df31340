//! Making and freeing limiters.

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::ptr;

use ratecell::{Algorithm, Ledger, Quota, Settings};

use crate::failure::{Failed, fail, guard};

/// A budget for each key, in a table of fixed size. Any number of threads may use one at once.
///
/// In every call a pointer is null or valid for what it is said to hold, and text ends in a zero
/// byte. Null is an error unless the call says what it means. A key or an array of length 0 may be
/// null.
pub struct Limiter {
    table: ratecell::Limiter,
    gives_permits: bool,
    /// Or why the table has none.
    ledger: Result<Ledger, String>,
}

impl Limiter {
    fn new(table: ratecell::Limiter) -> Self {
        let ledger = table.ledger().map_err(|cause| cause.to_string());
        Self { gives_permits: table.quota().is_in_flight(), ledger, table }
    }

    /// A file may lend its algorithm to a caller that asked for a bucket. That caller expects late
    /// refunds to count, and a window would lose them without a word.
    fn in_place_of(mut self, asked: Algorithm) -> Self {
        let found = self.table.algorithm();
        if found != asked && !found.is_bucket() {
            self.ledger = Err(format!(
                "the file is a cap that is counted by {found}, which would lose refunds; \
                 for a bucket, run `ratecell take` with `--algorithm gcra --replace`"
            ));
        }
        self
    }

    fn into_raw(self) -> *mut Self {
        Box::into_raw(Box::new(self))
    }

    /// A check takes no permit, so a limit on requests in flight would admit every one.
    #[inline(always)]
    pub(crate) fn for_checks(&self) -> Result<&ratecell::Limiter, Failed> {
        if self.gives_permits {
            return Err(fail(
                "a check takes no permit, so it cannot limit requests in flight; use ratecell_charge",
            ));
        }
        Ok(&self.table)
    }

    pub(crate) fn for_peeks(&self) -> &ratecell::Limiter {
        &self.table
    }

    pub(crate) fn for_charges(&self) -> Result<&Ledger, Failed> {
        let refuse = |cause| fail(format_args!("this limiter gives no receipts: {cause}"));
        self.ledger.as_ref().map_err(refuse)
    }
}

unsafe fn bytes<'a>(text: *const c_char, name: &str) -> Result<&'a [u8], Failed> {
    if text.is_null() {
        return Err(fail(format_args!("the {name} is null")));
    }
    // SAFETY: the caller's text ends in a zero, and outlasts the call.
    Ok(unsafe { CStr::from_ptr(text) }.to_bytes())
}

fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str, Failed> {
    str::from_utf8(bytes).map_err(|_| fail(format_args!("the {name} is not UTF-8")))
}

unsafe fn path_at<'a>(text: *const c_char) -> Result<&'a Path, Failed> {
    // SAFETY: the caller's.
    let bytes = unsafe { bytes(text, "path") }?;
    #[cfg(unix)]
    let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(bytes);
    #[cfg(not(unix))]
    let path = utf8(bytes, "path")?;
    Ok(Path::new(path))
}

unsafe fn settings(quota: *const c_char, algorithm: *const c_char) -> Result<Settings, Failed> {
    // SAFETY: the caller's.
    let text = |text, name| utf8(unsafe { bytes(text, name) }?, name);
    let quota: Quota = text(quota, "quota")?.parse().map_err(fail)?;
    if algorithm.is_null() {
        return Ok(quota.into());
    }
    Ok(Settings::new(quota, text(algorithm, "algorithm")?.parse().map_err(fail)?))
}

/// A limiter in this process's memory, for up to `capacity` keys in debt at one time.
///
/// `quota` is such as "100/min", "10/s burst 50", "1000/month in Europe/Berlin" or "4 in flight".
/// `algorithm` is such as "fixed-window", or null for the quota's default, which for a rate is "gcra".
/// Returns null on an error; see `ratecell_last_error`.
///
/// It gives permits, but no receipts for a rate or a calendar; for those, see
/// `ratecell_new_adjustable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_new(
    quota: *const c_char,
    algorithm: *const c_char,
    capacity: usize,
) -> *mut Limiter {
    guard(ptr::null_mut(), || {
        // SAFETY: the header asks this of the pointers.
        let builder = unsafe { settings(quota, algorithm) }?.builder(capacity);
        let mut limiter = Limiter::new(builder.build().map_err(fail)?);
        if !limiter.gives_permits {
            limiter.ledger = Err("make it with ratecell_new_adjustable".to_owned());
        }
        Ok(limiter.into_raw())
    })
}

/// As `ratecell_new`, for a limiter that gives receipts. It takes 94 bytes for each key of capacity
/// in place of 40, and a key's first check is slower.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_new_adjustable(
    quota: *const c_char,
    algorithm: *const c_char,
    capacity: usize,
) -> *mut Limiter {
    guard(ptr::null_mut(), || {
        // SAFETY: the header asks this of the pointers.
        let builder = unsafe { settings(quota, algorithm) }?.builder(capacity);
        Ok(Limiter::new(builder.adjustable().build().map_err(fail)?).into_raw())
    })
}

/// As `ratecell_new_adjustable`, in a file that is made if it is not there. Every process that names
/// the path shares the table. Another quota than the file's changes it for all; another algorithm or
/// capacity is an error, unless the file's is larger. For Linux and macOS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_map(
    path: *const c_char,
    quota: *const c_char,
    algorithm: *const c_char,
    capacity: usize,
) -> *mut Limiter {
    guard(ptr::null_mut(), || {
        // SAFETY: the header asks this of the pointers.
        let (path, settings) = unsafe { (path_at(path)?, settings(quota, algorithm)?) };
        // A mapped table is adjustable anyway, and one that asks to be does not join a cap of `take`.
        let table = settings.builder(capacity).mapped(path).build().map_err(fail)?;
        Ok(Limiter::new(table).in_place_of(settings.algorithm).into_raw())
    })
}

/// Joins the table in a file, with the quota and the settings that it has. Returns null on an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_open(path: *const c_char) -> *mut Limiter {
    guard(ptr::null_mut(), || {
        // SAFETY: the header asks this of the pointer.
        let path = unsafe { path_at(path) }?;
        Ok(Limiter::new(ratecell::Limiter::open(path).map_err(fail)?).into_raw())
    })
}

/// Frees a limiter that no thread is using any more. Its file stays, and its receipts stay good. Null
/// does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratecell_free(limiter: *mut Limiter) {
    guard((), || {
        if !limiter.is_null() {
            // SAFETY: it came from `into_raw`, and the caller gives it up.
            drop(unsafe { Box::from_raw(limiter) });
        }
        Ok(())
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::ffi::CString;

    use super::*;
    use crate::check::ratecell_check_u64;
    use crate::decision::Outcome;
    use crate::failure::ratecell_last_error;
    use crate::receipt::ratecell_charge_u64;

    /// Here and not in `tests/receipts.c`, since C cannot make such a file.
    #[test]
    fn a_cap_that_is_joined_in_place_of_a_bucket_checks_but_gives_no_receipts() {
        for algorithm in [Algorithm::SlidingWindowLog, Algorithm::StrictWindow] {
            let path = std::env::temp_dir().join(format!("ratecell-cap-{}", std::process::id()));
            let cap = Settings::new(Quota::per_day(1), algorithm).builder(10).lend_algorithm();
            cap.mapped(&path).build().unwrap();
            let name = CString::new(path.to_str().unwrap()).unwrap();
            let (mut receipt, no_details) = (ptr::null_mut(), ptr::null_mut());
            // SAFETY: the texts end in a zero, the limiter is freed last, and no call fails while
            // the error is read.
            unsafe {
                let limiter = ratecell_map(name.as_ptr(), c"1/day".as_ptr(), ptr::null(), 10);
                std::fs::remove_file(path).unwrap();
                let charged = ratecell_charge_u64(limiter, 7, 1, &mut receipt, no_details);
                assert!(matches!(charged, Outcome::RATECELL_ERROR));
                let error = CStr::from_ptr(ratecell_last_error()).to_str().unwrap();
                assert!(error.contains("`--algorithm gcra --replace`"), "{error}");
                let checked = ratecell_check_u64(limiter, 7, 1, no_details);
                assert!(matches!(checked, Outcome::RATECELL_ALLOWED));
                ratecell_free(limiter);
            }
        }
    }
}
