//! Who was denied, when, and for how long.

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::HashMap;

use super::{Replayer, Timeline, nanos};
use crate::input::{Request, text::excerpt};

pub struct Denials {
    pub count: u64,
    /// Those that no wait could have helped.
    pub never_fit: u64,
    pub clients: u64,
    /// Summed over clients: the time from a denial until that request would have passed, with
    /// overlaps counted once.
    pub throttled: Duration,
    pub top: Vec<Throttled>,
    /// The count in each step of the timeline.
    pub over_time: Vec<u64>,
}

pub struct Throttled {
    /// Safe to print.
    pub name: String,
    pub requests: u64,
    pub denied: u64,
    pub throttled: Duration,
}

#[derive(Default)]
struct Record {
    denied: u64,
    throttled: u64,
    throttled_until: u64,
}

pub struct Tally {
    timeline: Timeline,
    over_time: Vec<u64>,
    never_fit: u64,
    clients: HashMap<u32, Record>,
}

impl Tally {
    pub fn new(timeline: Timeline) -> Self {
        Self { timeline, over_time: vec![0; timeline.steps], never_fit: 0, clients: HashMap::new() }
    }

    pub fn deny(&mut self, request: &Request, retry_after: Option<Duration>) {
        self.over_time[self.timeline.index(request.time)] += 1;
        self.never_fit += u64::from(retry_after.is_none());
        let record = self.clients.entry(request.client).or_default();
        let until = request.time.saturating_add(retry_after.map_or(0, nanos));
        record.denied += 1;
        record.throttled += until.saturating_sub(record.throttled_until.max(request.time));
        record.throttled_until = record.throttled_until.max(until);
    }

    pub fn finish(self, replayer: &Replayer<'_>) -> Denials {
        let traffic = replayer.traffic;
        let mut top: Vec<u32> = self.clients.keys().copied().collect();
        // Ties go by name, so that the order of the files does not show.
        let rank =
            |client: &u32| (Reverse(self.clients[client].denied), traffic.client_name(*client));
        if top.len() > replayer.top {
            top.select_nth_unstable_by_key(replayer.top, rank);
            top.truncate(replayer.top);
        }
        top.sort_unstable_by_key(rank);

        let mut requests: HashMap<u32, u64> = top.iter().map(|&client| (client, 0)).collect();
        for request in traffic.requests() {
            if let Some(count) = requests.get_mut(&request.client) {
                *count += 1;
            }
        }
        let describe = |client: &u32| Throttled {
            name: excerpt(traffic.client_name(*client), 256),
            requests: requests[client],
            denied: self.clients[client].denied,
            throttled: Duration::from_nanos(self.clients[client].throttled),
        };
        let waits = self.clients.values().map(|record| Duration::from_nanos(record.throttled));
        Denials {
            count: self.over_time.iter().sum(),
            never_fit: self.never_fit,
            clients: self.clients.len() as u64,
            throttled: waits.fold(Duration::ZERO, Duration::saturating_add),
            top: top.iter().map(describe).collect(),
            over_time: self.over_time,
        }
    }
}
