"""The models, compiled once from a copy of the source in which each change is behind a switch."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = ["src", "bindings/python/src/storage"]
SECONDS_PER_MODEL = 300
# A model's own verdicts. A crash, a timeout or a search that misses an answer is none.
VERDICT = re.compile(r"no order of the steps|the requirement fails|a thread spins|`left == right`")
SWITCHES = """
pub fn is_on(name: &str) -> bool {
    static ON: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    ON.get_or_init(|| std::env::var("SWITCHES").unwrap()).split(' ').any(|on| on == name)
}

/// Gives `weak` for `real` in racing threads alone, so that the right answers stay right.
/// Prints the switch's name the first time that the two differ.
pub fn weakened<T: PartialEq>(name: &'static str, real: T, weak: T) -> T {
    static SEEN: std::sync::Mutex<Vec<&str>> = std::sync::Mutex::new(Vec::new());
    if real == weak || !is_racing() {
        return real;
    }
    let mut seen = SEEN.lock().unwrap();
    if !seen.contains(&name) {
        seen.push(name);
        println!("reached {name}");
    }
    if is_on(name) { weak } else { real }
}
"""


@dataclass(frozen=True)
class Run:
    output: str

    @property
    def executions(self) -> int:
        return sum(map(int, re.findall(r"(\d+) executions", self.output)))

    @property
    def has_passed(self) -> bool:
        return "ok. 1 passed" in self.output

    @property
    def has_found_a_fault(self) -> bool:
        return VERDICT.search(self.output) is not None


class Models:
    def __init__(self, change: Callable[[Path], None]) -> None:
        """`change` edits the copy, whose root it is given."""
        self.scratch = tempfile.TemporaryDirectory()
        root = Path(self.scratch.name)
        package = root / "loom-tests"
        for source in SOURCES:
            shutil.copytree(HERE.parent / source, root / source)
        shutil.copytree(HERE, package, ignore=shutil.ignore_patterns("target"))
        change(root)
        with (package / "atomics/src/lib.rs").open("a") as atomics:
            atomics.write(SWITCHES)
        # The copy shares the compiled dependencies. Another version keeps its own output apart.
        for manifest in package.glob("**/Cargo.toml"):
            manifest.write_text(manifest.read_text().replace('"0.0.0"', '"0.0.0-switched"'))
        cargo = subprocess.run(
            ["cargo", "test", "--release", "--no-run", "--message-format=json-render-diagnostics"],
            cwd=package,
            env={"CARGO_TARGET_DIR": str(HERE / "target"), **os.environ},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if cargo.returncode != 0:
            sys.exit("The source does not compile with the switches in it.")
        built = (json.loads(line).get("executable") for line in cargo.stdout.splitlines())
        self.executable: str = shutil.copy(next(filter(None, built)), str(root))
        listing = subprocess.check_output([self.executable, "--list", "--format=terse"], text=True)
        self.names = [line.removesuffix(": test") for line in listing.splitlines()]

    def run(self, model: str, *switches: str) -> Run:
        """In a process of its own: loom maps memory all the time, and threads would contend for that."""
        try:
            output = subprocess.run(
                [self.executable, "--exact", model, "--nocapture", "--test-threads=1"],
                env={**os.environ, "SWITCHES": " ".join(switches), "RUST_BACKTRACE": "0"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=SECONDS_PER_MODEL,
                check=False,
            ).stdout
        except subprocess.TimeoutExpired:
            output = f"stopped after {SECONDS_PER_MODEL} s"
        return Run(output.strip())
