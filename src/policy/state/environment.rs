//! What a policy keeps across reloads, and builds its tables with.

#[cfg(feature = "file")]
use super::directory::Directory;
#[cfg(feature = "file")]
pub(crate) use super::directory::Place;
use crate::observe::Observer;
use crate::policy::compiled::layout::LimitLayout;
use crate::{Builder, Clock, Error, Limiter};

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

/// Without files, every table is in the same place.
#[cfg(not(feature = "file"))]
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Place {}

#[cfg_attr(not(feature = "file"), allow(unused_variables))]
impl Environment {
    /// Of a limit's table, or with `None` of the table of bans.
    pub(crate) fn place(&self, limit: Option<&LimitLayout>, builder: &Builder) -> Place {
        #[cfg(feature = "file")]
        if let Some(directory) = &self.directory {
            return directory.place(limit, builder);
        }
        Place::default()
    }

    /// The table hashes keys as `previous` does, so that it can take its debts.
    pub(crate) fn build(
        &self,
        builder: Builder,
        place: &Place,
        previous: Option<&Limiter>,
    ) -> Result<Limiter, Error> {
        let builder =
            previous.into_iter().fold(builder.clock(self.clock.clone()), Builder::succeeding);
        #[cfg(feature = "file")]
        if let Some(directory) = &self.directory {
            return directory.build(builder, place);
        }
        self.seed.into_iter().fold(builder, Builder::seed).build()
    }

    /// Frees the files of tables that are no longer in use.
    pub(crate) fn sweep(&self) {
        #[cfg(feature = "file")]
        self.directory.iter().for_each(Directory::sweep);
    }
}
