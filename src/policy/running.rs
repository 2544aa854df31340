//! A policy in force.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::{ArcSwap, Guard};

use super::charge::Billing;
use super::compiled::{Compiled, LiveLimit};
use super::judge::Pending;
use super::layout::Layout;
use super::operator::carry_usage_of_moved_clients;
use super::store::Environment;
use super::table::Handover;
use super::{Bill, Mode, PolicyBuilder, PolicyConfig, Request, Verdict};
use crate::{Clock, Error};

/// A [`PolicyConfig`] in force. Clones share its tables and see its reloads.
///
/// ```
/// use ratecell::Quota;
/// use ratecell::policy::{Client, Limit, Policy, PolicyConfig, Request, Tier};
///
/// let hourly = |n| PolicyConfig::new().tier(Tier::new("free").limit(Limit::new(Quota::per_hour(n))));
/// let policy = Policy::new(hourly(2))?;
/// let passes = || policy.check(Request::new(Client::name("alice"))).is_allowed();
/// assert_eq!([passes(), passes(), passes()], [true, true, false]);
///
/// // The two units already used still count.
/// policy.reload(hourly(3))?;
/// assert_eq!([passes(), passes()], [true, false]);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone)]
pub struct Policy(Arc<Shared>);

struct Shared {
    current: ArcSwap<Compiled>,
    environment: Environment,
    /// Orders reloads and mode switches among themselves. Checks never take it.
    changing: Mutex<()>,
}

impl Policy {
    /// Validates `config` and allocates its tables.
    pub fn new(config: PolicyConfig) -> Result<Self, Error> {
        Self::builder(config).build()
    }

    /// Like [`new`](Self::new), with a choice of clock, seed, observer and directory.
    pub fn builder(config: PolicyConfig) -> PolicyBuilder {
        PolicyBuilder::new(config)
    }

    pub(super) fn start(layout: Layout, environment: Environment) -> Result<Self, Error> {
        let compiled = Compiled::new(layout, None, &environment, &mut Handover::default())?;
        environment.sweep();
        let current = ArcSwap::from_pointee(compiled);
        let policy = Self(Arc::new(Shared { current, environment, changing: Mutex::new(()) }));
        policy.log_warnings();
        Ok(policy)
    }

    /// Judges a request and charges it if it passes. Takes no lock, even during a reload.
    pub fn check(&self, request: Request<'_>) -> Verdict {
        let mut pending = self.begin();
        pending.judge_locally(&request, Billing::Never);
        pending.0
    }

    /// [`check`](Self::check), with a [`Bill`] by which to refund or settle the charge once the
    /// outcome is known. A refused request's bill is empty.
    pub fn charge(&self, request: Request<'_>) -> (Verdict, Bill) {
        let mut pending = self.begin();
        let bill = pending.judge_locally(&request, Billing::Always);
        (pending.0, bill)
    }

    /// The steps then work in place, since each move of a verdict costs as much as a check.
    #[inline(always)]
    pub(crate) fn begin(&self) -> Pending {
        Pending::new(self.0.current.load())
    }

    /// Replaces the policy. On an error the old one stays in force.
    ///
    /// Each client keeps its used units, up to the new burst, and bans go on. A limit that is
    /// renamed, or whose tier or rule is, must keep its period for that.
    /// Every mode returns to what `config` says.
    ///
    /// A new algorithm or capacity needs a new table, into which the debts are copied while checks
    /// go on. No charge is lost, but a request that races with the copy may count twice. The call
    /// scans tables, so keep it off an async runtime's worker threads.
    pub fn reload(&self, config: PolicyConfig) -> Result<(), Error> {
        let layout = config.layout()?;
        let _changing = self.lock();
        let old = self.0.current.load_full();
        let mut handover = Handover::default();
        let new = Compiled::new(layout, Some(&old), &self.0.environment, &mut handover)?;
        handover.complete()?;
        let new = Arc::new(new);
        // Before, so that a moved client never finds a full budget, and after, for late charges.
        let carry_usage =
            || new.layout.keeps_usage.then(|| carry_usage_of_moved_clients(&old, &new));
        carry_usage();
        self.0.current.store(Arc::clone(&new));
        carry_usage();
        drop(old);
        self.0.environment.sweep();
        self.log_warnings();
        Ok(())
    }

