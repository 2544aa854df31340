//! The only importer of atomics, so that the model checker can put its own in their place.

#![allow(unused_imports, reason = "each set of features needs its own selection")]

pub(crate) use core::sync::atomic::Ordering;
#[cfg(not(ratecell_loom))]
pub(crate) use core::sync::atomic::{AtomicBool, AtomicU64, fence};

#[cfg(ratecell_loom)]
pub(crate) use loom_atomics::{AtomicBool, AtomicU64, fence};

/// For statics that hand out unique numbers. They order nothing, so no model needs to see them.
pub(crate) type SerialNumbers = core::sync::atomic::AtomicU64;
