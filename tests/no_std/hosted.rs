//! The checks of `bare.rs` with the feature `std`. Both programs must print the same.

extern crate alloc;

mod checks;
mod placement;

fn main() {
    checks::run();
    println!("{}", placement::describe());
}
