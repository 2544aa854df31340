//! All state that checks share, in one run of words: a header, and then the arrays.
//!
//! It holds no pointers. Where each array starts follows from the [`Layout`].

use super::arrears::Arrears;
use super::doubts::Doubts;
use super::floors::Overflow;
use super::rules::Rules;
use super::table::{AtomicCell, Cell, Epoch, Geometry, Table};
use crate::Quota;
use crate::engine::algorithm::Rule;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::words::{Carver, Isolated, WORDS_APART, words};

words! {
    pub(crate) struct Header {
        /// [`Region::VERSION`], once the rest is ready.
        pub(crate) version: AtomicU64,
        pub(crate) rules: Rules,
        voids: AtomicU64,
        /// Keeps the horizon, which new keys write, out of the cache lines that every check reads.
        _before_horizon: [AtomicU64; WORDS_APART.saturating_sub(2)],
        horizon: AtomicU64,
        /// How many new keys have started from a floor that was not paid off.
        pub(crate) began_in_debt: AtomicU64,
        /// Keeps the next two fields, which only lockouts use, out of the horizon's cache lines.
        _after_horizon: [AtomicU64; (2 * WORDS_APART).saturating_sub(3)],
        lockouts_horizon: AtomicU64,
        pub(super) doubts: Doubts,
        pub(super) tickets: Isolated<AtomicU64>,
        _before_overflow: [AtomicU64; WORDS_APART - 1],
        pub(crate) overflow: Overflow,
        pub(super) arrears: Arrears,
        /// Names the last save that this table made or has taken in.
        pub(crate) last_save: AtomicU64,
        _after_overflow: [AtomicU64; WORDS_APART.saturating_sub(size_of::<(Overflow, Arrears, AtomicU64)>() / size_of::<AtomicU64>())],
        /// The one budget of all keys without a slot, where they share one.
        pub(crate) shared_cell: Isolated<AtomicCell>,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) table: Geometry,
    pub(crate) lockouts: Option<Geometry>,
    pub(crate) spilled: usize,
    pub(crate) has_floors: bool,
}

impl Layout {
    /// Saturates.
    pub(crate) fn words(&self) -> u64 {
        let tables = [Some(self.table), self.lockouts].into_iter().flatten().map(|t| t.words());
        let cells = [self.spilled, self.floors()].map(Carver::room_for::<AtomicCell>);
        tables.chain(cells).fold(Carver::room_for::<Header>(1), u64::saturating_add)
    }

    pub(crate) fn floors(&self) -> usize {
        if self.has_floors { self.table.home_lines() } else { 0 }
    }
}

#[derive(Clone)]
pub(crate) struct Region<'a> {
    pub(crate) header: &'a Header,
    pub(crate) table: Table<'a>,
    pub(crate) lockouts: Option<Table<'a>>,
    /// The spill cells of a file of version 1. A key's tag picks one by its low bits, and its home by
    /// its high bits, so no floor can stand for them. They are read as floors are, and never charged.
    pub(crate) spilled: &'a [AtomicCell],
    /// One for each home line, if the table bends or has inherited floors.
    pub(crate) floors: &'a [AtomicCell],
}

impl<'a> Region<'a> {
    /// Of the header. A file's own version says which arrays follow, and what their cells can be.
    pub(crate) const VERSION: u64 = 1;

    /// Needs `layout.words()` words.
    pub(crate) fn over(words: &'a [AtomicU64], layout: &Layout) -> Self {
        let mut carver = Carver::new(words);
        let header: &Header = &carver.take(1)[0];
        let Header { voids, horizon, lockouts_horizon, .. } = header;
        Self {
            header,
            table: Table::carve(&mut carver, layout.table, [horizon, voids]),
            lockouts: layout
                .lockouts
                .map(|it| Table::carve(&mut carver, it, [lockouts_horizon, voids])),
            spilled: carver.take(layout.spilled),
            floors: carver.take(layout.floors()),
        }
    }

    /// Makes a region of zeros ready for use. Nobody else may use it yet.
    pub(crate) fn format(&self, quota: Quota, rule: &Rule) {
        self.header.rules.start(quota, rule);
        self.header.shared_cell.publish(Cell::live(Epoch::PLAN, 0));
        let [own, plans] = &self.header.overflow.ceilings;
        plans.publish(Cell::live(Epoch::PLAN, 0));
        for cell in self.floors.iter().chain(self.spilled).chain([own]) {
            cell.publish(Cell::live(Epoch::after(0), 0));
        }
        // Release: with the load by whoever joins the region later.
        self.header.version.store(Self::VERSION, Ordering::Release);
    }
}
