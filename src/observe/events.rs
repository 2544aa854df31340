//! Spikes, bans and full tables: counted exactly, with the latest few kept for readers.

use std::time::Duration;

use super::client::{ClientId, Label};
use super::no_wait::NoWait;
use crate::platform::sync::{AtomicU64, Ordering::Relaxed};

/// The events kept of each kind, and so the most that one report can log.
const KEPT: usize = 32;

/// Something that one client did or met.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// When, since the Unix epoch.
    pub at: Duration,
    /// The client, as its [`Client`](super::Client) allows it to be shown.
    pub label: String,
    /// The client's id.
    pub id: ClientId,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum EventKind {
    /// The client runs at more than twice its own average rate, denied requests included.
    ///
    /// Requests are counted in [intervals](super::ObserverBuilder::spike_interval) from the
    /// client's first. The average is the mean of the finished intervals, and after 30 of them a
    /// moving average in which the newest weighs 1/30. The event is raised when an interval's
    /// count exceeds twice that and has reached the
    /// [minimum](super::ObserverBuilder::spike_minimum), and not again until a whole interval has
    /// stayed within twice the average.
    ///
    /// This is an estimate. A burst that straddles two intervals may need four times the average
    /// to show. A client has no average until three intervals have passed, and loses it when it
    /// is [displaced](super::Snapshot::displaced_clients) or silent for 30.
    #[non_exhaustive]
    Spike {
        /// Requests in this interval so far.
        requests: u64,
        /// The part of the interval that they took.
        within: Duration,
        /// The client's average before this interval, in requests a second.
        average_per_second: f64,
    },
    /// The client was banned.
    #[non_exhaustive]
    Ban {
        /// For how long.
        duration: Duration,
    },
    /// A table had no free slot for the client, which began in debt or met `when_full`. This is
    /// raised at most once a minute, and the [counts](super::Counts::table_full) and
    /// [tables](super::Snapshot::tables) tell which.
    TableFull,
}

#[derive(Clone, Copy)]
struct Stored {
    number: u64,
    at: u64,
    label: Label,
    id: ClientId,
    kind: EventKind,
}

/// The latest events of one kind. Each kind has its own, so that spikes cannot push out bans.
pub(super) struct EventRing {
    // Relaxed throughout: it only hands out numbers, and each slot's lock publishes the event.
    total: AtomicU64,
    slots: [NoWait<Option<Stored>>; KEPT],
}

impl EventRing {
    pub(super) fn new() -> Self {
        Self { total: AtomicU64::new(0), slots: std::array::from_fn(|_| NoWait::new(None)) }
    }

    /// An event whose slot is busy is counted but not kept.
    #[cold]
    pub(super) fn push(&self, at: u64, id: ClientId, label: Label, kind: EventKind) {
        let number = self.total.fetch_add(1, Relaxed);
        if let Some(mut slot) = self.slots[(number % KEPT as u64) as usize].try_enter() {
            *slot = Some(Stored { number, at, label, id, kind });
        }
    }

    /// The number of events so far, and those still kept after the first `skip`, oldest first.
    pub(super) fn read(&self, skip: u64) -> (u64, Vec<Event>) {
        let total = self.total.load(Relaxed);
        let mut kept: Vec<Stored> = (self.slots.iter())
            .filter_map(|slot| *slot.enter_as_reader())
            .filter(|stored| (skip..total).contains(&stored.number))
            .collect();
        kept.sort_by_key(|stored| stored.number);
        let events = kept.into_iter().map(|Stored { at, label, id, kind, .. }| Event {
            at: Duration::from_nanos(at),
            label: label.or_id(id),
            id,
            kind,
        });
        (total, events.collect())
    }
}
