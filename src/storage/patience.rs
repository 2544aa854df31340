//! Waiting for another process, which may have been stopped.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind};

/// Repeats `attempt` until it gives a result. If `patience` runs out first, the error says what the
/// other process is `doing`.
pub(crate) fn patiently<T>(
    doing: impl Display,
    patience: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>, Error>,
) -> Result<T, Error> {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(result) = attempt()? {
            return Ok(result);
        }
        if Instant::now() > deadline {
            let message = format!(
                "another process has been {doing} for {patience:?}, and may be stopped; resume or \
                 end it, and try again"
            );
            let cause = io::Error::from(io::ErrorKind::TimedOut);
            return Err(Error::of(ErrorKind::Io, message).caused_by(cause));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
