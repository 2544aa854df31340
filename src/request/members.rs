//! What can be one of a request's [`Limits`](super::Limits).

use std::sync::Arc;

use super::{Blocks, Claim};
use crate::{GlobalLimiter, Key, Limiter};

/// What [`Limits::new`](super::Limits::new) takes: an array of `N` [`Limiter`]s, or a tuple of `N`
/// limits, each a `Limiter`, a [`GlobalLimiter`] or [`Blocks`].
pub trait IntoLimits<const N: usize> {
    #[doc(hidden)]
    fn into_members(self) -> [Member; N];
}

/// One of several limits. It cannot be named outside the crate, which seals [`IntoLimits`].
#[derive(Clone, Debug)]
pub struct Member {
    pub(crate) limiter: Arc<Limiter>,
    /// The tag of its one budget, if it takes no keys.
    only_tag: Option<u64>,
    /// Where a check takes its units, in place of that budget.
    pub(super) blocks: Option<Blocks>,
}

impl Member {
    #[inline(always)]
    pub(crate) fn claim(&self, key: &(impl Key + ?Sized), cost: u64) -> Claim<&Arc<Limiter>> {
        match self.only_tag {
            None => Claim::new(&self.limiter, key, cost),
            Some(tag) => Claim { limiter: &self.limiter, tag, cost },
        }
    }
}

impl From<Limiter> for Member {
    fn from(limiter: Limiter) -> Self {
        Self { limiter: Arc::new(limiter), only_tag: None, blocks: None }
    }
}

impl From<GlobalLimiter> for Member {
    fn from(GlobalLimiter(limiter): GlobalLimiter) -> Self {
        Self { only_tag: Some(limiter.hasher.hash(&())), ..limiter.into() }
    }
}

impl From<Blocks> for Member {
    fn from(blocks: Blocks) -> Self {
        let Claim { limiter, tag, .. } = blocks.budget().clone();
        Self { limiter, only_tag: Some(tag), blocks: Some(blocks) }
    }
}

impl<const N: usize> IntoLimits<N> for [Limiter; N] {
    fn into_members(self) -> [Member; N] {
        self.map(Member::from)
    }
}

macro_rules! impl_for_tuples {
    ($($count:literal: ($($limit:ident $index:tt),+))+) => {$(
        impl<$($limit: Into<Member>),+> IntoLimits<$count> for ($($limit,)+) {
            fn into_members(self) -> [Member; $count] {
                [$(self.$index.into()),+]
            }
        }
    )+};
}

impl_for_tuples! {
    1: (A 0)
    2: (A 0, B 1)
    3: (A 0, B 1, C 2)
    4: (A 0, B 1, C 2, D 3)
    5: (A 0, B 1, C 2, D 3, E 4)
    6: (A 0, B 1, C 2, D 3, E 4, F 5)
    7: (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    8: (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
