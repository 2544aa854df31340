//! What shapes a limit's state, and the seam for keeping that state outside the process.

use std::any::Any;
use std::sync::Arc;

#[cfg(feature = "file")]
use super::directory::Directory;
#[cfg(feature = "file")]
pub(super) use super::directory::Place;
use super::layout::{BanLayout, LimitLayout};
use crate::observe::Observer;
use crate::{Builder, Clock, Error, Limiter, Settings, WhenFull};

/// Everything about a limit that shapes its state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TableSettings {
    pub(crate) settings: Settings,
    pub(crate) capacity: usize,
    pub(crate) when_full: WhenFull,
}

impl TableSettings {
    pub(crate) fn builder(&self) -> Builder {
        self.settings.builder(self.capacity).when_full(self.when_full).adjustable()
    }
}

/// Whatever a [`Store`] keeps for one limit.
pub(crate) type Handle = Arc<dyn Any + Send + Sync>;

/// Keeps limits' state outside the process.
pub(crate) trait Store: Send + Sync + 'static {
    /// Called for each limit at build, and at each reload that changes its name or its settings; an
    /// error leaves the old policy in force.
    ///
    /// `previous` is this limit's handle in the policy being replaced. State is identified by name
    /// and client: only `custom` limits share names, and no two of them serve one client.
    fn prepare(
        &self,
        name: &str,
        table: &TableSettings,
        previous: Option<&Handle>,
    ) -> Result<Handle, Error>;

    /// Called when the terms of bans are first set, and when they change.
    fn prepare_bans(&self, terms: &BanLayout) -> Handle;
}

/// What stays the same across reloads.
#[derive(Default)]
pub(super) struct Environment {
    pub(super) clock: Clock,
    pub(super) seed: Option<u64>,
    pub(super) observer: Option<Observer>,
    pub(super) store: Option<Arc<dyn Store>>,
    /// Whether a table of bans is there from the start, since others may have put bans in it.
    pub(super) keeps_bans: bool,
    #[cfg(feature = "file")]
    pub(super) directory: Option<Directory>,
}

/// Without files, every table is in the same place.
#[cfg(not(feature = "file"))]
#[derive(Clone, Default, PartialEq)]
pub(super) struct Place {}

#[cfg_attr(not(feature = "file"), allow(unused_variables))]
impl Environment {
    /// Of a limit's table, or with `None` of the table of bans.
    pub(super) fn place(&self, limit: Option<&LimitLayout>, builder: &Builder) -> Place {
        #[cfg(feature = "file")]
        if let Some(directory) = &self.directory {
            return directory.place(limit, builder);
        }
        Place::default()
    }

    /// The table hashes keys as `previous` does, so that it can take its debts.
    pub(super) fn build(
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
    pub(super) fn sweep(&self) {
        #[cfg(feature = "file")]
        self.directory.iter().for_each(Directory::sweep);
    }
}
