//! Divides the traffic among groups of clients.
//!
//! Under one quota, no client affects another. So each group is replayed by itself, with the same
//! decisions as in one long run. All that is kept for each client, the limiter's table included,
//! then stays in the CPU's cache, and takes the same memory however many clients a log has.

use crate::input::{Request, Traffic};

pub const CLIENTS_IN_A_GROUP: usize = 1_024;

pub struct Groups {
    /// Indices of requests: group after group, each in time order.
    indices: Vec<u32>,
    /// Where each group starts in `indices`, and where the last ends.
    bounds: Vec<usize>,
}

impl Groups {
    pub fn new(traffic: &Traffic) -> Self {
        let group = |request: &Request| request.client as usize / CLIENTS_IN_A_GROUP;
        let mut bounds = vec![0; traffic.client_count().div_ceil(CLIENTS_IN_A_GROUP) + 1];
        for request in traffic.requests() {
            bounds[group(request) + 1] += 1;
        }
        for next in 1..bounds.len() {
            bounds[next] += bounds[next - 1];
        }
        let mut free = bounds.clone();
        let mut indices = vec![0; traffic.requests().len()];
        for (index, request) in traffic.requests().iter().enumerate() {
            indices[free[group(request)]] = index as u32;
            free[group(request)] += 1;
        }
        Self { indices, bounds }
    }

    /// One group of every client.
    pub fn single(traffic: &Traffic) -> Self {
        let count = traffic.requests().len();
        Self { indices: (0..count as u32).collect(), bounds: vec![0, count] }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        self.bounds.windows(2).map(|bounds| &self.indices[bounds[0]..bounds[1]])
    }
}
