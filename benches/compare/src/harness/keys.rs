//! Keys, and the order in which they arrive.

use std::borrow::Borrow;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[cfg(feature = "earlier")]
use earlier::Key as EarlierKey;
#[cfg(not(feature = "earlier"))]
use ratecell::Key as EarlierKey;

/// A cheap handle to a key that every contender accepts.
pub trait BenchKey: Copy + Send + Sync + Borrow<Self::Owned> + 'static {
    /// What a map stores for this key.
    type Owned: ratecell::Key + EarlierKey + Hash + Eq + Clone + Send + Sync;

    /// Distinct indices below 2^32 give distinct keys.
    fn nth(index: u64) -> Self;

    /// Asks `rate-net` through the entry point that is cheapest for this type.
    fn ask_rate_net(self, limiter: &rate_net::RateLimiter, cost: u32) -> rate_net::Decision;

    #[inline(always)]
    fn owned(&self) -> &Self::Owned {
        self.borrow()
    }
}

/// Odd, so that multiplying by it is one-to-one at every width.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

impl BenchKey for u64 {
    type Owned = u64;

    #[inline]
    fn nth(index: u64) -> Self {
        index.wrapping_mul(GOLDEN_RATIO)
    }

    #[inline(always)]
    fn ask_rate_net(self, limiter: &rate_net::RateLimiter, cost: u32) -> rate_net::Decision {
        limiter.check_n_bytes(self.to_ne_bytes(), cost)
    }
}

/// Strings of 32 bytes. `governor` can look a `String` up only by `&String`.
impl BenchKey for &'static String {
    type Owned = String;

    fn nth(index: u64) -> Self {
        Box::leak(Box::new(format!("api-key-{:024x}", u64::nth(index))))
    }

    #[inline(always)]
    fn ask_rate_net(self, limiter: &rate_net::RateLimiter, cost: u32) -> rate_net::Decision {
        limiter.check_n_bytes(self, cost)
    }
}

/// Three IPv4 addresses to one IPv6 address.
impl BenchKey for IpAddr {
    type Owned = IpAddr;

    fn nth(index: u64) -> Self {
        let bits = u64::nth(index);
        if index.is_multiple_of(4) {
            Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(bits)).into()
        } else {
            Ipv4Addr::from(bits as u32).into()
        }
    }

    #[inline(always)]
    fn ask_rate_net(self, limiter: &rate_net::RateLimiter, cost: u32) -> rate_net::Decision {
        limiter.check_n(self, cost)
    }
}

/// How requests are spread over the keys.
#[derive(Clone, Copy)]
pub enum Popularity {
    Uniform,
    /// The key of rank `r` is asked for in proportion to `1 / r`.
    Zipf,
}

/// A set of keys and a random sequence of requests for them, drawn before anything is timed.
pub struct Traffic<K> {
    pub keys: Vec<K>,
    pub requests: Vec<K>,
}

impl<K: BenchKey> Traffic<K> {
    pub fn new(key_count: usize, popularity: Popularity) -> Self {
        let keys: Vec<K> = (0..key_count as u64).map(K::nth).collect();
        // Long enough to reach 98% of uniform keys, and too long for a branch predictor to learn.
        let length = (4 * key_count).max(1 << 16);
        let mut rng = fastrand::Rng::with_seed(1);
        let requests = match popularity {
            Popularity::Uniform => (0..length).map(|_| keys[rng.usize(..key_count)]).collect(),
            Popularity::Zipf => {
                let mut total = 0.0;
                let cumulative: Vec<f64> = (1..=key_count)
                    .map(|rank| {
                        total += 1.0 / rank as f64;
                        total
                    })
                    .collect();
                (0..length)
                    .map(|_| {
                        let point = rng.f64() * total;
                        keys[cumulative.partition_point(|&sum| sum < point)]
                    })
                    .collect()
            }
        };
        Self { keys, requests }
    }
}
