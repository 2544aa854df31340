//! Copies debts into a limiter that takes another's place, while checks charge first the old one
//! and then the new.

use super::Limiter;
use super::site::{Site, untouched};
use super::visit::{FirstTime, Visit};
use crate::Decision;
use crate::algorithm::{Rule, State, with_meter};
use crate::table::Epoch;

fn used(decision: Decision) -> u64 {
    decision.limit() - decision.remaining()
}

impl Limiter {
    /// Raises each key's use to at least what it has in `old`, which this limiter succeeds.
    pub(crate) fn inherit_debts(&self, old: &Self) {
        let table = &old.shared.table;
        let tenants = table.slots().filter_map(|slot| table.tenant(slot));
        for (tag, _) in tenants.filter(|(_, cell)| cell.epoch() != Epoch::PLAN) {
            let owed = || used(old.look(tag, 0)).min(self.current_limit());
            if owed() > 0 {
                // Read between the cell's load and its swap, the debt has every charge in the cell.
                // A key that finds no slot is forgotten.
                let _ = self.visit(tag, FirstTime::After, |visit| self.raise_use(visit, owed()));
            }
        }
    }

    fn raise_use(&self, Visit { site, rule, .. }: Visit<'_>, debt: u64) -> Option<()> {
        // A time from before the debt was read would count the refill since then twice.
        let state = State { now: self.shared.timeline.now(), ..site.state };
        let site = Site { state, ..site };
        with_meter!(rule, |meter| match debt.saturating_sub(used(untouched(meter, state, 0))) {
            0 => site.leave(()),
            missing => site.charge(meter, missing).map(drop),
        })
    }
}
