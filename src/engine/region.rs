//! All state that checks share, in one run of words: a header, and then the arrays.
//!
//! It holds no pointers. Where each array starts follows from the [`Layout`].

use super::doubts::Doubts;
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
        /// Keeps the next two fields, which only lockouts use, out of the horizon's cache lines.
        _after_horizon: [AtomicU64; 2 * (WORDS_APART - 1)],
        lockouts_horizon: AtomicU64,
        pub(super) doubts: Doubts,
        pub(super) tickets: Isolated<AtomicU64>,
        /// A time by which every spill cell is idle.
        pub(crate) spills_paid_at: Isolated<AtomicU64>,
        /// The one budget of all keys without a slot, where they share one.
        pub(crate) shared_cell: Isolated<AtomicCell>,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) table: Geometry,
    pub(crate) lockouts: Option<Geometry>,
    pub(crate) spill_cells: usize,
}

impl Layout {
    /// Saturates.
    pub(crate) fn words(&self) -> u64 {
        let tables = [Some(self.table), self.lockouts].into_iter().flatten().map(|t| t.words());
        let rest = Carver::room_for::<Header>(1) + Carver::room_for::<AtomicCell>(self.spill_cells);
        tables.fold(rest, u64::saturating_add)
    }
}

pub(crate) struct Region<'a> {
    pub(crate) header: &'a Header,
    pub(crate) table: Table<'a>,
    pub(crate) lockouts: Option<Table<'a>>,
    /// Cells without tags, for keys that find no slot. Always live.
    pub(crate) spill_cells: &'a [AtomicCell],
}

impl<'a> Region<'a> {
    /// Rises with any change to where a word lies or what it means: mapped files hold regions.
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
            spill_cells: carver.take(layout.spill_cells),
        }
    }

    /// Which spill cell is the key's. From the low bits, since keys with one home are apt to spill
    /// together.
    pub(crate) fn spill_index(&self, tag: u64) -> usize {
        ((u128::from(tag.swap_bytes()) * self.spill_cells.len() as u128) >> 64) as usize
    }

    /// Makes a region of zeros ready for use. Nobody else may use it yet.
    pub(crate) fn format(&self, quota: Quota, rule: &Rule) {
        self.header.rules.start(quota, rule);
        self.header.shared_cell.publish(Cell::live(Epoch::PLAN, 0));
        self.spill_cells.iter().for_each(|cell| cell.publish(Cell::live(Epoch::after(0), 0)));
        // Release: with the load by whoever joins the region later.
        self.header.version.store(Self::VERSION, Ordering::Release);
    }
}
