//! Whose request this is.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::header::AUTHORIZATION;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue};

use super::forwarded::{TraceEnd, has_forwarding_header};
use super::relay::{is_forwarding_header, is_private};
use super::{Cause, Head, TrustedProxies};
use crate::Error;
use crate::policy::Client;

pub(super) type Hook<T> = Box<dyn Fn(&Head<'_>) -> T + Send + Sync>;

/// A client, as your own code names it: text, bytes, a number or an address.
///
/// A number stands for its decimal digits, so `42` matches `"42"` in a policy file. An address is
/// grouped as the peer's would be. Text is never taken for an address.
#[derive(Clone)]
pub struct ClientKey(Who<'static>);

#[derive(Clone)]
pub(super) enum Who<'a> {
    Name(Cow<'a, [u8]>),
    Address(Address),
}

/// An address as one number, with IPv4 in its IPv6-mapped form. An `IpAddr` is 17 unaligned bytes,
/// and each copy of one stalls the CPU.
#[derive(Clone, Copy)]
pub(super) struct Address {
    bits: u128,
    /// Whether it is a trusted proxy's, which has not said who its client is.
    pub(super) is_stand_in: bool,
}

impl Address {
    #[inline(always)]
    fn of(address: &IpAddr) -> Self {
        let bits = match address {
            IpAddr::V4(v4) => 0xffff << 32 | u128::from(v4.to_bits()),
            IpAddr::V6(v6) => v6.to_bits(),
        };
        Self { bits, is_stand_in: false }
    }

    #[inline(always)]
    fn of_socket(socket: &SocketAddr) -> Self {
        match socket {
            SocketAddr::V4(v4) => Self::of(&IpAddr::V4(*v4.ip())),
            SocketAddr::V6(v6) => Self::of(&IpAddr::V6(*v6.ip())),
        }
    }

    #[inline(always)]
    pub(super) fn ip(self) -> IpAddr {
        match self.bits >> 32 {
            0xffff => Ipv4Addr::from_bits(self.bits as u32).into(),
            _ => Ipv6Addr::from_bits(self.bits).into(),
        }
    }
}

macro_rules! name_from {
    ($($source:ty),+ => |$value:ident| $bytes:expr) => {$(
        impl From<$source> for ClientKey {
            fn from($value: $source) -> Self {
                Self(Who::Name(Cow::Owned($bytes)))
            }
        }
    )+};
}

name_from!(String, &str, &[u8] => |name| name.into());
name_from!(Vec<u8> => |name| name);
name_from!(HeaderValue, &HeaderValue => |value| value.as_bytes().into());
name_from!(u32, u64, u128, usize, i32, i64 => |number| number.to_string().into());

impl From<IpAddr> for ClientKey {
    fn from(address: IpAddr) -> Self {
        Self(Who::Address(Address::of(&address)))
    }
}

impl fmt::Debug for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Who::Name(name) => Client::name(name).fmt(f),
            Who::Address(address) => address.ip().fmt(f),
        }
    }
}

pub(super) enum KeySource {
    Address,
    Header(HeaderName),
    Custom(Hook<Option<ClientKey>>),
}

pub(super) struct Identifier {
    pub(super) source: KeySource,
    pub(super) peer: Option<Hook<Option<IpAddr>>>,
    pub(super) proxies: Option<TrustedProxies>,
    pub(super) knows_all_proxies: bool,
    pub(super) v4_bits: u8,
    pub(super) v6_bits: u8,
}

impl Identifier {
    pub(super) fn new() -> Self {
        Self {
            source: KeySource::Address,
            peer: None,
            proxies: None,
            knows_all_proxies: false,
            v4_bits: 32,
            v6_bits: 64,
        }
    }

    pub(super) fn reads_header(&self, name: &str) -> bool {
        is_forwarding_header(name)
            || self.proxies.as_ref().is_some_and(|proxies| proxies.header == name)
            || matches!(&self.source, KeySource::Header(key) if key == name)
    }

    /// The client's address, after any trusted proxies.
    #[inline(always)]
    pub(super) fn address(&self, request: &Head<'_>) -> Result<Address, Cause> {
        let peer = match &self.peer {
            Some(peer) => peer(request).as_ref().map(Address::of),
            None => known_peer(request.extensions),
        };
        let (peer, headers) = (peer.ok_or(Cause::NoPeerAddress)?, request.headers);
        let is_relayed = || is_private(peer.ip()) && has_forwarding_header(headers);
        if self.proxies.is_none() && (self.knows_all_proxies || !is_relayed()) {
            return Ok(peer);
        }
        self.behind_proxies(peer, headers)
    }

    #[inline(never)]
    fn behind_proxies(&self, peer: Address, headers: &HeaderMap) -> Result<Address, Cause> {
        let (address, end) = match &self.proxies {
            Some(proxies) => proxies.trace(peer.ip(), headers),
            None => (peer.ip(), TraceEnd::UnnamedProxy),
        };
        match end {
            TraceEnd::UnnamedProxy if !self.knows_all_proxies => Err(Cause::UnnamedProxy),
            TraceEnd::Withheld => Ok(Address { is_stand_in: true, ..Address::of(&address) }),
            _ => Ok(Address::of(&address)),
        }
    }

    /// The request's key or, if it has none, its address.
    #[inline(always)]
    pub(super) fn who<'a>(&self, request: &Head<'a>) -> Result<Who<'a>, Cause> {
        let key = match &self.source {
            KeySource::Address => None,
            KeySource::Header(name) => {
                header_key(request.headers, name)?.map(|key| Who::Name(key.into()))
            }
            KeySource::Custom(key) => key(request).map(|key| key.0),
        };
        match key {
            Some(key) => Ok(key),
            None => self.address(request).map(Who::Address),
        }
    }

    #[inline(always)]
    pub(super) fn client<'a>(&self, who: &'a Who<'_>) -> Client<'a> {
        match who {
            Who::Name(name) => Client::name(name),
            Who::Address(address) => Client::grouped(address.ip(), self.v4_bits, self.v6_bits),
        }
    }
}

#[inline(always)]
fn known_peer(extensions: &Extensions) -> Option<Address> {
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(Address::of_socket(&info.0));
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>()
        && let Some(peer) = info.remote_addr()
    {
        return Some(Address::of_socket(&peer));
    }
    let peer = extensions.get::<SocketAddr>();
    // What axum's own extractor falls back on, in tests that call a router directly.
    #[cfg(feature = "axum")]
    let peer = peer.or_else(|| {
        Some(&extensions.get::<axum::extract::connect_info::MockConnectInfo<SocketAddr>>()?.0)
    });
    peer.map(Address::of_socket)
}

/// A client must not get a second budget by spelling its key in another way that the service still
/// accepts: a decoy line beside the real one, or `bearer` for `Bearer`.
fn header_key<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a [u8]>, Cause> {
    let mut keys = headers.get_all(name).into_iter().map(|value| {
        let value = value.as_bytes().trim_ascii();
        match value.iter().position(u8::is_ascii_whitespace) {
            Some(scheme_end) if name == AUTHORIZATION => value[scheme_end..].trim_ascii(),
            _ => value,
        }
    });
    let key = keys.next();
    if keys.any(|other| Some(other) != key) {
        return Err(Cause::ConflictingKeys);
    }
    Ok(key.filter(|key| !key.is_empty()))
}

pub(super) fn header_name(name: &str) -> Result<HeaderName, Error> {
    name.parse().map_err(|_| {
        Error::new(format!("{name:?} is not a header's name; write one as \"x-api-key\""))
    })
}