    /// Writes every debt and ban to the directory named by [`PolicyBuilder::saved_in`], while checks
    /// go on. Each table's file is replaced in one step. The call scans tables and waits for the
    /// disk, so keep it off an async runtime's worker threads.
    ///
    /// # Errors
    /// If there is no such directory, or a file cannot be written. The others are saved in any case.
    #[cfg(feature = "file")]
    pub fn save(&self) -> Result<(), Error> {
        let _changing = self.lock();
        let current = self.0.current.load_full();
        let limits = current.limits.iter().filter_map(|limit| limit.state.table());
        let mut tables = Vec::from_iter(limits.map(|it| (&it.place, &*it.generation.limiter)));
        tables.extend(current.bans.get().map(|bans| (&bans.place, &bans.table)));
        let saved = self.0.environment.directory.as_ref().and_then(|it| it.save(&tables));
        saved.unwrap_or_else(|| {
            Err(Error::new("to be saved, a policy must be built with `.saved_in(directory)`"))
        })
    }

    /// Switches the limit of this full name, such as `pro.daily`, until the next reload.
    pub fn set_mode(&self, limit: &str, mode: Mode) -> Result<(), Error> {
        mode.validate().map_err(Error::new)?;
        self.change_limit(limit, |live| live.mode.set(mode))
    }

    /// Forgets every client's debt to the limit of this full name, which frees a table that a flood
    /// has filled. Bans go on. The call walks the table, so keep it off an async runtime's workers.
    pub fn clear(&self, limit: &str) -> Result<(), Error> {
        self.change_limit(limit, |live| live.state.table().iter().for_each(|it| it.control.clear()))
    }

    fn change_limit(&self, limit: &str, change: impl Fn(&LiveLimit)) -> Result<(), Error> {
        let _changing = self.lock();
        let current = self.current();
        let limits = current.layout.limits.iter().zip(&current.limits);
        let mut named = limits.filter(|(layout, _)| layout.name == limit).peekable();
        if named.peek().is_none() {
            let names = BTreeSet::from_iter(current.layout.limits.iter().map(|it| &*it.name));
            let names = Vec::from_iter(names).join(", ");
            return Err(Error::new(format!("there is no limit {limit:?}; use one of {names}")));
        }
        named.for_each(|(_, live)| change(live));
        Ok(())
    }

    /// The present mode of the limit of this full name.
    pub fn mode(&self, limit: &str) -> Option<Mode> {
        let current = self.current();
        let index = current.layout.limits.iter().position(|layout| layout.name == limit)?;
        Some(current.limits[index].mode.get())
    }

    /// The [warnings](PolicyConfig::warnings) about the policy in force. With the feature
    /// `tracing`, each load and reload logs them.
    pub fn warnings(&self) -> Vec<String> {
        self.current().layout.warnings()
    }

    fn log_warnings(&self) {
        #[cfg(feature = "tracing")]
        for warning in self.warnings() {
            tracing::warn!(target: "ratecell", warning, "questionable policy");
        }
    }

    /// The bytes that the tables take.
    pub fn memory_bytes(&self) -> usize {
        self.current().layout.memory_bytes()
    }

    /// The clock that every limit reads.
    pub fn clock(&self) -> &Clock {
        &self.0.environment.clock
    }

    /// Whether any limit [counts only some outcomes](super::Limit::count_only), so that requests
    /// need [`charge`](Self::charge) in place of `check`.
    pub fn counts_outcomes(&self) -> bool {
        self.current().counts_outcomes
    }

    /// Why not every charge can be corrected, among the limits that take a cost or among all.
    #[cfg(feature = "tower")]
    pub(crate) fn require_receipts(&self, of_rules_too: bool) -> Result<(), Error> {
        let current = self.current();
        let limits = current.layout.limits.iter().filter(|it| of_rules_too || it.path.is_none());
        let mut logs =
            limits.filter(|it| it.table.settings.algorithm == crate::Algorithm::SlidingWindowLog);
        logs.next().map_or(Ok(()), |log| {
            let cause = super::outcomes::Outcomes::LOG_CANNOT_REFUND;
            Err(Error::new(format!("limit {:?}: {cause}", log.name)))
        })
    }

    pub(super) fn current(&self) -> Guard<Arc<Compiled>> {
        self.0.current.load()
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.0.environment
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ()> {
        self.0.changing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let current = self.current();
        f.debug_struct("Policy")
            .field("tiers", &current.layout.named_tiers)
            .field("limits", &current.layout.limits.len())
            .field("rules", &current.layout.rules.len())
            .finish_non_exhaustive()
    }
}
