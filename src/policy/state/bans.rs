//! Temporary bans: lockouts that count a client's denials over all of a policy's limits.
//!
//! If the limits are in a shared store, so are the bans, and this table is what was last heard.

use std::sync::Arc;

use super::environment::{Environment, Place};
use crate::engine::Lockouts;
use crate::policy::compiled::layout::BanLayout;
use crate::time::Ticks;
use crate::{Builder, Error, Key, Limiter};

pub(crate) struct Bans {
    pub(crate) layout: BanLayout,
    /// Only its lockouts are used. The table file's format keeps those in a limiter's region.
    pub(crate) table: Limiter,
    #[cfg_attr(not(feature = "file"), allow(dead_code))]
    pub(crate) place: Place,
}

impl Bans {
    /// Under other terms or another capacity, bans go on and the counts of denials start again.
    pub(crate) fn new(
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
        Ok(Arc::new(Self { layout, table, place }))
    }

    /// The table, and the client's tag in it.
    #[inline]
    pub(crate) fn locate(&self, client: impl Key) -> (Lockouts<'_, Limiter>, u64) {
        let lockouts = self.table.engine().lockouts().expect("it was built for its lockouts");
        (lockouts, self.table.hasher.hash(&client))
    }

    #[cfg(feature = "redis")]
    pub(crate) fn time_left(&self, client: impl Key) -> Option<Ticks> {
        let (lockouts, tag) = self.locate(client);
        lockouts.time_left(tag)
    }

    /// Replaces the client's ban and its count of denials. False if there is no room.
    pub(crate) fn set(&self, client: impl Key, length: Ticks) -> bool {
        let (lockouts, tag) = self.locate(client);
        lockouts.lift(tag);
        if length > 0 {
            lockouts.lock(tag, length);
        }
        length == 0 || lockouts.table.has(tag)
    }
}
