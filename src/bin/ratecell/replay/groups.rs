//! Divides the traffic among groups of clients.
//!
//! Under one quota, no client affects another. So each group is replayed by itself, with the same
//! decisions as in one long run. All that is kept for each client, the limiter's table included,
//! then stays in the CPU's cache, and takes the same memory however many clients a log has.

use crate::input::{Request, Traffic};

pub const CLIENTS_IN_A_GROUP: usize = 1_024;

/// Indices of requests, in time order.
pub type Group = Vec<u32>;

pub fn divide(traffic: &Traffic) -> Vec<Group> {
    let group = |request: &Request| request.client as usize / CLIENTS_IN_A_GROUP;
    let mut sizes = vec![0; traffic.client_count().div_ceil(CLIENTS_IN_A_GROUP)];
    for request in traffic.requests() {
        sizes[group(request)] += 1;
    }
    let mut groups = Vec::from_iter(sizes.into_iter().map(Group::with_capacity));
    for (index, request) in traffic.requests().iter().enumerate() {
        groups[group(request)].push(index as u32);
    }
    groups
}
