//! Turns the pointers that C passes into references, or into an error that names the argument.

use std::ffi::c_void;
use std::slice;

use crate::failure::{Failed, fail};
use crate::limiter::Limiter;

#[inline(always)]
pub(crate) unsafe fn limiter_at<'a>(limiter: *const Limiter) -> Result<&'a Limiter, Failed> {
    // SAFETY: it is null, or was made here and is not freed yet.
    unsafe { limiter.as_ref() }.ok_or_else(|| fail("the limiter is null"))
}

/// An empty array may be null, as the data of an empty `std::vector` or `std::string_view` is.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(
    first: *const T,
    length: usize,
    name: &str,
) -> Result<&'a [T], Failed> {
    if first.is_null() {
        return null_array(length, name).map(|()| &[][..]);
    }
    // What a negative length turns into.
    if length > isize::MAX as usize / size_of::<T>() {
        return Err(fail(format_args!("{name} is longer than memory")));
    }
    // SAFETY: the caller has so many there, and keeps them for the call.
    Ok(unsafe { slice::from_raw_parts(first, length) })
}

#[cold]
#[inline(never)]
pub(crate) fn null_array(length: usize, name: &str) -> Result<(), Failed> {
    if length == 0 { Ok(()) } else { Err(fail(format_args!("{name} is null"))) }
}

#[inline(always)]
pub(crate) unsafe fn key_at<'a>(key: *const c_void, length: usize) -> Result<&'a [u8], Failed> {
    // SAFETY: the caller's.
    unsafe { array(key.cast(), length, "the key") }
}
