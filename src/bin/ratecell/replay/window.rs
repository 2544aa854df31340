//! The exact cost admitted to each client in the trailing period.
//!
//! The traffic is already in time order, so one bit a request stands in for a log of times.

use std::time::Duration;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::nanos;
use crate::input::Traffic;

pub struct Window<'a> {
    traffic: &'a Traffic,
    period: u64,
    admitted: Vec<u64>,
    /// The first request that has not yet left the window.
    oldest: usize,
    /// Only clients with something in the window have an entry.
    used: HashMap<u32, u128>,
    /// The most that one client has had in it.
    pub peak: u128,
}

impl<'a> Window<'a> {
    pub fn new(traffic: &'a Traffic, period: Duration) -> Self {
        Self {
            traffic,
            period: nanos(period),
            admitted: vec![0; traffic.requests().len().div_ceil(64)],
            oldest: 0,
            used: HashMap::new(),
            peak: 0,
        }
    }

    /// Moves on to request `index`. `admit` gets the cost that its client would then have in
    /// `(now − period, now]`, and says whether it counts. Returns that cost.
    pub fn offer(&mut self, index: usize, admit: impl FnOnce(u128) -> bool) -> u128 {
        let request = &self.traffic.requests()[index];
        self.expire(request.time);
        let cost = self.traffic.cost(request);
        let entry = self.used.entry(request.client);
        let total = u128::from(cost)
            + match &entry {
                Entry::Occupied(used) => *used.get(),
                Entry::Vacant(_) => 0,
            };
        if admit(total) && cost > 0 {
            entry.insert(total);
            self.admitted[index / 64] |= 1 << (index % 64);
            self.peak = self.peak.max(total);
        }
        total
    }

    fn expire(&mut self, now: u64) {
        let requests = self.traffic.requests();
        while now - requests[self.oldest].time >= self.period {
            let request = &requests[self.oldest];
            if self.admitted[self.oldest / 64] & (1 << (self.oldest % 64)) != 0
                && let Entry::Occupied(mut used) = self.used.entry(request.client)
            {
                *used.get_mut() -= u128::from(self.traffic.cost(request));
                if *used.get() == 0 {
                    used.remove();
                }
            }
            self.oldest += 1;
        }
    }
}
