//! The one error type, for mistakes in set-up.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::fmt;
use core::panic::AssertUnwindSafe;

/// Set-up failed. The message names the cause and says what is allowed.
///
/// Checks never return this: a denial is an ordinary [`Decision`](crate::Decision).
///
/// ```
/// use ratecell::{ErrorKind, Quota};
///
/// let error = "10/mni".parse::<Quota>().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Syntax);
/// ```
///
/// Errors are equal if their kinds and messages are.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    /// It is only ever read, so a panic cannot leave it half changed.
    source: Option<Arc<AssertUnwindSafe<Box<dyn core::error::Error + Send + Sync>>>>,
}

/// What sort of thing went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is out of range, or does not go with another or with the call. This includes
    /// every mistake in a policy that is valid TOML.
    Setting,
    /// Text is not a quota, an algorithm, a URL or TOML.
    Syntax,
    /// The memory is not there.
    Memory,
    /// The operating system refused a file or a thread. The source is an [`std::io::Error`].
    Io,
    /// A file is no table that can be used: it is damaged, from a later release, another user's, or
    /// something else altogether. It has been left as it was.
    BadFile,
    /// A file holds a table with other settings, or more keys than would fit. It has been left as
    /// it was.
    Mismatch,
    /// Redis could not be reached, or refused.
    Redis,
    /// This platform lacks something that is needed.
    Unsupported,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A mistake in a setting.
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self::of(ErrorKind::Setting, message)
    }

    #[cold]
    pub(crate) fn of(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), source: None }
    }

    /// `cause` is an `io::Error`, which has no name without `std`.
    pub(crate) fn io(
        what_failed: impl fmt::Display,
        cause: impl core::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::of(ErrorKind::Io, format!("{what_failed}: {cause}")).caused_by(cause)
    }

    pub(crate) fn caused_by(self, source: impl core::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(Box::new(source)))), ..self }
    }

    /// The same error, with the place where it arose in front of its message.
    pub(crate) fn within(&self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {self}").into(), ..self.clone() }
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `?` in `main` prints this form, so it is the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {
    /// The error of the operating system or the Redis client. The message already quotes it.
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}
