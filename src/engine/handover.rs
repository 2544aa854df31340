//! Reads a table's debts, and takes over the floors of another, while checks go on.

use super::algorithm::{Debt, Rule};
use super::floors::{Class, Floor};
use super::table::{Cell, Slot};
use super::{Engine, Host};
use crate::time::Ticks;

/// Where a table keeps a debt of keys that have no slot.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    Floor(usize, Class),
    Spilled(usize),
}

impl<H: Host> Engine<'_, H> {
    /// The tag of whichever key is live in `slot`, its cell, and that cell's plain form.
    pub(crate) fn tenant(self, slot: Slot) -> Option<(u64, Cell, Cell)> {
        loop {
            let (tag, seen) = self.0.region().table.tenant(slot)?;
            if let Some(plain) = self.plain(seen, slot) {
                return Some((tag, seen, plain));
            }
        }
    }

    /// Calls `each` with every unpaid debt of keys without a slot, its rule and the time. A key that
    /// is displaced during a walk of the slots is in here afterwards.
    pub(crate) fn for_each_floor(self, mut each: impl FnMut(Holder, Debt, &Rule, Ticks)) {
        let region = self.0.region();
        if !self.has_unpaid_floors(self.0.now()) {
            return;
        }
        let mut report = |holder, class, debt, floor: &Floor<'_>| {
            if debt != Debt::NONE {
                each(holder, debt, floor.rule(class), floor.now);
            }
        };
        for (index, cell) in region.spilled.iter().enumerate() {
            let (level, floor) = until_some(|| {
                let floor = self.read_floor(0)?;
                Some((self.read_spilled(cell, &floor)?, floor))
            });
            report(Holder::Spilled(index), Class::Own, level.debt, &floor);
        }
        for home in 0..region.floors.len() {
            let floor = until_some(|| self.read_floor(home));
            for class in [Class::Own, Class::Plans] {
                report(Holder::Floor(home, class), class, floor.debt(class), &floor);
            }
        }
    }

    /// Covers the keys that `holder` covered in a table of `old_floors` floors, by the debt that
    /// `debt_by` works out for each floor. Returns whether this table has such floors or cells.
    pub(crate) fn take_over(
        self,
        (holder, old_floors): (Holder, usize),
        debt_by: impl Fn(&Floor<'_>) -> Debt,
    ) -> bool {
        let region = self.0.region();
        match holder {
            Holder::Floor(_, _) if region.floors.is_empty() => return false,
            Holder::Floor(home, class) => {
                let [home, old, new] = [home, old_floors, region.floors.len()].map(|it| it as u64);
                for home in home * new / old..((home + 1) * new).div_ceil(old) {
                    until_some(|| {
                        let floor = self.read_floor(home as usize)?;
                        floor.raise(class, debt_by(&floor))
                    });
                }
            }
            Holder::Spilled(index) => {
                let Some(cell) = region.spilled.get(index) else { return false };
                until_some(|| {
                    let floor = self.read_floor(0)?;
                    floor.raise_level(self.read_spilled(cell, &floor)?, Class::Own, debt_by(&floor))
                });
            }
        }
        true
    }
}

pub(crate) fn until_some<T>(attempt: impl Fn() -> Option<T>) -> T {
    loop {
        if let Some(result) = attempt() {
            return result;
        }
    }
}
