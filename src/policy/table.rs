//! A limit's table, on the heap or in a file. A reload keeps it if at most the quota changes.

use super::layout::LimitLayout;
use super::store::{Environment, Place, TableSettings};
use super::succession::Generation;
use crate::{Control, Error, Quota};

#[derive(Clone)]
pub(crate) struct LocalTable {
    pub(super) generation: Generation,
    pub(super) control: Control,
    pub(super) place: Place,
    table: TableSettings,
}

/// The changes to live tables that a reload makes once nothing else can fail.
#[derive(Default)]
pub(super) struct Handover {
    quotas: Vec<(Control, Quota)>,
    /// Old tables, each with its heir.
    successions: Vec<(Generation, Generation)>,
}

impl Handover {
    /// Keeps the previous table if it can take the new settings, and builds its heir if not.
    pub(super) fn table(
        &mut self,
        limit: &LimitLayout,
        previous: Option<&LocalTable>,
        environment: &Environment,
    ) -> Result<LocalTable, Error> {
        let (table, builder) = (limit.table, limit.table.builder());
        let place = environment.place(Some(limit), &builder);
        if let Some(old) = previous.filter(|old| old.place == place) {
            let (quota, mut with_new_quota) = (table.settings.quota, old.table);
            with_new_quota.settings.quota = quota;
            if table == with_new_quota && old.control.accepts(quota) {
                // Another process may have changed the quota of a mapped table.
                if old.generation.limiter.quota() != quota {
                    self.quotas.push((old.control.clone(), quota));
                }
                return Ok(LocalTable { table, ..old.clone() });
            }
        }
        let limiter =
            environment.build(builder, &place, previous.map(|old| &*old.generation.limiter))?;
        let (control, generation) = (limiter.control()?, Generation::new(limiter));
        self.successions.extend(previous.map(|old| (old.generation.clone(), generation.clone())));
        Ok(LocalTable { generation, control, place, table })
    }

    /// Carries the debts over. The new policy may be published afterwards.
    pub(super) fn complete(self) -> Result<(), Error> {
        for (control, quota) in self.quotas {
            control.set_quota(quota)?;
        }
        self.successions.iter().for_each(|(old, heir)| old.hand_over_to(heir));
        Ok(())
    }
}
