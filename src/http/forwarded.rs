//! The client's address behind trusted proxies.
//!
//! Each proxy appends its own peer to the header, so everything to the left of the last trusted
//! entry is the client's to invent. The header is therefore read from the right, as bytes, one
//! entry at a time, and reading stops at the first address that is not trusted. What a client sent
//! is never parsed, so neither a bad byte nor an open quote in it can hide a proxy's entry.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use super::relay::{is_forwarding_header, is_private};
use crate::Error;
use crate::policy::config::network::{self, NetworkMap};

/// Real chains have a handful of proxies.
const MAX_HOPS: usize = 32;
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The proxies whose word is taken for a client's address, and the header that they write.
///
/// ```
/// use ratecell::http::TrustedProxies;
///
/// let proxies = TrustedProxies::new(["10.0.0.0/8"])?;
/// let mut headers = http::HeaderMap::new();
/// headers.insert("x-forwarded-for", "192.0.2.1, 203.0.113.7".parse()?);
///
/// let client = |peer: [u8; 4]| proxies.client_address(peer.into(), &headers).to_string();
/// assert_eq!(client([10, 0, 0, 1]), "203.0.113.7");
/// assert_eq!(client([198, 51, 100, 9]), "198.51.100.9");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TrustedProxies {
    networks: NetworkMap<()>,
    pub(super) header: HeaderName,
}

impl TrustedProxies {
    /// Trusts these addresses or networks, such as `10.0.0.0/8`, to append to `X-Forwarded-For`.
    ///
    /// List proxies only: a client inside one of the networks can claim any address.
    pub fn new(networks: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let parse = |text: &str| match network::parse(text, |text| format!("{text:?}")) {
            Ok(network) if network.prefix_len() == 0 => Err(format!(
                "{text:?} would let every client choose its address; list the proxies' networks"
            )),
            other => other,
        };
        let networks = (networks.into_iter())
            .map(|text| parse(text.as_ref()).map(|network| (network, ())))
            .collect::<Result<_, _>>()
            .map_err(|cause| Error::new(format!("trusted proxy: {cause}")))?;
        Ok(Self { networks: NetworkMap::new(networks), header: X_FORWARDED_FOR })
    }

    /// Reads this header instead: `Forwarded` as in RFC 7239, or any other, such as `X-Real-IP` or
    /// `CloudFront-Viewer-Address`, as a list of addresses with or without ports.
    ///
    /// Only one header is ever read, since proxies pass the others on as the client wrote them.
    pub fn header(mut self, name: &str) -> Result<Self, Error> {
        self.header = super::identity::header_name(name)?;
        Ok(self)
    }

    /// The nearest address that is not a trusted proxy's, starting from `peer`.
    ///
    /// If a trusted proxy names nobody, or writes `unknown` or anything else that is no address,
    /// the result is that proxy's own address. At most 32 entries are read, empty ones included.
    pub fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        self.trace(peer, headers).0.to_canonical()
    }

    pub(super) fn trace(&self, peer: IpAddr, headers: &HeaderMap) -> (IpAddr, TraceEnd) {
        if !self.trusts(peer) {
            let has_relayed = is_private(peer) && has_forwarding_header(headers);
            return (peer, TraceEnd::at_stranger(has_relayed));
        }
        let is_rfc_7239 = self.header == FORWARDED;
        let mut entries = entries_of(headers, &self.header);
        let (always_has_port, mut client) = (self.header == "cloudfront-viewer-address", None);
        while let Some(entry) = entries.next() {
            let node = if is_rfc_7239 { for_parameter(entry) } else { Some(entry) };
            let Some(address) = node.and_then(|node| node_address(node, always_has_port)) else {
                return (client.unwrap_or(peer), TraceEnd::Withheld);
            };
            if !self.trusts(address) {
                // A header with room for one address has lost the rest of the chain.
                let has_longer_chain = || {
                    self.header != X_FORWARDED_FOR
                        && entries_of(headers, &X_FORWARDED_FOR).nth(1).is_some()
                };
                let has_relayed =
                    is_private(address) && (entries.next().is_some() || has_longer_chain());
                return (address, TraceEnd::at_stranger(has_relayed));
            }
            client = Some(address);
        }
        match client {
            Some(client) => (client, TraceEnd::Client),
            None if headers.contains_key(&self.header) => (peer, TraceEnd::Withheld),
            // The proxy writes another header than the one that is read.
            None if has_forwarding_header(headers) => (peer, TraceEnd::UnnamedProxy),
            None => (peer, TraceEnd::Client),
        }
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.networks.get(address).is_some()
    }
}

/// Whose address a request has been traced back to.
#[derive(Clone, Copy)]
pub(super) enum TraceEnd {
    Client,
    /// A trusted proxy's, whose entry is no address.
    Withheld,
    /// A proxy's that is not trusted, or whose header is not read.
    UnnamedProxy,
}

impl TraceEnd {
    /// At an address that is not trusted.
    fn at_stranger(has_relayed: bool) -> Self {
        if has_relayed { Self::UnnamedProxy } else { Self::Client }
    }
}

/// The entries of a header, last first. Empty ones are skipped, as RFC 9110 asks.
fn entries_of<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let (lines, has_quotes) = (headers.get_all(name).into_iter().rev(), name == FORWARDED);
    let entries = lines.flat_map(move |line| from_the_right(line.as_bytes(), b',', has_quotes));
    entries.take(MAX_HOPS).filter(|entry| !entry.is_empty())
}

#[inline]
pub(super) fn has_forwarding_header(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| is_forwarding_header(name.as_str()))
}

/// The trimmed pieces of `text`, last first.
fn from_the_right(text: &[u8], separator: u8, has_quotes: bool) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(text);
    std::iter::from_fn(move || {
        let rest = unread?;
        let mut quoted = false;
        let cut = (0..rest.len()).rev().find(|&at| {
            // Inside a string, only the quote that opens it has no backslash before it.
            if has_quotes && rest[at] == b'"' && !(quoted && rest[..at].ends_with(b"\\")) {
                quoted = !quoted;
            }
            rest[at] == separator && !quoted
        });
        unread = cut.map(|at| &rest[..at]);
        Some(rest[cut.map_or(0, |at| at + 1)..].trim_ascii())
    })
}

/// The value of an element's `for`, if it has exactly one.
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut values = from_the_right(element, b';', true).filter_map(|pair| {
        let (name, value) = pair.split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    let value = values.next().filter(|_| values.next().is_none())?;
    Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
}

/// An address, less any brackets, port and zone.
///
/// Some proxies put a port after an IPv6 address with no brackets. `2001:db8::1:443` can then be
/// read in two ways, and has a port only in a header that always has one.
fn node_address(node: &[u8], always_has_port: bool) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?;
    let parse = |host: &str| host.split('%').next()?.parse().ok();
    if let Some(bracketed) = node.strip_prefix('[') {
        return parse(bracketed.split_once(']')?.0);
    }
    let before_port = || parse(node.rsplit_once(':')?.0);
    if always_has_port {
        before_port().or_else(|| parse(node))
    } else {
        parse(node).or_else(before_port)
    }
}
