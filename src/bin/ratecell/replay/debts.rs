//! Counts the clients in debt at one time, which is the capacity that a limiter needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::time::Duration;

use hashbrown::HashMap;

use super::nanos;
use crate::input::Request;

#[derive(Default)]
pub struct Debts {
    paid_at: HashMap<u32, u64>,
    /// One entry for each client in `paid_at`, no later than its time there.
    due: BinaryHeap<Reverse<(u64, u32)>>,
    pub peak: usize,
}

impl Debts {
    /// Notes that the request was charged, and its client is fresh again after `reset_after`.
    pub fn charge(&mut self, request: &Request, reset_after: Duration) {
        let paid_at = request.time.saturating_add(nanos(reset_after));
        if reset_after.is_zero() || self.paid_at.insert(request.client, paid_at).is_some() {
            return;
        }
        // Only a new debtor can raise the peak, so only then are paid debts cleared.
        self.due.push(Reverse((paid_at, request.client)));
        while let Some(mut next) = self.due.peek_mut().filter(|next| next.0.0 <= request.time) {
            let client = next.0.1;
            match self.paid_at[&client] {
                later if later > request.time => next.0.0 = later,
                _ => {
                    PeekMut::pop(next);
                    self.paid_at.remove(&client);
                }
            }
        }
        self.peak = self.peak.max(self.due.len());
    }
}
