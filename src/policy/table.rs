//! A limit's local table, and how its debts outlast a reload.
//!
//! A reload keeps a table if at most its quota changes. Otherwise it builds an *heir* and copies
//! the debts into it while checks go on, and a check that began under the old policy may charge the
//! old table at any later time. No such charge is lost:
//!
//! - the reload names the heir, fences, and then copies;
//! - a check charges the old table, fences, and then charges the heir too if one is named.
//!
//! The two SeqCst fences are ordered one way or the other, so the copy sees the charge or the check
//! sees the heir. If both do, that one request counts twice, which errs on the side of the limit.

use std::sync::{Arc, OnceLock};

use super::Client;
use super::store::{Environment, Settings};
use crate::sync::{Ordering, fence};
use crate::{Control, Decision, Error, Limiter, Quota};

#[derive(Clone)]
pub(super) struct Table {
    pub(super) limiter: Limiter,
    pub(super) control: Control,
    settings: Settings,
    heir: Arc<OnceLock<Table>>,
}

impl Table {
    #[inline]
    pub(super) fn check(&self, client: Client<'_>, cost: u64) -> Decision {
        self.pass_on(client, cost, self.limiter.check_n(client, cost))
    }

    /// Follows each charge to `limiter`, and returns the decision that stands.
    #[inline]
    pub(super) fn pass_on(&self, client: Client<'_>, cost: u64, decision: Decision) -> Decision {
        if !decision.is_allowed() {
            return decision;
        }
        // Pairs with the fence in `Handover::complete`.
        fence(Ordering::SeqCst);
        match self.heir.get() {
            None => decision,
            Some(heir) => heir.check_as_heir(client, cost),
        }
    }

    #[cold]
    #[inline(never)]
    fn check_as_heir(&self, client: Client<'_>, cost: u64) -> Decision {
        self.check(client, cost)
    }
}

/// The changes to live tables that a reload makes once nothing else can fail.
#[derive(Default)]
pub(super) struct Handover {
    quotas: Vec<(Control, Quota)>,
    /// Old tables, each with its heir.
    successions: Vec<(Table, Table)>,
}

impl Handover {
    /// Keeps the previous table if it can hold `settings`, and builds its heir if not.
    pub(super) fn table(
        &mut self,
        settings: Settings,
        previous: Option<&Table>,
        environment: &Environment,
    ) -> Result<Table, Error> {
        let mut builder = settings.builder().clock(environment.clock.clone());
        if let Some(seed) = environment.seed {
            builder = builder.seed(seed);
        }
        if let Some(old) = previous {
            if settings == old.settings {
                return Ok(old.clone());
            }
            let only_quota_differs =
                Settings { quota: old.settings.quota, ..settings } == old.settings;
            if only_quota_differs && old.control.accepts(settings.quota) {
                self.quotas.push((old.control.clone(), settings.quota));
                return Ok(Table { settings, ..old.clone() });
            }
            builder = builder.succeeding(&old.limiter);
        }
        let limiter = builder.build()?;
        let table = Table { control: limiter.control()?, limiter, settings, heir: Arc::default() };
        self.successions.extend(previous.map(|old| (old.clone(), table.clone())));
        Ok(table)
    }

    /// Carries the debts over. The new policy may be published afterwards.
    pub(super) fn complete(self) -> Result<(), Error> {
        for (control, quota) in self.quotas {
            control.set_quota(quota)?;
        }
        for (old, heir) in self.successions {
            // Reloads take turns, and a table leaves the policy once it has an heir.
            let heir = old.heir.get_or_init(|| heir);
            // Pairs with the fence in `Table::pass_on`.
            fence(Ordering::SeqCst);
            heir.limiter.inherit_debts(&old.limiter);
        }
        Ok(())
    }
}
