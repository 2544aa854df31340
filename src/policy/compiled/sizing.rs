//! How large a policy's tables are, and how long its leaky buckets hold a request.

use std::time::Duration;

use ipnet::IpNet;

use super::layout::{Layout, LimitLayout, Subject};
use crate::policy::config::network;
use crate::{Quota, WhenFull};

/// How many clients can reach a limit of `owner`'s own. An IPv6 client is a /64.
pub(super) fn most_clients(owner: Option<&Subject>) -> usize {
    let network = match owner {
        None => return usize::MAX,
        Some(Subject::Name(_)) => return 1,
        Some(Subject::Network(network)) => network,
    };
    let client_bits = match network {
        IpNet::V4(_) => 32,
        // Each IPv4 address inside, as behind NAT64, is a client.
        IpNet::V6(_) if network::carried(network.addr()).is_ipv4() => 128,
        IpNet::V6(_) => 64_u8,
    };
    2_usize.saturating_pow(client_bits.saturating_sub(network.prefix_len()).into())
}

/// Refuses a policy whose tables would take more than `most` bytes. Floors do not count, so that a
/// file which gives just enough for its slots stays valid.
pub(super) fn check_memory(layout: &Layout, most: u64) -> Result<(), String> {
    let total = layout.memory_bytes() as u64;
    let floors = layout.limits.iter().map(|limit| {
        let without = limit.table.builder().when_full(WhenFull::Deny).memory_bytes();
        without.map_or(0, |without| (limit.memory_bytes - without) as u64)
    });
    if total <= most || total - floors.sum::<u64>() <= most {
        return Ok(());
    }
    let largest = layout.limits.iter().max_by_key(|limit| limit.memory_bytes);
    let hint = largest.map_or_else(String::new, |LimitLayout { name, memory_bytes, .. }| {
        format!(" (the largest limit is {name:?}, with {})", size(*memory_bytes as u64))
    });
    Err(format!(
        "the tables would take {}, and the most is {}; lower a capacity{hint}, or set \
         max_memory = \"{}MiB\"",
        size(total),
        size(most),
        total.div_ceil(1 << 20),
    ))
}

/// A request waits for all that is ahead of it in the bucket, which is at most the burst less one.
pub(super) fn longest_hold(quota: Quota) -> Duration {
    let nanos = quota.period().as_nanos().saturating_mul((quota.burst_size() - 1).into());
    Duration::from_nanos((nanos / u128::from(quota.count())).try_into().unwrap_or(u64::MAX))
}

/// `quota`, with no more burst than drains in `max_hold`. Any store then refuses longer holds.
pub(super) fn holding_at_most(quota: Quota, max_hold: Duration) -> Quota {
    let drained = max_hold.as_nanos().saturating_mul(quota.count().into());
    match drained.checked_div(quota.period().as_nanos()).map(u64::try_from) {
        Some(Ok(ahead)) if ahead < quota.burst_size() => quota.burst(ahead + 1),
        _ => quota,
    }
}

pub(super) fn size(bytes: u64) -> String {
    let (shift, unit) = match bytes {
        0..0x10_0000 => (10, "KiB"),
        0x10_0000..0x4000_0000 => (20, "MiB"),
        _ => (30, "GiB"),
    };
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift))
}

pub(super) fn span(duration: Duration) -> String {
    let whole = |&(seconds, _): &(u64, &str)| {
        duration.subsec_nanos() == 0 && duration.as_secs().is_multiple_of(seconds)
    };
    match [(86_400, "d"), (3_600, "h"), (60, "min")].into_iter().find(whole) {
        Some((seconds, unit)) => format!("{}{unit}", duration.as_secs() / seconds),
        None => format!("{duration:?}"),
    }
}
