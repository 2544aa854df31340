//! Without `std` a thread cannot know which block is its own, so no blocks can be made.

use super::Claim;
use crate::Decision;

#[derive(Clone, Debug)]
pub enum Blocks {}

impl Blocks {
    pub(super) fn budget(&self) -> &Claim {
        match *self {}
    }

    pub(super) fn check_n(&self, _: u64) -> Decision {
        match *self {}
    }

    pub(super) fn peek_n(&self, _: u64) -> Decision {
        match *self {}
    }
}
