//! The log that the README replays.

#[path = "../../examples/generate_log/traffic.rs"]
mod traffic;

use clap::Parser;

use crate::support::SAMPLE;

fn generate(arguments: &[&str]) -> String {
    let mut log = Vec::new();
    traffic::Shape::parse_from([&["generate_log"], arguments].concat())
        .write_log(&mut log)
        .unwrap();
    String::from_utf8(log).unwrap()
}

#[test]
fn the_sample_is_what_its_generator_prints() {
    let sample = std::fs::read_to_string(SAMPLE).unwrap();
    assert!(sample.lines().eq(generate(&[]).lines()));
    assert!(sample.lines().ne(generate(&["--seed", "2"]).lines()));
}
