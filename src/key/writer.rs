//! Turns a key's fields into a hash or into stable bytes, by the same rules of equality.

use alloc::vec::Vec;
use core::fmt::{self, Write};
use core::hash::Hasher;
use core::net::IpAddr;

use ahash::AHasher;

use super::Key;
#[cfg(feature = "file")]
use super::stable::StableKey;

/// Receives the fields of a [`Key`]. Pass it on to their own `write_key`.
pub struct KeyWriter<'a>(pub(super) Sink<'a>);

pub(super) enum Sink<'a> {
    Hash(&'a mut AHasher),
    /// With the hash so far.
    #[cfg(feature = "file")]
    Stable(&'a StableKey, &'a mut u64),
    Bytes(&'a mut Vec<u8>),
}

/// Sets a field apart from a plain `u64`, which is hashed bare because it is the commonest key.
/// The numbers are part of the file format.
#[derive(Clone, Copy)]
enum Kind {
    Wide = 1,
    Negative,
    V4,
    V6,
    Empty,
}

/// A key as bytes that are the same on every platform and in every release.
///
/// Each field is `i<decimal>;`, `s<length>:<bytes>` or `a<address>/<prefix length>;`.
///
/// ```
/// assert_eq!(ratecell::key::stable_bytes((7, "ann")), b"i7;s3:ann");
/// ```
pub fn stable_bytes(key: impl Key) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.write_key(&mut KeyWriter(Sink::Bytes(&mut bytes)));
    bytes
}

fn print(bytes: &mut Vec<u8>, text: fmt::Arguments<'_>) {
    struct Appender<'a>(&'a mut Vec<u8>);

    impl Write for Appender<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }

    // Writing to a `Vec` cannot fail.
    let _ = Appender(bytes).write_fmt(text);
}

impl KeyWriter<'_> {
    #[inline(always)]
    pub(super) fn unsigned(&mut self, value: u128) {
        match (&mut self.0, u64::try_from(value)) {
            (_, Ok(narrow)) => self.number(narrow),
            (Sink::Bytes(bytes), _) => print(bytes, format_args!("i{value};")),
            _ => self.hash_wide(Kind::Wide, 0, value),
        }
    }

    #[inline(always)]
    pub(super) fn signed(&mut self, value: i128) {
        match &mut self.0 {
            _ if value >= 0 => self.unsigned(value as u128),
            Sink::Bytes(bytes) => print(bytes, format_args!("i{value};")),
            _ => self.hash_wide(Kind::Negative, 0, value as u128),
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self, value: &[u8]) {
        match &mut self.0 {
            // With AES instructions, ahash takes no bytes and the number 0 for the same field.
            Sink::Hash(_) if value.is_empty() => self.hash_marked(Kind::Empty, 0, 0),
            // ahash mixes in the length of each write, which keeps fields apart.
            Sink::Hash(hasher) => hasher.write(value),
            #[cfg(feature = "file")]
            Sink::Stable(key, state) => key.bytes(state, value),
            Sink::Bytes(bytes) => {
                print(bytes, format_args!("s{}:", value.len()));
                bytes.extend_from_slice(value);
            }
        }
    }

    #[inline(always)]
    pub(super) fn network(&mut self, address: IpAddr, length: u8) {
        match (&mut self.0, address) {
            (Sink::Bytes(bytes), _) => print(bytes, format_args!("a{address}/{length};")),
            (_, IpAddr::V4(v4)) => self.hash_marked(Kind::V4, length, v4.to_bits().into()),
            (_, IpAddr::V6(v6)) => self.hash_wide(Kind::V6, length, v6.to_bits()),
        }
    }

    #[inline(always)]
    fn number(&mut self, value: u64) {
        match &mut self.0 {
            Sink::Hash(hasher) => hasher.write_u64(value),
            #[cfg(feature = "file")]
            Sink::Stable(key, state) => key.number(state, value),
            Sink::Bytes(bytes) => print(bytes, format_args!("i{value};")),
        }
    }

    #[inline(always)]
    fn hash_marked(&mut self, kind: Kind, detail: u8, value: u64) {
        let mark = (kind as u64) << 8 | u64::from(detail);
        match &mut self.0 {
            Sink::Hash(hasher) => hasher.write_u128(u128::from(mark) << 64 | u128::from(value)),
            #[cfg(feature = "file")]
            Sink::Stable(key, state) => key.marked(state, mark, value),
            // Such a field is printed whole, and never comes here.
            Sink::Bytes(_) => {}
        }
    }

    #[inline(always)]
    fn hash_wide(&mut self, kind: Kind, detail: u8, value: u128) {
        self.hash_marked(kind, detail, (value >> 64) as u64);
        self.number(value as u64);
    }
}

impl fmt::Debug for KeyWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyWriter").finish_non_exhaustive()
    }
}

/// Lets a `Hash` type write a key.
pub(super) struct AsHasher<'a, 'b>(pub(super) &'a mut KeyWriter<'b>);

impl Hasher for AsHasher<'_, '_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.bytes(bytes);
    }

    #[inline]
    fn write_u64(&mut self, value: u64) {
        self.0.unsigned(value.into());
    }

    #[inline]
    fn write_usize(&mut self, value: usize) {
        self.0.unsigned(value as u128);
    }

    /// `Hash` implementations only write.
    fn finish(&self) -> u64 {
        0
    }
}
