//! What an operator changes under running checks: a key's debt, the quota, or the table itself.

mod control;
#[cfg(any(feature = "policy", ratecell_loom))]
pub(crate) mod succession;
mod usage;

pub use control::Control;
