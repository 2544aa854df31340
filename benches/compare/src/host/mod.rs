//! The machine: what it is, how its CPUs are arranged, and what else it is doing.

pub mod activity;
pub mod topology;

use std::env::consts::{ARCH, OS};
use std::fs;
use std::process::Command;

use ratecell::Quota;

use crate::contenders::Size;
use crate::contenders::current::ours;
use topology::{Placement, Topology};

/// The lines that open every report.
pub fn describe(topology: &Topology, placement: Placement) -> String {
    let kernel = output_of("uname", "-sr").unwrap_or_else(|| OS.to_owned());
    let rustc = output_of("rustc", "--version").unwrap_or_else(|| "an unknown rustc".to_owned());
    let clock = ours::limiter(Quota::per_second(1), Size::Holds(1)).clock_source();
    format!(
        "{}, {ARCH}, {kernel}, {rustc}, clock `{clock:?}`.\n{topology}. Placement: {placement}.",
        cpu()
    )
}

fn cpu() -> String {
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = cpu_info.lines().filter_map(|line| line.split_once(':'));
        Some(fields.find(|(key, _)| key.trim() == name)?.1.trim())
    };
    let name = field("model name").unwrap_or("Unnamed CPU");
    match (field("cpu family"), field("model"), field("CPU implementer"), field("CPU part")) {
        (Some(family), Some(model), ..) => format!("{name} (family {family}, model {model})"),
        // Arm's CPUs have no name there.
        (.., Some(maker), Some(part)) => format!("{name} (implementer {maker}, part {part})"),
        _ => name.to_owned(),
    }
}

fn output_of(program: &str, argument: &str) -> Option<String> {
    let output = Command::new(program).arg(argument).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned()).filter(|it| !it.is_empty())
}
