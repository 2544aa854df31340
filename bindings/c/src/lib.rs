//! ratecell for C and C++. The comments on public items become those of `include/ratecell.h`.

// The header states what each pointer must be once, on the limiter's type.
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod check;
mod decision;
mod failure;
mod limiter;
mod receipt;
