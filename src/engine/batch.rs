//! Many checks at once, so that their cache misses overlap and they share a reading of the clock.
//!
//! An early reading admits keys for as long as it can. The other keys' cells are then read before a
//! second one, which may therefore deny, as a single check's may.

use super::algorithm::{Bucket, Meter, Rule, State};
use super::table::{AtomicCell, Cell, Ring};
use super::{Engine, Host};
use crate::platform::hint::unlikely;
use crate::time::Ticks;
use crate::{Decision, Outcome};

/// Keys hashed and prefetched ahead of their decisions.
pub(crate) const CHUNK: usize = 64;

impl<H: Host> Engine<'_, H> {
    #[inline(always)]
    pub(crate) fn prefetch(self, tag: u64) {
        self.0.region().table.prefetch_home(tag);
    }

    /// Decides up to [`CHUNK`] tags with their costs, in order.
    #[inline(always)]
    pub(crate) fn check_chunk(
        self,
        requests: &[(u64, impl Into<u64> + Copy)],
        mut each: impl FnMut(Decision),
    ) {
        let cached = self.0.cached_rule();
        if cached.is_whole_bucket() {
            self.check_chunk_of(cached.whole_bucket(), requests, each);
        } else if let Rule::Bucket(bucket) = cached.rule {
            self.check_chunk_of(bucket, requests, each);
        } else {
            let now = Some(self.0.loose_now());
            for &(tag, cost) in requests {
                each(self.check_alone(tag, cost.into(), now));
            }
        }
    }

    #[inline(always)]
    fn check_chunk_of(
        self,
        bucket: Bucket,
        mut requests: &[(u64, impl Into<u64> + Copy)],
        mut each: impl FnMut(Decision),
    ) {
        let now = self.0.loose_now();
        while let &[(tag, cost), ref rest @ ..] = requests {
            if let Some(found) = self.0.region().table.likely_at_home(tag)
                && self.cached_rule_suffices()
                && bucket.can_hold(cost.into())
                && let word = found.seen.unchecked_word_in(self.0.cached_rule().epoch)
                && let Ok(admission) = self.charge(&bucket, cost.into(), found, (word, now))
            {
                each(admission);
                requests = rest;
            } else {
                return self.read_and_decide(bucket, requests, each);
            }
        }
    }

    #[inline(always)]
    fn read_and_decide(
        self,
        bucket: Bucket,
        requests: &[(u64, impl Into<u64> + Copy)],
        mut each: impl FnMut(Decision),
    ) {
        let (region, cached) = (self.0.region(), self.0.cached_rule());
        let mut cells: [(&AtomicCell, Cell); CHUNK] =
            [(&region.header.shared_cell, Cell::VACANT); CHUNK];
        for (place, &(tag, _)) in cells.iter_mut().zip(requests) {
            if let Some(found) = region.table.likely_at_home(tag) {
                *place = (found.cell, found.seen);
            } else {
                unlikely();
                region.table.prefetch_groups(tag);
            }
        }
        if !self.cached_rule_suffices() {
            cells.iter_mut().for_each(|(_, seen)| *seen = Cell::VACANT);
        }
        // `each` may move a manual clock, which costs nothing to read again.
        let (now, epoch, may_deny) = (self.0.loose_now(), cached.epoch, !self.0.can_step_back());
        for (&(cell, seen), (tag, cost)) in cells.iter().zip(requests) {
            let cost = (*cost).into();
            if bucket.can_hold(cost) {
                let state = State { word: seen.unchecked_word_in(epoch), ring: Ring::EMPTY, now };
                match bucket.charge(state, cost) {
                    Some((next, balance)) if cell.replace(seen, Cell::live(epoch, next)) => {
                        let delay = bucket.delay(state);
                        each(Decision::new(Outcome::Allowed, cost, balance).with_delay(delay));
                        continue;
                    }
                    // `each` may have reset the key.
                    None if may_deny
                        && bucket.denies_despite_clock_slack(state, cost)
                        && cell.load() == seen =>
                    {
                        each(Decision::new(Outcome::Limited, cost, bucket.balance(state, cost)));
                        continue;
                    }
                    _ => {}
                }
            }
            unlikely();
            each(self.check_alone(*tag, cost, Some(now)));
        }
    }

    #[inline(never)]
    fn check_alone(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.check_prefetched(tag, cost, early)
    }
}
