//! Reloading a policy when its file changes.
//!
//! The file's content is polled. That works wherever the file can be read, and however it is
//! replaced: in place, by a rename, or by the swap of a symbolic link that Kubernetes does.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Policy, Running};
use crate::Error;
use crate::observe::background::Background;
use crate::policy::config::PolicyConfig;
use crate::policy::config::file::{fingerprint, read};
use crate::policy::state::Store;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// The thread started by [`Policy::watch`]. Dropping this stops it.
#[derive(Debug)]
#[must_use = "watching stops when this is dropped"]
pub struct Watcher(Background);

impl Watcher {
    /// False once `report` has panicked, and in a child of `fork`, which has no such thread until
    /// it calls [`Policy::watch`] itself.
    pub fn is_running(&self) -> bool {
        self.0.is_running()
    }
}

impl Policy {
    /// Starts a thread that reads `path` every `interval` and [reloads](Self::reload) on a change.
    ///
    /// A change counts once two readings in a row agree, so that a file is not taken while it is
    /// being written. `report` hears once of each change. After an error, such as a bad or missing
    /// file, the old policy stays in force and watching goes on.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// use ratecell::policy::{Policy, PolicyConfig};
    ///
    /// let policy = Policy::new(PolicyConfig::from_file("policy.toml")?)?;
    /// let _watcher = policy.watch("policy.toml", Duration::from_secs(1), |result| match result {
    ///     Ok(()) => eprintln!("policy reloaded"),
    ///     Err(error) => eprintln!("policy kept: {error}"),
    /// })?;
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn watch(
        &self,
        path: impl Into<PathBuf>,
        interval: Duration,
        report: impl FnMut(Result<(), Error>) + Send + 'static,
    ) -> Result<Watcher, Error> {
        self.0.watch(path.into(), interval, report)
    }

    /// [`watch`](Self::watch) without the thread, for a caller that has a timer of its own.
    ///
    /// Each call of the closure reads the file once. It returns the result of a reload, or `None` if
    /// there is no new change that two readings agree on.
    pub fn follow(
        &self,
        path: PathBuf,
    ) -> impl FnMut() -> Option<Result<(), Error>> + Send + use<> {
        self.0.follow(path)
    }
}

impl<S: Store> Running<S> {
    pub(crate) fn watch(
        self: &Arc<Self>,
        path: PathBuf,
        interval: Duration,
        mut report: impl FnMut(Result<(), Error>) + Send + 'static,
    ) -> Result<Watcher, Error> {
        if interval < SHORTEST_INTERVAL {
            return Err(Error::new(format!(
                "the interval must be at least {SHORTEST_INTERVAL:?}, not {interval:?}"
            )));
        }
        let mut look = self.follow(path);
        let work = move |is_stopping: bool| {
            if !is_stopping && let Some(result) = look() {
                report(result);
            }
        };
        Background::start("ratecell-watch", interval, work).map(Watcher)
    }

    fn follow(
        self: &Arc<Self>,
        path: PathBuf,
    ) -> impl FnMut() -> Option<Result<(), Error>> + Send + use<S> {
        let policy = Arc::clone(self);
        // From the policy and not the file, which may have changed since it was loaded.
        let mut handled = self.current().compiled.layout.source;
        let mut last_seen = handled;
        move || {
            let text = read(&path);
            let seen = Some(match &text {
                Ok(text) => fingerprint(text),
                Err(error) => fingerprint(&error.to_string()),
            });
            if std::mem::replace(&mut last_seen, seen) != seen || seen == handled {
                return None;
            }
            handled = seen;
            let config = text.and_then(|text| PolicyConfig::from_toml(&text));
            let result = config.and_then(|config| policy.reload(config));
            Some(result.map_err(|cause| cause.within(path.display())))
        }
    }
}
