//! What the crate takes from the CPU, the compiler and the OS. Nothing here knows of rates.

#[cfg(not(target_has_atomic = "64"))]
compile_error!("ratecell keeps each key in an `AtomicU64`, and this target has no 64-bit atomics");

#[cfg(feature = "std")]
#[cfg_attr(not(unix), path = "no_fork.rs")]
#[cfg_attr(miri, allow(dead_code))]
pub(crate) mod fork;
pub(crate) mod hint;
pub(crate) mod sync;
#[cfg(feature = "std")]
pub(crate) mod thread_number;
pub(crate) mod words;
