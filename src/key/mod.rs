//! What identifies a client.

mod hasher;
mod ip;
#[cfg_attr(not(feature = "std"), path = "no_random.rs")]
mod random;
#[cfg(feature = "file")]
mod stable;
mod writer;

use alloc::borrow::{Cow, ToOwned};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::hash::Hash;
use core::net::{SocketAddr, SocketAddrV4, SocketAddrV6};

pub(crate) use hasher::KeyHasher;
pub use ip::IpPrefix;
pub use writer::{KeyWriter, stable_bytes};

/// A value that names a budget.
///
/// Equal values are one key, whatever their types: `7u32` and `7i64`, `String` and `&str`, an IPv4
/// address and its IPv6-mapped form. The fields of a tuple never run together.
///
/// A socket address is the same key as the tuple of its address and its port. A sender chooses its
/// port, so limit senders by [`IpPrefix::client`] of the address.
///
/// A type of your own writes the keys that it is made of:
///
/// ```
/// use ratecell::key::{Key, KeyWriter};
///
/// struct Caller {
///     tenant: u32,
///     user: String,
/// }
///
/// impl Key for Caller {
///     fn write_key(&self, out: &mut KeyWriter<'_>) {
///         self.tenant.write_key(out);
///         self.user.write_key(out);
///     }
/// }
/// ```
pub trait Key {
    /// Writes everything that tells this key from others. An enum writes its variant first.
    fn write_key(&self, out: &mut KeyWriter<'_>);
}

/// Makes a key of any [`Hash`] type.
///
/// Rust does not promise that `Hash` writes the same on every platform or in every release. For a
/// key that goes to Redis or into a file, implement [`Key`] instead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hashed<T>(pub T);

/// A key may be a secret, so it is not shown.
impl<T> fmt::Debug for Hashed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hashed").finish_non_exhaustive()
    }
}

impl<T: Hash> Key for Hashed<T> {
    #[inline]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        self.0.hash(&mut writer::AsHasher(out));
    }
}

macro_rules! impl_key {
    ($($type:ty),+ => |$this:ident, $out:ident| $body:expr) => {$(
        impl Key for $type {
            #[inline(always)]
            fn write_key(&self, $out: &mut KeyWriter<'_>) {
                let $this = self;
                $body
            }
        }
    )+};
}

impl_key!(u8, u16, u32, u64, usize, bool => |this, out| out.unsigned(*this as u128));
impl_key!(u128 => |this, out| out.unsigned(*this));
impl_key!(i8, i16, i32, i64, isize => |this, out| out.signed(*this as i128));
impl_key!(i128 => |this, out| out.signed(*this));
impl_key!(str, String => |this, out| out.bytes(this.as_bytes()));
impl_key!([u8], Vec<u8> => |this, out| out.bytes(this));
impl_key!(char => |this, out| out.bytes(this.encode_utf8(&mut [0; 4]).as_bytes()));
impl_key!(SocketAddr, SocketAddrV4, SocketAddrV6 => |this, out| (this.ip(), this.port()).write_key(out));
impl_key!(() => |_this, _out| ());

impl<const N: usize> Key for [u8; N] {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        out.bytes(self);
    }
}

impl<K: Key> Key for Option<K> {
    #[inline]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        self.is_some().write_key(out);
        if let Some(key) = self {
            key.write_key(out);
        }
    }
}

impl<K: Key + ToOwned + ?Sized> Key for Cow<'_, K> {
    #[inline]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        (**self).write_key(out);
    }
}

macro_rules! impl_key_for_pointers {
    ($($pointer:ty),+) => {$(
        impl<K: Key + ?Sized> Key for $pointer {
            #[inline(always)]
            fn write_key(&self, out: &mut KeyWriter<'_>) {
                (**self).write_key(out);
            }
        }
    )+};
}

impl_key_for_pointers!(&K, &mut K, Box<K>, Rc<K>, Arc<K>);

macro_rules! impl_key_for_tuples {
    ($(($($field:ident $index:tt),+))+) => {$(
        impl<$($field: Key),+> Key for ($($field,)+) {
            #[inline(always)]
            fn write_key(&self, out: &mut KeyWriter<'_>) {
                $(self.$index.write_key(out);)+
            }
        }
    )+};
}

impl_key_for_tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
