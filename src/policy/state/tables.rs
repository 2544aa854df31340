//! A limit's table, on the heap or in a file. A reload keeps it if at most the quota changes.

use super::Store;
use super::environment::{Environment, Place};
use crate::adjust::succession::Generation;
use crate::policy::compiled::layout::{BanLayout, LimitLayout, TableSettings};
use crate::{Control, Error, Quota};

/// The store that has a table on this host for each limit.
pub(crate) struct Tables;

#[derive(Clone)]
pub(crate) struct LocalTable {
    pub(crate) generation: Generation,
    pub(crate) control: Control,
    pub(crate) place: Place,
    table: TableSettings,
}

/// The changes to live tables that a reload makes once nothing else can fail.
#[derive(Default)]
pub(crate) struct Handover {
    quotas: Vec<(Control, Quota)>,
    /// Old tables, each with its heir.
    successions: Vec<(Generation, Generation)>,
}

impl Store for Tables {
    type Limit = LocalTable;
    type Bans = ();

    /// Keeps the previous table if it can take the new settings, and builds its heir if not.
    fn limit(
        &self,
        limit: &LimitLayout,
        previous: Option<(&LimitLayout, &LocalTable)>,
        environment: &Environment,
        handover: &mut Handover,
    ) -> Result<LocalTable, Error> {
        let previous = previous.map(|(_, table)| table);
        let (table, builder) = (limit.table, limit.table.builder());
        let place = environment.place(Some(limit), &builder);
        if let Some(old) = previous.filter(|old| old.place == place) {
            let (quota, mut with_new_quota) = (table.settings.quota, old.table);
            with_new_quota.settings.quota = quota;
            if table == with_new_quota && old.control.accepts(quota) {
                // Another process may have changed the quota of a mapped table.
                if old.generation.limiter.quota() != quota {
                    handover.quotas.push((old.control.clone(), quota));
                }
                return Ok(LocalTable { table, ..old.clone() });
            }
        }
        let limiter =
            environment.build(builder, &place, previous.map(|old| &*old.generation.limiter))?;
        let (control, generation) = (limiter.control()?, Generation::new(limiter));
        handover
            .successions
            .extend(previous.map(|old| (old.generation.clone(), generation.clone())));
        Ok(LocalTable { generation, control, place, table })
    }

    fn bans(&self, _: &BanLayout) {}

    fn table(limit: &LocalTable) -> Option<&LocalTable> {
        Some(limit)
    }
}

impl Handover {
    /// Carries the debts over. The new policy may be published afterwards.
    pub(crate) fn complete(self) -> Result<(), Error> {
        for (control, quota) in self.quotas {
            control.set_quota(quota)?;
        }
        self.successions.iter().for_each(|(old, heir)| old.hand_over_to(heir));
        Ok(())
    }
}
