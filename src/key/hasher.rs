//! The secret function from keys to 64-bit tags.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

use super::{Key, KeyWriter};

#[derive(Clone)]
pub(crate) struct KeyHasher(ahash::RandomState);

impl KeyHasher {
    /// Without a seed, the secret comes from the operating system.
    pub(crate) fn new(seed: Option<u64>) -> Self {
        let mut source =
            seed.map_or_else(|| RandomState::new().build_hasher(), |_| DefaultHasher::new());
        seed.hash(&mut source);
        Self::from_source(source)
    }

    /// An unrelated function that is the same for equal `name`s.
    pub(crate) fn derive(&self, name: impl Hash) -> Self {
        let mut source = DefaultHasher::new();
        (self.hash(&0), self.hash(&1), name).hash(&mut source);
        Self::from_source(source)
    }

    fn from_source(mut source: DefaultHasher) -> Self {
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| {
            source.write_u8(index);
            source.finish()
        });
        Self(ahash::RandomState::with_seeds(a, b, c, d))
    }

    #[inline(always)]
    pub(crate) fn hash(&self, key: &(impl Key + ?Sized)) -> u64 {
        let mut hasher = self.0.build_hasher();
        key.write_key(&mut KeyWriter::hashing(&mut hasher));
        hasher.finish()
    }
}
