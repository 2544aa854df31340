//! Counts the clients in debt at one time, which is the capacity that a limiter needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use hashbrown::HashMap;

use super::bits::Bits;
use super::nanos;
use crate::input::Request;

/// Gathers every spell of debt. Each client's charges must come in time order.
pub struct Debts<'a> {
    requests: &'a [Request],
    /// The requests that began a spell.
    starts: Bits,
    ends: Vec<u64>,
    /// The end of each client's latest spell, which another charge may yet put off.
    paid_at: HashMap<u32, u64>,
}

impl<'a> Debts<'a> {
    pub fn new(requests: &'a [Request]) -> Self {
        Self {
            requests,
            starts: Bits::new(requests.len()),
            ends: Vec::new(),
            paid_at: HashMap::new(),
        }
    }

    /// Notes that request `index` passed, and its client is fresh again after `reset_after`.
    pub fn charge(&mut self, index: usize, reset_after: Duration) {
        if reset_after.is_zero() {
            return;
        }
        let Request { time, client, .. } = self.requests[index];
        let before = self.paid_at.insert(client, time.saturating_add(nanos(reset_after)));
        if before.is_none_or(|paid_at| paid_at <= time) {
            self.ends.extend(before);
            self.starts.set(index);
        }
    }

    /// No client seen so far will be charged again.
    pub fn end_group(&mut self) {
        self.ends.extend(self.paid_at.drain().map(|(_, paid_at)| paid_at));
    }

    pub fn peak(mut self) -> usize {
        self.end_group();
        self.ends.sort_unstable();
        let mut ended = 0;
        let in_debt = (1..).zip(self.starts.ones()).map(|(started, index)| {
            let now = self.requests[index].time;
            ended += self.ends[ended..].iter().take_while(|&&end| end <= now).count();
            started - ended
        });
        in_debt.max().unwrap_or(0)
    }
}

/// The same count for charges that all come in time order. It holds only the clients now in debt.
#[derive(Default)]
pub struct OpenDebts {
    paid_at: HashMap<u32, u64>,
    /// One entry for each client in `paid_at`, at that time or before it.
    due: BinaryHeap<Reverse<(u64, u32)>>,
    pub peak: usize,
}

impl OpenDebts {
    pub fn charge(&mut self, request: &Request, reset_after: Duration) {
        if reset_after.is_zero() {
            return;
        }
        while let Some(&Reverse((due, client))) = self.due.peek()
            && due <= request.time
        {
            self.due.pop();
            match self.paid_at[&client] {
                later if later > request.time => self.due.push(Reverse((later, client))),
                _ => drop(self.paid_at.remove(&client)),
            }
        }
        let paid_at = request.time.saturating_add(nanos(reset_after));
        if self.paid_at.insert(request.client, paid_at).is_none() {
            self.due.push(Reverse((paid_at, request.client)));
            self.peak = self.peak.max(self.paid_at.len());
        }
    }
}
