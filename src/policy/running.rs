//! A policy in force.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwap;

use super::compiled::Compiled;
use super::judge::Pending;
use super::store::Environment;
use super::table::Handover;
use super::{Client, Mode, PolicyConfig, Request, Verdict};
use crate::observe::Observer;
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

    /// Like [`new`](Self::new), with a choice of clock, seed and observer.
    pub fn builder(config: PolicyConfig) -> PolicyBuilder {
        PolicyBuilder { config, environment: Environment::default() }
    }

    /// Judges a request and charges it if it passes. Takes no lock, even during a reload.
    pub fn check(&self, request: Request<'_>) -> Verdict {
        let mut pending = Pending::new(self.0.current.load(), &request);
        pending.select_limits(&request);
        pending.charge_local_tables(request.client);
        pending.conclude(request.client, self.0.environment.observer.as_ref());
        pending.0
    }

    #[cfg(feature = "redis")]
    pub(crate) fn resolve(&self, request: &Request<'_>) -> Pending {
        let mut pending = Pending::new(self.0.current.load(), request);
        pending.select_limits(request);
        pending
    }

    #[cfg(feature = "redis")]
    pub(crate) fn conclude(&self, mut pending: Pending, request: &Request<'_>) -> Verdict {
        pending.conclude(request.client, self.0.environment.observer.as_ref());
        pending.0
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
        self.0.current.store(Arc::new(new));
        Ok(())
    }

    /// Switches the limit of this full name, such as `pro.daily`, until the next reload.
    pub fn set_mode(&self, limit: &str, mode: Mode) -> Result<(), Error> {
        mode.validate().map_err(Error::new)?;
        let _changing = self.lock();
        let current = self.0.current.load();
        let limits = current.layout.limits.iter().zip(&current.limits);
        let mut named = limits.filter(|(layout, _)| layout.name == limit).peekable();
        if named.peek().is_none() {
            let mut names: Vec<&str> =
                current.layout.limits.iter().map(|limit| &*limit.name).collect();
            names.sort_unstable();
            names.dedup();
            return Err(Error::new(format!(
                "there is no limit {limit:?}; use one of {}",
                names.join(", ")
            )));
        }
        named.for_each(|(_, live)| live.mode.set(mode));
        Ok(())
    }

    /// The present mode of the limit of this full name.
    pub fn mode(&self, limit: &str) -> Option<Mode> {
        let current = self.0.current.load();
        let index = current.layout.limits.iter().position(|layout| layout.name == limit)?;
        Some(current.limits[index].mode.get())
    }

    /// Ends a client's ban and forgets its denials. Its debts stay.
    pub fn unban(&self, client: Client<'_>) {
        let _changing = self.lock();
        if let Some(bans) = &self.0.current.load().bans {
            bans.lift(client);
        }
    }

    /// The bytes that the tables take.
    pub fn memory_bytes(&self) -> usize {
        self.0.current.load().layout.memory_bytes()
    }

    /// The clock that every limit reads.
    pub fn clock(&self) -> &Clock {
        &self.0.environment.clock
    }

    /// The fingerprint of the text that the policy in force was read from.
    #[cfg(feature = "config")]
    pub(super) fn source(&self) -> Option<u64> {
        self.0.current.load().layout.source
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.0.changing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let current = self.0.current.load();
        f.debug_struct("Policy")
            .field("tiers", &current.layout.named_tiers)
            .field("limits", &current.layout.limits.len())
            .field("rules", &current.layout.rules.len())
            .finish_non_exhaustive()
    }
}

/// Sets what a [`Policy`] keeps across reloads.
#[must_use]
pub struct PolicyBuilder {
    config: PolicyConfig,
    environment: Environment,
}

impl PolicyBuilder {
    /// The clock for every limit. The default is the system's.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.environment.clock = clock.into();
        self
    }

    /// Fixes the tables' hash seed, for repeatable tests. It is random by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.environment.seed = Some(seed);
        self
    }

    /// Reports every verdict to `observer`, by limit, tier, rule and client.
    pub fn observer(mut self, observer: Observer) -> Self {
        self.environment.observer = Some(observer);
        self
    }

    /// Validates the policy and allocates its tables.
    pub fn build(self) -> Result<Policy, Error> {
        let Self { config, environment } = self;
        let compiled =
            Compiled::new(config.layout()?, None, &environment, &mut Handover::default())?;
        let current = ArcSwap::from_pointee(compiled);
        Ok(Policy(Arc::new(Shared { current, environment, changing: Mutex::new(()) })))
    }

    /// A policy whose limits live in `store`. It answers through `resolve` and `conclude` only.
    #[cfg(feature = "redis")]
    pub(crate) fn build_on(mut self, store: Arc<dyn super::store::Store>) -> Result<Policy, Error> {
        self.environment.store = Some(store);
        self.build()
    }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
