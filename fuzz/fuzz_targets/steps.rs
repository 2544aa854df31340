//! Operations and clock moves on tiny tables, held to the plain model of the property tests.
//!
//! Sixteen bytes choose the limiters, and each eight after them are one step. To read a finding:
//! `cargo fuzz fmt steps FILE`.
#![no_main]

#[path = "../../tests/engine/model/mod.rs"]
mod model;

use libfuzzer_sys::arbitrary::{Arbitrary, Result, Unstructured};
use model::{Setup, Step};

/// Keeps the clock within a limiter's life.
const MAX_STEPS: usize = 200;

#[derive(Debug)]
struct Script(Setup, Vec<Step>);

impl Arbitrary<'_> for Script {
    fn arbitrary(bytes: &mut Unstructured<'_>) -> Result<Script> {
        let setup = Setup::decode(bytes.arbitrary()?);
        let (steps, _) = bytes.bytes(bytes.len())?.as_chunks();
        Ok(Script(setup, steps.iter().copied().take(MAX_STEPS).map(Step::decode).collect()))
    }
}

libfuzzer_sys::fuzz_target!(|script: Script| {
    model::run(script.0, script.1);
});
