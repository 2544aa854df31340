//! Numbers as header values, without allocating where that can be avoided.
//!
//! A value that borrows static text needs no allocation and, unlike a clone of a stored value,
//! writes to no reference count that the cores would fight over.

use std::sync::OnceLock;

use http::HeaderValue;

/// A structured field's integer has at most 15 digits (RFC 9651).
pub(super) const MAX_INTEGER: u64 = 999_999_999_999_999;

const WIDTH: usize = 4;
const SMALL: usize = 10_usize.pow(WIDTH as u32);

/// "0000", "0001" and so on, end to end.
static SMALL_NUMBERS: &str = {
    static BYTES: [u8; SMALL * WIDTH] = {
        let (mut bytes, mut at) = ([0; SMALL * WIDTH], 0);
        while at < bytes.len() {
            let place = 10_usize.pow((WIDTH - 1 - at % WIDTH) as u32);
            bytes[at] = b'0' + (at / WIDTH / place % 10) as u8;
            at += 1;
        }
        bytes
    };
    match str::from_utf8(&BYTES) {
        Ok(text) => text,
        Err(_) => unreachable!(),
    }
};

#[inline(always)]
pub(super) fn number(value: u64) -> HeaderValue {
    if value >= SMALL as u64 {
        return value.min(MAX_INTEGER).into();
    }
    let (end, length) = ((value as usize + 1) * WIDTH, value.max(1).ilog10() as usize + 1);
    HeaderValue::from_static(&SMALL_NUMBERS[end - length..end])
}

/// For a number that recurs, such as a limit. The first one to reach a slot keeps it.
#[inline(always)]
pub(super) fn recurring_number(value: u64) -> HeaderValue {
    // A prime, since limits tend to be round.
    static KEPT: [OnceLock<(u64, String)>; 61] = [const { OnceLock::new() }; 61];

    if value < SMALL as u64 {
        return number(value);
    }
    let slot = &KEPT[(value % KEPT.len() as u64) as usize];
    match slot.get_or_init(|| (value, value.min(MAX_INTEGER).to_string())) {
        (kept, text) if *kept == value => HeaderValue::from_static(text),
        _ => number(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_is_spelled_as_the_standard_library_spells_it() {
        for value in (0..11_000).chain([MAX_INTEGER]) {
            assert_eq!(number(value), value.to_string());
            assert_eq!(recurring_number(value), value.to_string());
        }
        assert_eq!(recurring_number(u64::MAX), MAX_INTEGER.to_string());
    }
}
