//! A thread that exports and logs on a timer.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Observer;
use crate::Error;

/// Each export scans every table.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// The thread started by [`Observer::report_every`]. Dropping this makes a last report and waits
/// for the thread to end.
#[derive(Debug)]
#[must_use = "reporting stops when this is dropped"]
pub struct Reporter {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Observer {
    /// Starts a thread that calls `export_metrics` (feature `metrics`) and `trace_events` (feature
    /// `tracing`) once a `period`. It reaches the global recorder and subscriber.
    ///
    /// # Errors
    ///
    /// If `period` is under a second, or the thread cannot be started.
    pub fn report_every(&self, period: Duration) -> Result<Reporter, Error> {
        if period < SHORTEST_PERIOD {
            return Err(Error::new(format!(
                "the reporting period must be at least 1 s, not {period:?}"
            )));
        }
        let observer = self.clone();
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            loop {
                let last = stopped.recv_timeout(period) != Err(RecvTimeoutError::Timeout);
                #[cfg(feature = "metrics")]
                observer.export_metrics();
                // The period already spaces the reports, and the last must not be put off.
                #[cfg(feature = "tracing")]
                observer.trace_after(Duration::ZERO);
                if last {
                    break;
                }
            }
        };
        let thread = (thread::Builder::new().name("ratecell-report".into()).spawn(run))
            .map_err(|error| Error::new(format!("cannot start the reporting thread: {error}")))?;
        Ok(Reporter { stop, thread: Some(thread) })
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        // Either fails only if a recorder or subscriber panicked, which has been printed already.
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
