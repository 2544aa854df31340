//! Making room for a new key when none of its slots is free.
//!
//! 1. Of the keys in its home line, pick the one that owes least. With its debt the line's floor
//!    must stay within half a burst, or there is no room.
//! 2. Raise the floor to cover that key's debt.
//! 3. Take its slot, by CAS from the word whose debt that was. `table/claim.rs` goes on from there.
//!
//! **No debt is forgotten.** If the key is charged after step 1, step 3 fails. Otherwise whoever finds
//! the key gone has seen step 3, and so step 2, and reads the floor only after that. A thread that
//! stops between the steps leaves a floor higher than it need be, and nothing else.
//!
//! **No charge lands on the wrong key.** The next key starts from a floor that covers the old word,
//! and its first charge takes it above. `veil` has the cases in which that is not enough.

use core::cmp::Reverse;

use super::algorithm::{Debt, Owed, Rule, State};
use super::floors::{Class, Floor};
use super::table::Found;
use super::veil::{LONGEST_WINDOW, REACH};
use super::{Engine, Host};
use crate::time::Ticks;

/// Why a key asks for a slot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// For a request, which can be refused.
    Request,
    /// To record what must not be lost: a forced charge, a pause, a reset or another table's debt. The
    /// floor may then pass half a burst, and the line's new keys wait until it has fallen again.
    Record,
}

/// A key that could give up its slot.
struct Tenant<'a> {
    found: Found<'a>,
    class: Class,
    debt: Debt,
    /// When its slot would be free anyway.
    free_at: Ticks,
}

impl Tenant<'_> {
    /// The lowest goes first. The class that is flooding gives up its own slots, although the other's
    /// keys, which have started from no floor, would owe less.
    #[inline(always)]
    fn rank(&self, floor: &Floor<'_>) -> (bool, Reverse<Debt>, Debt) {
        (self.debt != Debt::NONE, Reverse(floor.debt(self.class)), self.debt)
    }

    /// How long until it may be displaced, if its floor may rise to `most`.
    #[inline(always)]
    fn wait(&self, floor: &Floor<'_>, most: u64) -> Ticks {
        let until_light = match self.debt {
            Debt::NONE => 0,
            debt => floor.rule(self.class).wait_until_owing(
                floor.debt(self.class).covering(debt),
                most,
                floor.now,
            ),
        };
        until_light.max(self.free_at.saturating_sub(floor.now + REACH))
    }
}

impl<'a, H: Host> Engine<'a, H> {
    /// For a key whose slots are all taken for `until_free`. Tries once to make it pending in one of
    /// them, and says how long it has to wait if there is no room.
    #[inline(never)]
    pub(super) fn displace(self, tag: u64, need: Need, until_free: Ticks) -> Option<Ticks> {
        let (slots, floor) = (self.0.region().table.read_home(tag), self.floor_of(tag)?);
        let tenant = match self.choose_tenant((tag, need), (&slots, &floor), until_free)? {
            Ok(tenant) => tenant,
            Err(wait) => return Some(wait),
        };
        let region = self.0.region();
        floor.raise(tenant.class, tenant.debt)?;
        region.header.overflow.note_displaced(tenant.free_at);
        // The key may come back to this slot, and its receipts must not lower the floor that it
        // starts from. With requests in flight it holds none, and a void could undo the return of its
        // last permit.
        let voids_receipts = !floor.rule(Class::Own).has_permits();
        region.table.displace(
            (tenant.found, tenant.free_at),
            tag,
            (floor.now, voids_receipts),
            self,
        );
        None
    }

    /// What `displace` would add to the key's own floor, or the wait that it would name. `None` if the
    /// caller must look again.
    pub(super) fn peek_at_displacing(
        self,
        tag: u64,
        until_free: Ticks,
    ) -> Option<Result<Debt, Ticks>> {
        let (slots, floor) = (self.0.region().table.read_home(tag), self.floor_of(tag)?);
        let tenant = self.choose_tenant((tag, Need::Request), (&slots, &floor), until_free)?;
        Some(tenant.map(|it| if it.class == self.class() { it.debt } else { Debt::NONE }))
    }

