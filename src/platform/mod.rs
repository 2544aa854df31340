//! What the crate takes from the CPU, the compiler and the OS. Nothing here knows of rates.

#[cfg_attr(not(unix), path = "no_fork.rs")]
#[cfg_attr(miri, allow(dead_code))]
pub(crate) mod fork;
pub(crate) mod hint;
pub(crate) mod sync;
pub(crate) mod thread_number;
pub(crate) mod words;
