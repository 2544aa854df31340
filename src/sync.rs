//! The only importer of atomics, so that the model checker can put its own in their place.

#![allow(unused_imports, reason = "each set of features needs its own selection")]

#[cfg(ratecell_loom)]
pub(crate) use loom_atomics::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Backoff, fence};
#[cfg(not(ratecell_loom))]
pub(crate) use {
    crossbeam_utils::Backoff,
    std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence},
};

pub(crate) use std::sync::atomic::Ordering;

/// For statics that hand out unique numbers. They order nothing, so no model needs to see them.
pub(crate) type SerialNumbers = std::sync::atomic::AtomicU64;
