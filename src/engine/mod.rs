//! Decides requests, over a [`Region`] that it borrows.
//!
//! It uses only `core`: it allocates nothing, takes no lock and keeps no state of its own. The
//! memory and the clock come from a [`Host`]. Start reading at `check`.

pub(crate) mod algorithm;
mod arrears;
mod batch;
mod check;
mod crashes;
mod displace;
mod doubts;
mod early;
mod find;
mod floors;
mod full;
#[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
mod handover;
mod lockout;
mod peek;
mod region;
mod rules;
mod snapshot;
mod sweep;
pub(crate) mod table;
mod update;
mod veil;

pub(crate) use batch::CHUNK;
pub(crate) use crashes::RightToChange;
#[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
pub(crate) use displace::Need;
pub(crate) use doubts::Doubt;
pub(crate) use full::Fallback;
pub(crate) use lockout::Lockouts;
#[cfg(feature = "policy")]
pub(crate) use lockout::lengthened;
pub(crate) use region::{Layout, Region};
pub(crate) use snapshot::{Snapshot, Timing, denial, unspent};
pub(crate) use veil::unveiled_in_a_bucket;
#[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
pub(crate) use {
    floors::Class,
    handover::{Holder, until_some},
};

use crate::Quota;
use crate::platform::sync::AtomicU64;
use crate::time::Ticks;
use algorithm::{Bucket, Rule, Strikes};
use table::Epoch;

/// What the engine needs from the program around it.
pub(crate) trait Host {
    fn region(&self) -> &Region<'_>;
    fn config(&self) -> &Config;
    fn cached_rule(&self) -> &CachedRule;

    /// The time, perhaps from just before the loads that precede the call: see `CLOCK_SLACK`.
    fn loose_now(&self) -> Ticks;
    /// [`loose_now`](Self::loose_now), unless the time stands still outside the limiter's life.
    fn running_now(&self) -> Option<Ticks>;
    /// Whether the clock is outside the limiter's life. The system's clock is not read to tell.
    fn stands_still(&self) -> bool;
    /// The time, no earlier than the loads that precede the call.
    fn now(&self) -> Ticks;
    fn can_step_back(&self) -> bool;

    /// A number that nobody else has drawn from `counter`.
    fn draw_ticket(&self, counter: &AtomicU64) -> u64;

    /// Where processes share the region, a number below 2^56 that only this one has ever had.
    /// Otherwise zero.
    #[inline(always)]
    fn seat(&self) -> u64 {
        0
    }

    /// Whether whoever had `seat` will never write again. If so, all their writes can be seen.
    fn has_died(&self, _seat: u64) -> bool {
        false
    }
}

/// What all users of a region agree on, and never changes.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    /// The rule that the region was made for. Any plan's words go idle as this one's do.
    pub(crate) first_rule: Rule,
    /// Its quota. Later ones are of the same kind.
    pub(crate) first_quota: Quota,
    pub(crate) strikes: Option<Strikes>,
    /// Whether a new key may take another's slot. A table that does not can still have inherited floors.
    pub(crate) bends: bool,
    pub(crate) fallback: Fallback,
}

/// One handle's private copy of its rule, so that a check need not read the shared one.
#[derive(Clone, Copy)]
pub(crate) struct CachedRule {
    pub(crate) rule: Rule,
    /// A copy of `rule` if that is a bucket whose unit takes a whole number of ticks, as most do.
    /// Otherwise it is never read.
    whole_bucket: Bucket,
    /// The epoch of words written under `rule`.
    pub(crate) epoch: Epoch,
    /// The number of quota changes that puts `rule` out of date.
    outdated_at: u64,
    /// `rule` alone decides while there have been fewer quota changes than this. It is `outdated_at`,
    /// or zero if the limiter has a lockout, which every check must look for.
    suffices_until: u64,
    /// `whole_bucket` alone decides while there have been fewer quota changes than this. It is
    /// `suffices_until`, or zero for any other rule. So one comparison tells a check that the quota
    /// is unchanged, that there is no lockout, and that the algorithm is such a bucket.
    whole_bucket_until: u64,
    /// Whether each word is the time at which its slot is free.
    words_are_times: bool,
}

impl CachedRule {
    /// The limiter's own rule, as it is after so many changes.
    pub(crate) fn own(rule: Rule, changes: u64, config: &Config) -> Self {
        Self::new(rule, Epoch::after(changes), changes + 1, config)
    }

    pub(crate) fn plan(rule: Rule, config: &Config) -> Self {
        Self::new(rule, Epoch::PLAN, u64::MAX, config)
    }

    fn new(rule: Rule, epoch: Epoch, outdated_at: u64, config: &Config) -> Self {
        let suffices_until = if config.strikes.is_some() { 0 } else { outdated_at };
        let (whole_bucket, whole_bucket_until) = match rule {
            Rule::Bucket(bucket) if bucket.rate.is_in_whole_ticks() => (bucket, suffices_until),
            _ => (Bucket::default(), 0),
        };
        let words_are_times = matches!(rule, Rule::Bucket(Bucket { can_be_lowered: false, .. }));
        Self {
            rule,
            whole_bucket,
            epoch,
            outdated_at,
            suffices_until,
            whole_bucket_until,
            words_are_times,
        }
    }

    #[inline]
    pub(crate) fn is_plan(&self) -> bool {
        self.epoch == Epoch::PLAN
    }

    /// Whether the rule is a bucket whose unit takes a whole number of ticks, with no lockout.
    #[inline(always)]
    pub(crate) fn is_whole_bucket(&self) -> bool {
        self.whole_bucket_until > 0
    }

    /// The rule, if it [is such a bucket](Self::is_whole_bucket).
    #[inline(always)]
    pub(crate) fn whole_bucket(&self) -> Bucket {
        self.whole_bucket.in_whole_ticks()
    }

    /// How many quota changes had been made when `rule` came into force. A plan's rule has had none.
    #[inline]
    pub(crate) fn changes(&self) -> u64 {
        if self.is_plan() { 0 } else { self.outdated_at - 1 }
    }
}

/// The engine's operations, on one host. Keys are known by their 64-bit hashes, called tags.
pub(crate) struct Engine<'a, H>(pub(crate) &'a H);

impl<H> Clone for Engine<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Engine<'_, H> {}
