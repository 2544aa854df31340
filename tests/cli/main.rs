//! Runs the `ratecell` command as a user would.

mod bad_input;
mod formats;
mod html;
mod measures;
mod policy;
mod real_logs;
mod sample;
mod suggest;
mod support;
mod usage;
