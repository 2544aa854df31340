//! How long clients stay throttled.

use std::time::Duration;

use crate::platform::sync::{AtomicU64, Ordering::Relaxed};

/// From 10 ms to a day, with a bound on each period that quotas and bans commonly have.
const BOUNDS_MS: [u64; 16] = [
    10, 100, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, 120_000, 300_000, 600_000,
    1_800_000, 3_600_000, 21_600_000, 86_400_000,
];

/// The lengths of finished spells of throttling.
///
/// A spell starts with a denial and ends when the client may send again, by the latest
/// `retry_after` that it was given. A denial within a second of that end continues the spell, so a
/// client that keeps pushing has one long spell although some of its requests pass. A spell is
/// counted once that second is over.
///
/// Lengths are exact, except that [displacing](super::Snapshot::displaced_clients) a client ends
/// its spell at the end known then, so that one spell may count as several, and that a denial
/// recorded at the same instant as another in its group neither starts nor extends one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Histogram {
    /// Shortest first. Each spell is in exactly one.
    pub buckets: Vec<Bucket>,
    /// The number of spells.
    pub count: u64,
    /// Their total length, each rounded down to a microsecond.
    pub sum: Duration,
}

/// The spells that were too long for the bucket before and no longer than `up_to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// The inclusive bound; [`Duration::MAX`] in the last bucket.
    pub up_to: Duration,
    /// The number of spells.
    pub count: u64,
}

impl Histogram {
    /// The bound of the bucket that holds the quantile `q`, from 0 to 1, or `None` with no spells.
    /// The true quantile is at most this, and above the bound before it.
    pub fn quantile(&self, q: f64) -> Option<Duration> {
        let rank = ((q * self.count as f64).ceil() as u64).min(self.count).max(1);
        let mut so_far = 0;
        let holder = self.buckets.iter().find(|bucket| {
            so_far += bucket.count;
            so_far >= rank
        });
        holder.map(|bucket| bucket.up_to)
    }
}

/// A [`Histogram`] being written. Every access is Relaxed: a count publishes nothing but itself.
#[derive(Default)]
pub(super) struct AtomicHistogram {
    counts: [AtomicU64; BOUNDS_MS.len() + 1],
    sum_micros: AtomicU64,
}

impl AtomicHistogram {
    pub(super) fn record(&self, nanos: u64) {
        let bucket = BOUNDS_MS.partition_point(|&bound| bound * 1_000_000 < nanos);
        self.counts[bucket].fetch_add(1, Relaxed);
        let add = |sum: u64| sum.checked_add(nanos / 1_000).or(Some(u64::MAX));
        let _ = self.sum_micros.fetch_update(Relaxed, Relaxed, add);
    }

    pub(super) fn read(&self) -> Histogram {
        let bounds = BOUNDS_MS.map(Duration::from_millis).into_iter().chain([Duration::MAX]);
        let buckets: Vec<Bucket> = (bounds.zip(&self.counts))
            .map(|(up_to, count)| Bucket { up_to, count: count.load(Relaxed) })
            .collect();
        Histogram {
            count: buckets.iter().map(|bucket| bucket.count).sum(),
            sum: Duration::from_micros(self.sum_micros.load(Relaxed)),
            buckets,
        }
    }
}
