//! Temporary bans: a limiter's lockouts, counted over all of a policy's limits.
//!
//! If the limits are in a shared store, so are the bans, and this table is what was last heard.

use std::sync::Arc;
use std::time::Duration;

use super::Client;
use super::layout::BanLayout;
use super::store::{Environment, Handle, Place};
use crate::engine::Lockouts;
use crate::time::{self, Ticks};
use crate::{Builder, Error, Limiter};

pub(crate) struct Bans {
    pub(super) layout: BanLayout,
    pub(super) table: Limiter,
    #[cfg_attr(not(feature = "file"), allow(dead_code))]
    pub(super) place: Place,
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub(crate) handle: Option<Handle>,
}

impl Bans {
    /// Under other terms or another capacity, bans go on and the counts of denials start again.
    pub(super) fn new(
        layout: BanLayout,
        previous: Option<&Arc<Self>>,
        environment: &Environment,
    ) -> Result<Arc<Self>, Error> {
        if let Some(same) = previous.filter(|old| old.layout == layout) {
            return Ok(Arc::clone(same));
        }
        let builder = Builder::for_lockouts(layout.lockout(), layout.capacity);
        let (place, old) = (environment.place(None, &builder), previous.map(|it| &it.table));
        let table =
            environment.build(builder, &place, old).map_err(|cause| cause.within("bans"))?;
        old.inspect(|old| table.inherit_lockouts(old));
        let handle = environment.store.as_ref().map(|it| it.prepare_bans(&layout));
        Ok(Arc::new(Self { layout, table, place, handle }))
    }

    fn lockouts(&self) -> Lockouts<'_, Limiter> {
        self.table.engine().lockouts().expect("it was built for its lockouts")
    }

    pub(crate) fn time_left(&self, client: Client<'_>) -> Option<Ticks> {
        self.lockouts().time_left(self.table.hasher.hash(&client))
    }

    /// Counts a denial. If the client is then banned, says for how long and whether this began it.
    pub(super) fn strike(&self, client: Client<'_>) -> Option<(Ticks, bool)> {
        self.lockouts().strike(self.table.hasher.hash(&client))
    }

    pub(super) fn lift(&self, client: Client<'_>) {
        self.set(client, 0);
    }

    /// Replaces the client's ban and its count of denials. False if there is no room.
    pub(crate) fn set(&self, client: Client<'_>, length: Ticks) -> bool {
        let (lockouts, tag) = (self.lockouts(), self.table.hasher.hash(&client));
        lockouts.lift(tag);
        if length > 0 {
            lockouts.lock(tag, length);
        }
        length == 0 || lockouts.table.has(tag)
    }

    /// True about once in each `interval`, and always if there is no room to tell.
    #[cfg(feature = "redis")]
    pub(crate) fn is_due_for_news(&self, client: Client<'_>, interval: Duration) -> bool {
        // No limit's name is empty.
        let is_due = self.noted_wait(client, "") == 0;
        self.note_wait(client, "", interval);
        is_due
    }

    /// A banned client's requests may not reach a shared store, so the store's last word is kept.
    pub(super) fn note_wait(&self, client: Client<'_>, limit: &str, wait: Duration) {
        self.lockouts().lock(self.table.hasher.hash(&(client, limit)), time::ticks(wait));
    }

    pub(super) fn noted_wait(&self, client: Client<'_>, limit: &str) -> Ticks {
        self.lockouts().time_left(self.table.hasher.hash(&(client, limit))).unwrap_or(0)
    }
}
