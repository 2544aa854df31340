#!/usr/bin/env python3
"""Plants each fault of faults.toml in a copy of the source, and fails unless its model catches it.

The copy is compiled once, with every fault behind a switch that an environment variable sets.
Arguments, if any, are the names of the faults to try. Needs Python 3.11.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SECONDS_PER_MODEL = 120
# A model's own verdicts. A crash, or a search that misses an answer, is no catch.
VERDICT = re.compile(r"no order of the steps|the requirement fails|a thread spins|`left == right`")
SWITCH = """
pub fn is_planted(name: &str) -> bool {
    static FAULT: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    FAULT.get_or_init(|| std::env::var("PLANTED_FAULT").unwrap()) == name
}
"""


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    find: str
    put: str
    model: str


def plant(root: Path, faults: list[Fault]) -> None:
    problems = []
    for fault in faults:
        path = root / fault.file
        text = path.read_text()
        # Any white space matches, so that a pattern outlives reformatting.
        places = list(re.finditer(r"\s*".join(map(re.escape, fault.find.split())), text))
        if len(places) != 1:
            problems.append(f"{fault.name}: `{fault.find}` is in {fault.file} {len(places)} times")
            continue
        place = places[0]
        put = fault.put.replace("FAULT", f'loom_atomics::is_planted("{fault.name}")')
        path.write_text(text[: place.start()] + put.replace("FOUND", place[0]) + text[place.end() :])
    if problems:
        sys.exit("\n".join([*problems, "Each pattern in faults.toml must match once."]))


def build(root: Path, faults: list[Fault]) -> Path:
    """Returns the models' executable, built from a copy with the faults in it."""
    package = root / "loom-tests"
    shutil.copytree(HERE.parent / "src", root / "src")
    shutil.copytree(HERE, package, ignore=shutil.ignore_patterns("target"))
    plant(root, faults)
    with (package / "atomics/src/lib.rs").open("a") as atomics:
        atomics.write(SWITCH)
    # The copy shares the compiled dependencies. Another version keeps its own output apart.
    for manifest in package.glob("**/Cargo.toml"):
        manifest.write_text(manifest.read_text().replace('"0.0.0"', '"0.0.0-faults"'))
    command = ["cargo", "test", "--release", "--no-run", "--message-format=json-render-diagnostics"]
    environment = {"CARGO_TARGET_DIR": str(HERE / "target"), **os.environ}
    cargo = subprocess.run(command, cwd=package, env=environment, stdout=subprocess.PIPE, text=True)
    if cargo.returncode != 0:
        sys.exit("The source does not compile with the faults in it.")
    messages = map(json.loads, cargo.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def run(executable: Path, model: str, fault: str) -> str:
    return subprocess.run(
        [executable, "--exact", model, "--nocapture"],
        env={**os.environ, "PLANTED_FAULT": fault, "RUST_BACKTRACE": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SECONDS_PER_MODEL,
    ).stdout


def main() -> None:
    table = tomllib.loads((HERE / "faults.toml").read_text())
    faults = [Fault(name, **fields) for name, fields in table.items()]
    if unknown := set(sys.argv[1:]) - table.keys():
        sys.exit(f"faults.toml has no {', '.join(sorted(unknown))}")
    chosen = [fault for fault in faults if fault.name in (sys.argv[1:] or table)]
    with tempfile.TemporaryDirectory() as root:
        executable = build(Path(root), faults)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        models = {fault.model for fault in chosen}
        sound = {model: pool.submit(run, executable, model, "") for model in models}
        faulty = {fault: pool.submit(run, executable, fault.model, fault.name) for fault in chosen}
        caught = 0
        for fault in chosen:
            if "ok. 1 passed" not in sound[fault.model].result():
                print(f"BROKEN  {fault.name}: {fault.model} is missing, or fails without the fault")
            elif not VERDICT.search(output := faulty[fault].result()):
                print(f"MISSED  {fault.name} by {fault.model}:\n{output.strip()}")
            else:
                print(f"caught  {fault.name} by {fault.model}")
                caught += 1
    print(f"{caught} of {len(chosen)} faults caught")
    sys.exit(caught != len(chosen))


if __name__ == "__main__":
    main()
