//! A limit's table, on the heap or in a file.

use std::path::PathBuf;

use super::Store;
use super::handover::Handover;
use crate::adjust::succession::Generation;
use crate::limiter::debts::Debts;
use crate::policy::compiled::layout::{BanLayout, LimitLayout};
use crate::{Control, Error, Limiter};

/// The store that has a table on this host for each limit.
pub(crate) struct Tables;

#[derive(Clone)]
pub(crate) struct LocalTable {
    pub(crate) generation: Generation,
    pub(crate) control: Control,
    /// The capacity that the policy gives it. The table's own may be larger.
    pub(super) capacity: usize,
    /// If it is mapped.
    pub(super) file: Option<PathBuf>,
}

/// Which table a limit goes on with. If it is none of these, a new one is made.
#[derive(Default)]
pub(super) struct Choice {
    /// The one that it has in this process.
    pub(super) keeps_own: bool,
    pub(super) joined: Option<(Limiter, PathBuf)>,
    /// The debts in the limit's other files. Each comes with its path if nobody was using the file, so
    /// that they are all that it will ever hold.
    pub(super) others: Vec<(Debts, Option<PathBuf>)>,
}

impl Store for Tables {
    type Limit = LocalTable;
    type Bans = ();

    fn limit(
        &self,
        (index, limit): (usize, &LimitLayout),
        previous: Option<(&LimitLayout, &LocalTable)>,
        handover: &mut Handover<'_>,
    ) -> Result<LocalTable, Error> {
        handover.table(index, limit.table.builder(), previous.map(|(_, table)| table))
    }

    fn bans(&self, _: &BanLayout) {}

    fn table(limit: &LocalTable) -> Option<&LocalTable> {
        Some(limit)
    }

    fn catch_up(limit: &mut LocalTable) {
        limit.generation.catch_up();
    }
}
