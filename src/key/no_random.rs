//! Stands in for `random.rs` without `std`, where only the caller has a source of randomness.

use super::KeyHasher;
use crate::{Error, ErrorKind};

impl KeyHasher {
    /// A fixed secret would let anybody pick keys that crowd out another, so this is refused.
    pub(crate) fn unseeded() -> Result<Self, Error> {
        Err(Error::of(
            ErrorKind::Unsupported,
            "there is no random seed without ratecell's feature `std`; bring a secret, random \
             number with `.seed(..)` on the builder",
        ))
    }
}