    /// Step 1, for a floor that was read after the slots. `None` if another thread got in the way.
    fn choose_tenant(
        self,
        (tag, need): (u64, Need),
        (slots, floor): (&[Found<'a>], &Floor<'_>),
        until_free: Ticks,
    ) -> Option<Result<Tenant<'a>, Ticks>> {
        let (mut lightest, mut until_room) = (None::<Tenant<'a>>, until_free);
        let has_short_windows = |class| {
            floor.rule(class).windows_of_floors().is_none_or(|(it, _)| it.width <= LONGEST_WINDOW)
        };
        if has_short_windows(Class::Own) && has_short_windows(Class::Plans) {
            let most = self.most_on_floor(need, floor);
            for &found in slots {
                let Some(tenant) = self.weigh(found, floor)? else { continue };
                let wait = tenant.wait(floor, most[tenant.class as usize]);
                until_room = until_room.min(wait);
                if wait == 0
                    && lightest.as_ref().is_none_or(|it| tenant.rank(floor) < it.rank(floor))
                {
                    lightest = Some(tenant);
                }
            }
        }
        let until_light = if need == Need::Request { self.wait_for_floor(floor) } else { 0 };
        match (lightest, until_room.max(until_light)) {
            (Some(tenant), 0) => Some(Ok(tenant)),
            // A racing thread may have given the last room to this very key.
            (_, wait) => (!self.0.region().table.has(tag)).then_some(Err(wait)),
        }
    }

    /// By class, how high the floor may rise, as `Rule::half_burst` measures it.
    fn most_on_floor(self, need: Need, floor: &Floor<'_>) -> [u64; 2] {
        let rule = floor.rule(Class::Own);
        if need == Need::Record && !rule.has_permits() {
            return [u64::MAX; 2];
        }
        // A cell does not say which plan its key is on, so the plan with the least half counts.
        let (own, plans) =
            (rule.half_burst(), self.0.region().header.overflow.half_burst_of_plans());
        [own, plans.unwrap_or(own)]
    }

    /// `None` if the cell has moved on, and `Some(None)` if the slot cannot be taken before it is free.
    #[inline(always)]
    fn weigh(self, found: Found<'a>, floor: &Floor<'_>) -> Option<Option<Tenant<'a>>> {
        let (Found { slot, cell, seen }, table) = (found, &self.0.region().table);
        let mark = table.mark(slot);
        // A reset may still be clearing a log's ring, and would clear the next key's entries too.
        if seen.is_changing_hands()
            || mark > floor.now && matches!(floor.rule(Class::Own), Rule::Log(_))
            || self.has_own_arrears(slot, floor.epoch(Class::Own), floor.now)
        {
            return Some(None);
        }
        if !seen.is_live() {
            return Some(Some(Tenant {
                found,
                class: Class::Own,
                debt: Debt::NONE,
                free_at: mark,
            }));
        }
        let plain = self.plain(seen, slot)?;
        let (class, ring) = (Class::of(plain.epoch()), table.ring(slot));
        let (rule, mut state) =
            (floor.rule(class), State { word: plain.word(), ring, now: floor.now });
        let mut idle_at = rule.idle_at(state.word, ring);
        // A ring means the same under any quota.
        if plain.epoch() != floor.epoch(class) && rule.ring_words() == 0 {
            let old = self.rule_of_cell(cell, seen, plain.epoch())?;
            let carried = rule.carry_over(&old, state, Owed::NOTHING);
            // The sweep has yet to note them.
            if !carried.arrears.is_nothing() {
                return Some(None);
            }
            (idle_at, state.word) = (old.idle_at(state.word, ring), carried.word);
        }
        Some(rule.debt(state).map(|debt| Tenant { found, class, debt, free_at: mark.max(idle_at) }))
    }
}
