//! Secrets from the operating system.

use std::hash::{BuildHasher, RandomState};

use super::KeyHasher;
use crate::Error;

impl KeyHasher {
    pub(crate) fn random() -> Self {
        Self::from_source(RandomState::new().build_hasher())
    }

    /// For a builder that was given no seed. It fails only without `std`.
    pub(crate) fn unseeded() -> Result<Self, Error> {
        Ok(Self::random())
    }
}
