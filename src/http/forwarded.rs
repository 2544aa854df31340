//! The client's address behind trusted proxies.
//!
//! Each proxy appends its own peer to the header, so everything to the left of the last trusted
//! entry is the client's to invent. The header is therefore read from the right, as bytes, one
//! entry at a time, and reading stops at the first address that is not trusted. What a client sent
//! is never parsed, so neither a bad byte nor an open quote in it can hide a proxy's entry.

use std::net::IpAddr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use crate::Error;
use crate::policy::network::{self, NetworkMap};

/// Real chains have a handful of proxies.
const MAX_HOPS: usize = 32;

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
    header: HeaderName,
}

impl TrustedProxies {
    /// Trusts these addresses or networks, such as `10.0.0.0/8`, to append to `X-Forwarded-For`.
    ///
    /// List proxies only: a client inside one of the networks can claim any address.
    pub fn new(networks: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let parse = |text: &str| match network::parse(text) {
            Ok(network) if network.prefix_len() == 0 => Err(format!(
                "{text:?} would let every client choose its address; list the proxies' networks"
            )),
            other => other,
        };
        let networks = (networks.into_iter())
            .map(|text| parse(text.as_ref()).map(|network| (network, ())))
            .collect::<Result<_, _>>()
            .map_err(|cause| Error::new(format!("trusted proxy: {cause}")))?;
        Ok(Self {
            networks: NetworkMap::new(networks),
            header: HeaderName::from_static("x-forwarded-for"),
        })
    }

    /// Reads this header instead: `Forwarded` as in RFC 7239, or any other, such as `X-Real-IP`,
    /// as a list of addresses.
    ///
    /// Only one header is ever read, since proxies pass the others on as the client wrote them.
    pub fn header(mut self, name: &str) -> Result<Self, Error> {
        self.header = super::identity::header_name(name)?;
        Ok(self)
    }

    /// The nearest address that is not a trusted proxy's, starting from `peer`.
    ///
    /// If a trusted proxy names nobody, or writes `unknown` or anything else that is no address,
    /// the result is that proxy's own address. At most 32 entries are read.
    pub fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let mut client = peer;
        if self.trusts(peer) {
            let is_rfc_7239 = self.header == FORWARDED;
            let lines = headers.get_all(&self.header).into_iter().rev();
            let entries = lines.flat_map(|line| from_the_right(line.as_bytes(), b',', is_rfc_7239));
            for entry in entries.take(MAX_HOPS) {
                let node = if is_rfc_7239 { for_parameter(entry) } else { Some(entry) };
                let Some(address) = node.and_then(node_address) else { break };
                client = address;
                if !self.trusts(client) {
                    break;
                }
            }
        }
        client.to_canonical()
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.networks.get(address).is_some()
    }
}

/// The trimmed pieces of `text`, last first. Empty ones are skipped, as RFC 9110 asks.
fn from_the_right(text: &[u8], separator: u8, has_quotes: bool) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    let pieces = std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let mut quoted = false;
        let cut = (0..rest.len()).rev().find(|&at| {
            // Inside a string, only the quote that opens it has no backslash before it.
            if has_quotes && rest[at] == b'"' && !(quoted && rest[..at].ends_with(b"\\")) {
                quoted = !quoted;
            }
            rest[at] == separator && !quoted
        });
        let piece = &rest[cut.map_or(0, |at| at + 1)..];
        rest = &rest[..cut.unwrap_or(0)];
        Some(piece.trim_ascii())
    });
    pieces.filter(|piece| !piece.is_empty())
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
fn node_address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?;
    let host = match (node.strip_prefix('['), node.split_once(':')) {
        (Some(bracketed), _) => bracketed.split_once(']')?.0,
        (None, Some((host, port))) if !port.contains(':') => host,
        _ => node,
    };
    host.split('%').next()?.parse().ok()
}
