//! What to do with a key that finds no free slot.

use super::shape::Shape;
use crate::engine::Fallback;
use crate::{Error, Quota};

/// What a new key meets when none of its slots is free. Within the capacity, that befalls fewer
/// than one in 10^8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It takes the slot of a key that owes little, whose debt spills into a *floor* that a few
    /// slots share. A key that is not in the table starts from its floor, with up to half its burst
    /// used. So no key exceeds its quota, and a flood of made-up keys costs a real one only a part
    /// of it. If half a burst is not enough to make room, the key is denied as under `Deny`.
    ///
    /// It takes 4 bytes for each key of capacity.
    #[default]
    Spill,
    /// It is denied with [`Outcome::TableFull`](crate::Outcome::TableFull). Every other decision
    /// is exact.
    Deny,
    /// It is admitted as [`Outcome::Untracked`](crate::Outcome::Untracked), without limit.
    Allow,
    /// All such keys share this quota, counted by GCRA: `Untracked` while it lasts, and then
    /// `TableFull`.
    Shared(Quota),
}

impl WhenFull {
    pub(super) fn fallback(self) -> Result<Fallback, Error> {
        Ok(match self {
            Self::Spill | Self::Deny => Fallback::Deny,
            Self::Allow => Fallback::Allow,
            Self::Shared(quota) => Fallback::Shared(Shape::shared_bucket(quota)?),
        })
    }
}
