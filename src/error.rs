//! The one error type, for mistakes in set-up.

use std::fmt;

/// A setting that cannot work. The message names it and says what is allowed.
///
/// Checks never return this: a denial is an ordinary [`Decision`](crate::Decision).
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into().into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

// `?` in `main` prints this form, so it is the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
