//! Copies debts from one limiter into another, while checks charge first the old one and then the new.

use crate::engine::algorithm::{Rule, State, with_meter};
use crate::engine::{Snapshot, Timing, unspent};
use crate::{Decision, Key, Limiter};

impl Limiter {
    /// Counts what `key` has used in `from` against its budget here, up to the burst. Call it when a
    /// client changes [plan](Self::plan). It raises the use and never adds to it, so it is safe to
    /// repeat.
    ///
    /// ```
    /// use ratecell::{Limiter, Quota};
    ///
    /// let free = Limiter::new(Quota::per_day(10), 1_000)?;
    /// let paid = free.plan(Quota::per_day(1_000))?;
    /// assert!(paid.check_n("ann", 7).is_allowed());
    /// free.carry_usage("ann", &paid);
    /// assert_eq!(free.peek("ann").remaining(), 3);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn carry_usage(&self, key: impl Key, from: &Self) {
        let old_tag = from.hasher.hash(&key);
        self.inherit_debt(self.hasher.hash(&key), from, old_tag);
    }

    /// Raises each key's use to at least what it has in `old`, which this limiter succeeds.
    #[cfg(any(feature = "policy", ratecell_loom))]
    pub(crate) fn inherit_debts(&self, old: &Self) {
        use crate::engine::table::{Cell, Epoch};
        use crate::platform::sync::{Ordering, fence};

        if !self.can_inherit_from(old) {
            return;
        }
        // First for the keys that come during the walk, and again for those that it misses because
        // they are displaced meanwhile.
        self.inherit_floors(old);
        let tenants = old.table().slots().filter_map(|slot| old.engine().tenant(slot));
        for (tag, ..) in tenants.filter(|(.., cell)| cell.epoch() != Epoch::PLAN) {
            self.inherit_debt(tag, old, tag);
        }
        if self.inherit_floors(old) {
            // With the fence in `Table::settle`: a key has started from those floors, or is seen here.
            fence(Ordering::SeqCst);
            let table = self.table();
            for slot in table.slots().filter(|&slot| table.cell(slot).load() != Cell::VACANT) {
                let tag = table.tag(slot);
                self.inherit_debt(tag, old, tag);
            }
        }
    }

    /// Returns whether `old` has any that are unpaid.
    #[cfg(any(feature = "policy", ratecell_loom))]
    fn inherit_floors(&self, old: &Self) -> bool {
        use crate::engine::{Class, Holder, Host};

        let (mut has_any, old_floors) = (false, old.region().floors.len());
        let has_same_periods = old.quota().has_periods_of(self.quota());
        old.engine().for_each_floor(|holder, debt, old_rule, then| {
            if let Holder::Floor(_, Class::Plans) = holder {
                return;
            }
            has_any = true;
            self.engine().take_over((holder, old_floors), |rule, owed, now| {
                let word = old_rule.write_floor(debt, then);
                match rule.in_period_of(old_rule, word, rule.limit()).filter(|_| has_same_periods) {
                    Some(word) => rule.read_floor(word, now),
                    None => {
                        rule.top_up_debt(owed, old_rule.units_of(debt, then).min(rule.limit()), now)
                    }
                }
            });
        });
        has_any
    }

    /// Whether any of the spill cells that it has from a file of version 1 is unpaid.
    #[cfg(any(feature = "policy", ratecell_loom))]
    pub(crate) fn has_spilled_debts(&self) -> bool {
        use crate::engine::{Holder, Host};

        let mut has_any = false;
        if !self.region().spilled.is_empty() {
            self.engine()
                .for_each_floor(|holder, _, _, _| has_any |= matches!(holder, Holder::Spilled(_)));
        }
        has_any
    }

    /// Locks out each key that `old` has locked out, to the same end. Both hash keys alike.
    #[cfg(feature = "policy")]
    pub(crate) fn inherit_lockouts(&self, old: &Self) {
        let (Some(new), Some(old)) = (self.engine().lockouts(), old.engine().lockouts()) else {
            return;
        };
        for (tag, _) in old.table.slots().filter_map(|slot| old.table.tenant(slot)) {
            old.time_left(tag).inspect(|&left| new.lock(tag, left));
        }
    }

    /// Holders would give permits back to `old`, and the copies would stay until they lapse.
    fn can_inherit_from(&self, old: &Self) -> bool {
        !old.quota().is_in_flight() && !self.quota().is_in_flight()
    }

    fn inherit_debt(&self, tag: u64, old: &Self, old_tag: u64) {
        let engine = self.engine();
        let owed = || old.engine().peek_quota(old_tag, 0).used().min(engine.current_limit());
        if !self.can_inherit_from(old) || owed() == 0 {
            return;
        }
        // Read between the cell's load and its swap, the debt has every charge in the cell.
        // A key that finds no slot is forgotten.
        let _ = engine.update(tag, 0, None, |mut snapshot, rule| {
            if snapshot.seen.is_pending() {
                snapshot.state.word = self.in_period_of(old, old_tag, rule, snapshot.state);
            }
            self.raise_use(snapshot, rule, owed())
        });
    }

    /// A new key's word, moved to the calendar period that the key has in `old`, where only its word
    /// knows its billing day.
    fn in_period_of(&self, old: &Self, old_tag: u64, rule: &Rule, state: State<'_>) -> u64 {
        if !rule.has_calendar() || !old.quota().has_periods_of(self.quota()) {
            return state.word;
        }
        let old_cell = loop {
            let Some(found) = old.table().find(old_tag) else { return state.word };
            if let Some(plain) = old.engine().plain(found.seen, found.slot) {
                break plain;
            }
        };
        let used = with_meter!(rule, |meter| unspent(meter, state, 0)).used();
        let opened = rule.in_period_of(&old.cached.rule, old_cell.word(), 0);
        opened.map_or(state.word, |word| rule.overdraw(State { word, ..state }, used))
    }

    fn raise_use(&self, mut snapshot: Snapshot<'_>, rule: &Rule, debt: u64) -> Option<Decision> {
        // A time from before the debt was read would count the refill since then twice.
        (snapshot.state.now, snapshot.timing) = (self.shared.timeline.now(), Timing::After);
        with_meter!(rule, |meter| match debt
            .saturating_sub(unspent(meter, snapshot.state, 0).used())
        {
            // Its floor covers the units, but may be paid off before the key's own period ends.
            0 if snapshot.seen.is_pending() && debt > 0 =>
                snapshot.admit(meter, 0, snapshot.state.word),
            0 => snapshot.peek(meter, 0),
            missing => snapshot.charge(meter, missing),
        })
    }
}
