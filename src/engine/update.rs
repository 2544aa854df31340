//! The last stage of a check, which other charges also use: attempts are repeated until one counts.
//! It handles what the earlier stages leave open: lockouts, changed quotas, veils and floors.

use core::hint::spin_loop;
use core::mem::take;

use super::algorithm::{Rule, State, with_meter};
use super::displace::Need;
use super::table::{Epoch, Found, Lookup};
use super::{Engine, Host, Snapshot, Timing};
use crate::Decision;
use crate::time::Ticks;

/// After a lost race, standing back lets the winner make several checks while the line is in its
/// cache. On a hot key 31 pauses were a fifth faster than 15; more add microseconds to the loser.
const PAUSES_AFTER_A_RACE: u32 = 31;

impl<H: Host> Engine<'_, H> {
    /// Reads everything again, and repeats the attempt until one counts.
    #[inline(never)]
    pub(super) fn check_from_scratch(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.decide(tag, cost, early, |snapshot, rule| {
            with_meter!(rule, |meter| snapshot.charge(meter, cost))
        })
    }

    /// Decides a request by repeating `attempt`, unless the key is locked out or the cost is zero or
    /// too large. A denial counts towards the key's lockout.
    #[inline(always)]
    pub(crate) fn decide(
        self,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
        attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<Decision>,
    ) -> Decision {
        if let Some(decision) = self.decide_before_lookup(tag, cost) {
            return decision;
        }
        self.counting_denials(tag, || self.update(tag, cost, early, attempt))
    }

    /// Gives the key a slot if it has none, and repeats `attempt` on it until one counts. If there
    /// is no slot for it, the table's fallback answers for `cost`. A cost of zero asks for a slot
    /// [to record something](Need::Record).
    #[inline(always)]
    pub(crate) fn update(
        self,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
        mut attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<Decision>,
    ) -> Decision {
        let (table, mut is_first, mut may_reclaim) = (&self.0.region().table, true, true);
        let need = if cost == 0 { Need::Record } else { Need::Request };
        let (mut date, mut free_by) = (early, early);
        loop {
            let place = match table.find_or_claim_at(tag, self, free_by) {
                Some(Lookup::Live(found)) => Ok((found, self.time(date, is_first))),
                Some(Lookup::New(found, _)) => match self.time_for_new_key(found) {
                    Some(Ok(now)) if self.has_unpaid_floors(now) => {
                        match self.start_from_floor((tag, cost), found, &mut attempt) {
                            Some(decision) => return decision,
                            None => continue,
                        }
                    }
                    Some(start) => start.map(|now| {
                        date = date.map(|date| self.date_for_new_key(date)).filter(|&it| it < now);
                        (found, date.map_or((now, Timing::After), |date| (date, Timing::Early)))
                    }),
                    None => continue,
                },
                // Only the present can find the table full.
                Some(Lookup::Full(_)) if free_by.take().is_some() => continue,
                Some(Lookup::Full(_))
                    if take(&mut may_reclaim) && table.reclaim_window(tag, self) =>
                {
                    continue;
                }
                Some(Lookup::Full(wait)) => match self.make_room(tag, need, wait) {
                    Some(why) => Err(why),
                    None => continue,
                },
                None => continue,
            };
            let decision = match place {
                Ok((found, time)) => self.with_snapshot(found, time, |snapshot, rule| {
                    if let Some(early) = early.filter(|_| date.is_some()) {
                        date = self.date_that_fits(early, (snapshot.state, rule), cost);
                        date.filter(|&date| date == snapshot.state.now)?;
                    }
                    attempt(snapshot, rule)
                }),
                Err(why) => self.fall_back(why, cost, cost > 0),
            };
            if let Some(decision) = decision {
                return decision;
            }
            if !is_first {
                stand_back();
            }
            is_first = false;
        }
    }

    /// The time for an attempt. The first takes the cheapest reading. Later ones take a reading that
    /// is ordered after the cell's load, so that they can deny however narrow the denial is.
    #[inline(always)]
    pub(super) fn time(self, early: Option<Ticks>, is_first: bool) -> (Ticks, Timing) {
        match early {
            Some(now) => (now, Timing::Early),
            None if is_first => (self.0.loose_now(), Timing::Loose),
            None => (self.0.now(), Timing::After),
        }
    }

    /// Runs `attempt` once on a cell that is live, or pending for a new key, and gives it the rule
    /// that the cell's word was written under.
    #[inline(always)]
    pub(super) fn with_snapshot<T>(
        self,
        Found { slot, cell, seen }: Found<'_>,
        (now, timing): (Ticks, Timing),
        attempt: impl FnOnce(Snapshot<'_>, &Rule) -> Option<T>,
    ) -> Option<T> {
        let (region, cached, changed) = (self.0.region(), self.0.cached_rule(), &mut None);
        let changes = region.header.rules.changes();
        let is_current = changes < cached.outdated_at;
        // A key that a quota change has not reached yet is still under the old rule.
        let (epoch, word) = match seen.is_pending() {
            false => self.plain(seen, slot).map(|plain| (plain.epoch(), plain.word()))?,
            true => (if is_current { cached.epoch } else { Epoch::after(changes) }, 0),
        };
        let rule = match is_current && epoch == cached.epoch {
            true => &cached.rule,
            false => changed.insert(self.rule_of_cell(cell, seen, epoch)?),
        };
        let state = State { word, ring: region.table.ring(slot), now };
        let veil = if seen.is_veiled() { self.next_veil(slot, rule, state) } else { None };
        attempt(Snapshot { slot, cell, seen, epoch, state, timing, veil }, rule)
    }
}

#[cold]
#[inline(never)]
pub(super) fn stand_back() {
    (0..PAUSES_AFTER_A_RACE).for_each(|_| spin_loop());
}
