//! What a policy keeps across reloads.

use std::fmt;
#[cfg(feature = "file")]
use std::path::PathBuf;

#[cfg(feature = "file")]
use super::directory::{Directory, Paths};
use super::store::Environment;
use super::{Policy, PolicyConfig};
use crate::observe::Observer;
use crate::{Clock, Error};

/// Sets what a [`Policy`] keeps across reloads.
#[must_use]
pub struct PolicyBuilder {
    config: PolicyConfig,
    environment: Environment,
    #[cfg(feature = "file")]
    paths: Paths,
}

impl PolicyBuilder {
    pub(super) fn new(config: PolicyConfig) -> Self {
        Self {
            config,
            environment: Environment::default(),
            #[cfg(feature = "file")]
            paths: Paths::default(),
        }
    }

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

    /// Keeps the tables and bans in [mapped files](crate::Builder::mapped) in a directory, which is
    /// made if it is not there. Every process that names it shares them, and they outlast a restart.
    /// The directory is for one policy, in any number of versions. Linux only.
    ///
    /// ```
    /// # #[cfg(target_os = "linux")] {
    /// use ratecell::Quota;
    /// use ratecell::policy::{Client, Limit, Policy, PolicyConfig, Tier};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// let config = PolicyConfig::new().tier(Tier::new("free").limit(Limit::new(Quota::per_hour(1))));
    /// let worker = || Policy::builder(config.clone()).mapped_in(directory.path()).build();
    /// assert!(worker()?.check(Client::name("ann").into()).is_allowed());
    /// assert!(!worker()?.check(Client::name("ann").into()).is_allowed());
    /// # }
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    #[cfg(feature = "file")]
    pub fn mapped_in(mut self, directory: impl Into<PathBuf>) -> Self {
        self.paths.mapped = Some(directory.into());
        self
    }

    /// Starts from the debts and bans that [`Policy::save`] left in a directory, which is made if it
    /// is not there. With [`mapped_in`](Self::mapped_in), they are read only for a table that has no
    /// mapped file, as after a reboot.
    #[cfg(feature = "file")]
    pub fn saved_in(mut self, directory: impl Into<PathBuf>) -> Self {
        self.paths.saved = Some(directory.into());
        self
    }

    /// Validates the policy and allocates its tables.
    pub fn build(self) -> Result<Policy, Error> {
        let (layout, environment) = (self.config.layout()?, self.environment);
        #[cfg(feature = "file")]
        let environment = Environment {
            keeps_bans: environment.keeps_bans || !self.paths.is_empty(),
            directory: Directory::open(self.paths, &environment.clock, environment.seed)?,
            ..environment
        };
        Policy::start(layout, environment)
    }

    /// A policy whose limits live in `store`. Its own `check` must not be used.
    ///
    /// With `keeps_bans` it looks for an operator's bans even if it has none of its own.
    #[cfg(feature = "redis")]
    pub(crate) fn build_on(
        mut self,
        store: impl super::store::Store,
        keeps_bans: bool,
    ) -> Result<Policy, Error> {
        #[cfg(feature = "file")]
        if !self.paths.is_empty() {
            return Err(Error::new(
                "a policy on Redis keeps its state there; leave out `mapped_in` and `saved_in`",
            ));
        }
        self.environment.store = Some(std::sync::Arc::new(store));
        self.environment.keeps_bans = keeps_bans;
        self.build()
    }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
