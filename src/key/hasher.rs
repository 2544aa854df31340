//! The secret function from keys to 64-bit tags.

use core::hash::{BuildHasher, Hash, Hasher};

use siphasher::sip::SipHasher13;

#[cfg(feature = "file")]
use super::stable::StableKey;
use super::writer::Sink;
use super::{Key, KeyWriter};
use crate::Quota;

#[derive(Clone)]
pub(crate) enum KeyHasher {
    /// The quickest, but it differs between builds and CPUs.
    Local(ahash::RandomState),
    #[cfg(feature = "file")]
    Stable(StableKey),
}

/// The secret is not shown.
impl core::fmt::Debug for KeyHasher {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("KeyHasher")
    }
}

impl KeyHasher {
    pub(crate) fn seeded(seed: u64) -> Self {
        let mut source = SipHasher13::new();
        // The `Some` is part of what is hashed: without it, every seed would place keys elsewhere.
        Some(seed).hash(&mut source);
        Self::from_source(source)
    }

    #[cfg(feature = "file")]
    pub(crate) fn stable(seed: u128) -> Self {
        Self::Stable(StableKey::new(seed))
    }

    #[cfg(feature = "file")]
    pub(crate) fn stable_seed(&self) -> Option<u128> {
        match self {
            Self::Local(_) => None,
            Self::Stable(key) => Some(key.seed),
        }
    }

    /// An unrelated function that is the same for equal plans.
    pub(crate) fn derive(&self, plan: Quota) -> Self {
        match self {
            Self::Local(_) => {
                let mut source = SipHasher13::new();
                (self.hash(&0), self.hash(&1), plan).hash(&mut source);
                Self::from_source(source)
            }
            #[cfg(feature = "file")]
            Self::Stable(_) => {
                let (count, nanos, burst) =
                    (plan.count(), plan.period().as_nanos(), plan.burst_size());
                let [kind, a, b, c, d] = plan.kind_words();
                let half = |index: u8| {
                    let rate = ("plan", index, count, nanos, burst);
                    u128::from(match plan.is_rate() {
                        true => self.hash(&rate),
                        false => self.hash(&(rate, kind, (a, b, c, d))),
                    })
                };
                Self::stable(half(0) | half(1) << 64)
            }
        }
    }

    /// Stretches what `source` has taken in to a secret of four words.
    pub(super) fn from_source(mut source: impl Hasher) -> Self {
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| {
            source.write_u8(index);
            source.finish()
        });
        Self::Local(ahash::RandomState::with_seeds(a, b, c, d))
    }

    #[inline(always)]
    pub(crate) fn hash(&self, key: &(impl Key + ?Sized)) -> u64 {
        match self {
            Self::Local(secret) => {
                let mut hasher = secret.build_hasher();
                key.write_key(&mut KeyWriter(Sink::Hash(&mut hasher)));
                hasher.finish()
            }
            #[cfg(feature = "file")]
            Self::Stable(secret) => {
                let mut state = secret.start;
                key.write_key(&mut KeyWriter(Sink::Stable(secret, &mut state)));
                state
            }
        }
    }
}
