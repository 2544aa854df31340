//! A program without the standard library, which `.ci/no_std` builds and runs. The C library starts
//! it and takes its output.

#![no_std]
#![no_main]

extern crate alloc;

mod checks;
mod placement;
mod refusals;
mod runtime;

use core::ffi::c_int;

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    checks::run();
    refusals::run();
    runtime::print(1, format_args!("{}\n", placement::describe()));
    0
}
