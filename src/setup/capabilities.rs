//! What each algorithm can do. Every refusal at set-up that depends on the algorithm comes from here.

use alloc::format;
use alloc::vec::Vec;

use super::{Algorithm, Error};

/// Something that only some algorithms can do.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(all(feature = "policy", feature = "redis")), allow(dead_code))]
pub(crate) enum Capability {
    /// Save up more or less than a period's count.
    Burst,
    /// Be charged as of a later time, as a reservation or a pause is.
    Turns,
    /// Give a charge back.
    Refunds,
    /// Keep or give back a charge by how its request was answered.
    Outcomes,
    /// Hand out units that a process spends later, as leases from Redis.
    Leases,
    /// Hand out units that a thread spends later, and take back the rest.
    Blocks,
    /// Count an amount, such as bytes, that is used up and never comes back.
    Amounts,
    /// Be kept in Redis.
    Redis,
    /// Hold each admitted request back for a delay.
    Delays,
    /// Make each charge a permit, which its holder gives back.
    Permits,
}

use Capability::*;

impl Algorithm {
    #[rustfmt::skip]
    #[inline]
    fn capabilities(self) -> &'static [Capability] {
        match self {
            Self::Gcra
            | Self::TokenBucket          => &[Burst, Turns, Refunds, Outcomes, Blocks, Leases, Amounts, Redis],
            Self::LeakyBucket            => &[Burst, Turns, Refunds, Outcomes,                 Amounts, Redis, Delays],
            Self::FixedWindow
            | Self::SlidingWindowCounter => &[              Refunds, Outcomes, Blocks, Leases, Amounts, Redis],
            Self::SlidingWindowLog       => &[                                         Leases, Amounts, Redis],
            Self::StrictWindow           => &[              Refunds, Outcomes,                 Amounts, Redis],
            Self::InFlight               => &[              Refunds,                                           Permits],
        }
    }

    #[inline]
    pub(crate) fn can(self, capability: Capability) -> bool {
        self.capabilities().contains(&capability)
    }

    /// Refuses what this algorithm cannot do, and names the algorithms that can.
    pub(crate) fn require(self, capability: Capability) -> Result<(), Error> {
        if self.can(capability) {
            return Ok(());
        }
        let lack = match capability {
            Burst => "takes no burst",
            Turns => "cannot hold a pause that ends inside a window",
            Refunds => "has no refunds",
            Outcomes if self.can(Permits) => {
                "gives a permit back however its request ends, so count_only and refund_on need a rate"
            }
            Outcomes => "cannot give a charge back, as count_only and refund_on must",
            Blocks if self.can(Permits) => {
                "cannot hand out permits in blocks, which have no receipts"
            }
            Blocks if !self.can(Refunds) => {
                "has no refunds, by which blocks give back what is unspent"
            }
            Blocks | Leases if self == Self::StrictWindow => {
                "cannot keep its cap if units are taken in blocks or leased, and spent later"
            }
            Blocks | Leases => "cannot space out units that are taken in blocks or leased",
            Amounts => "counts requests at once, and cannot pace bytes",
            Redis => {
                "cannot be kept in Redis, since a dropped permit cannot wait for a round trip; limit \
                 requests in flight in each process, or for one host in a mapped file"
            }
            Delays => "delays no request",
            Permits => "gives no permits",
        };
        let able = Self::ALL.iter().filter(|it| it.can(capability)).map(|it| it.name());
        Err(Error::new(format!("{self} {lack}; these can: {}", Vec::from_iter(able).join(", "))))
    }
}
