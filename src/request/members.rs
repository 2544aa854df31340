//! What can be one of a request's [`Limits`](super::Limits).

use alloc::sync::Arc;

use super::{Blocks, Claim};
use crate::platform::hint::unlikely;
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
    pub(super) keying: Keying,
    /// If set, a check takes its units from these, and not from the limiter.
    pub(super) blocks: Option<Blocks>,
}

impl Member {
    #[inline(always)]
    pub(crate) fn claim(&self, key: &(impl Key + ?Sized), cost: u64) -> Claim<&Arc<Limiter>> {
        Claim { limiter: &self.limiter, tag: self.keying.tag(&self.limiter, key), cost }
    }
}

/// Which of a limiter's budgets a request charges.
#[derive(Clone, Copy, Debug)]
pub(super) enum Keying {
    ByKey,
    /// The one with this tag, whatever the key.
    Only(u64),
}

impl Keying {
    #[inline(always)]
    pub(super) fn tag(self, limiter: &Limiter, key: &(impl Key + ?Sized)) -> u64 {
        match self {
            Self::ByKey => limiter.hasher.hash(key),
            Self::Only(tag) => {
                unlikely();
                tag
            }
        }
    }
}

impl From<Limiter> for Member {
    fn from(limiter: Limiter) -> Self {
        Self { limiter: Arc::new(limiter), keying: Keying::ByKey, blocks: None }
    }
}

impl From<GlobalLimiter> for Member {
    fn from(GlobalLimiter(limiter): GlobalLimiter) -> Self {
        Self { keying: Keying::Only(limiter.hasher.hash(&())), ..limiter.into() }
    }
}

impl From<Blocks> for Member {
    fn from(blocks: Blocks) -> Self {
        let Claim { limiter, tag, .. } = blocks.budget().clone();
        Self { limiter, keying: Keying::Only(tag), blocks: Some(blocks) }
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
