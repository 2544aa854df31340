//! Addresses and networks as keys.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Key, KeyWriter};

/// The network that an address is in, so that all its addresses share one budget.
///
/// ```
/// use ratecell::key::IpPrefix;
///
/// let client = IpPrefix::client("2001:db8::17".parse()?);
/// assert_eq!(client.to_string(), "2001:db8::/64");
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpPrefix {
    network: IpAddr,
    length: u8,
}

impl IpPrefix {
    /// Keeps the first `v4_bits` or `v6_bits` of `address`; more bits than it has keep all of it.
    /// An IPv4-mapped address counts as IPv4.
    #[inline]
    pub fn new(address: IpAddr, v4_bits: u8, v6_bits: u8) -> Self {
        match address.to_canonical() {
            IpAddr::V4(v4) => {
                let mask = !u32::MAX.unbounded_shr(v4_bits.into());
                let network = Ipv4Addr::from_bits(v4.to_bits() & mask).into();
                Self { network, length: v4_bits.min(32) }
            }
            IpAddr::V6(v6) => {
                let mask = !u128::MAX.unbounded_shr(v6_bits.into());
                let network = Ipv6Addr::from_bits(v6.to_bits() & mask).into();
                Self { network, length: v6_bits.min(128) }
            }
        }
    }

    /// What one client usually controls: one IPv4 address, or an IPv6 /64.
    #[inline]
    pub fn client(address: IpAddr) -> Self {
        Self::new(address, 32, 64)
    }
}

impl fmt::Display for IpPrefix {
    /// A single address prints without a length.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.network, self.length) {
            (IpAddr::V4(_), 32) | (IpAddr::V6(_), 128) => write!(f, "{}", self.network),
            (network, length) => write!(f, "{network}/{length}"),
        }
    }
}

impl Key for IpPrefix {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        out.network(self.network, self.length);
    }
}

impl Key for Ipv4Addr {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        out.network(IpAddr::V4(*self), 32);
    }
}

impl Key for Ipv6Addr {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        match self.to_ipv4_mapped() {
            Some(v4) => v4.write_key(out),
            None => out.network(IpAddr::V6(*self), 128),
        }
    }
}

impl Key for IpAddr {
    #[inline(always)]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        match self {
            IpAddr::V4(v4) => v4.write_key(out),
            IpAddr::V6(v6) => v6.write_key(out),
        }
    }
}
