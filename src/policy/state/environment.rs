//! What a policy keeps across reloads, and builds its tables with.

#[cfg(feature = "file")]
use super::directory::Directory;
use crate::observe::Observer;
use crate::{Builder, Clock};

#[derive(Default)]
pub(crate) struct Environment {
    pub(crate) clock: Clock,
    pub(crate) seed: Option<u64>,
    pub(crate) observer: Option<Observer>,
    /// Whether a table of bans is there from the start, since others may have put bans in it.
    pub(crate) keeps_bans: bool,
    #[cfg(feature = "file")]
    pub(crate) directory: Option<Directory>,
}

impl Environment {
    /// Gives a table its clock and its secret.
    pub(super) fn equip(&self, builder: Builder) -> Builder {
        let builder = builder.clock(self.clock.clone());
        #[cfg(feature = "file")]
        if let Some(directory) = &self.directory {
            return builder.seed(directory.seed()).with_stable_hasher();
        }
        self.seed.into_iter().fold(builder, Builder::seed)
    }
}
