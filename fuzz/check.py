#!/usr/bin/env python3
"""Runs each fuzzer from its seeds twice: on sound code, and with its fault of faults.toml.

Arguments, if any, are the names of the only fuzzers to try. FUZZ_SEED picks other mutations than
those of CI. Needs Python 3.11 and cargo-fuzz.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "loom-tests"))

from patching import Patch, plant

# Apart from the output of `cargo fuzz run`, which must never be mistaken for a build with faults.
TARGET_DIR = HERE / "target/planted"
SECONDS_PER_INPUT = 300
SWITCH = """core::convert::identity({
    extern crate std;
    static IS_ON: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var("PLANTED").is_ok_and(|name| name == "%s"));
    *IS_ON
})"""


@dataclass(frozen=True)
class Fault(Patch):
    """It has the name of the fuzzer that must find it."""

    verdict: str
    runs: int


@dataclass(frozen=True)
class Run:
    has_passed: bool
    output: str

    @property
    def executions(self) -> int:
        return sum(map(int, re.findall(r"number_of_executed_units: (\d+)", self.output)))

    @property
    def has_passed_the_seeds(self) -> bool:
        return "\tINITED" in self.output

    @property
    def ending(self) -> str:
        return "\n".join(self.output.splitlines()[-40:])


class Fuzzers:
    """Compiled once, with their seeds, from a copy of the source that has every fault in it."""

    def __init__(self, scratch: Path, faults: list[Fault]) -> None:
        self.scratch, root = scratch, scratch / "source"
        output = shutil.ignore_patterns(".git", "target", "corpus", "artifacts", "coverage")
        shutil.copytree(HERE.parent, root, ignore=output)
        plant(root, faults, lambda name: SWITCH % name)
        # Optimising would take longer than these short runs do. A sanitizer would need nightly.
        build = "cargo fuzz build --dev --sanitizer=none --no-trace-compares"
        seeds = ["cargo", "run", "--quiet", "--locked", "--package=seeds"]
        env = {**os.environ, "CARGO_TARGET_DIR": str(TARGET_DIR), "CARGO_PROFILE_DEV_DEBUG": "false"}
        subprocess.run(build.split(), cwd=root, env=env, check=True)
        subprocess.run([*seeds, scratch / "seeds"], cwd=HERE, env=env, check=True)

    def run(self, fault: Fault, *, is_planted: bool) -> Run:
        [program] = TARGET_DIR.glob(f"*/debug/{fault.name}")
        # libFuzzer adds what it discovers to the first folder, so each run gets an empty one.
        discoveries = tempfile.mkdtemp(dir=self.scratch)
        findings = self.scratch if is_planted else HERE / "artifacts" / fault.name
        findings.mkdir(parents=True, exist_ok=True)
        options = {
            "runs": fault.runs,
            "seed": os.environ.get("FUZZ_SEED", "1"),
            "timeout": SECONDS_PER_INPUT,
            "artifact_prefix": f"{findings}/",
            "print_final_stats": 1,
            "print_funcs": 0,
            "reload": 0,
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        fuzzer = subprocess.run(
            [program, *flags, discoveries, self.scratch / "seeds" / fault.name],
            env={**os.environ, "PLANTED": fault.name if is_planted else "", "RUST_BACKTRACE": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
        return Run(fuzzer.returncode == 0, fuzzer.stdout)


def bites(fuzzers: Fuzzers, fault: Fault) -> bool:
    """Whether the fuzzer passes sound code and finds its fault. Prints the answer."""
    sound = fuzzers.run(fault, is_planted=False)
    if not sound.has_passed:
        print(f"BROKEN  {fault.name} fails without a fault:\n{sound.ending}")
        return False
    faulty = fuzzers.run(fault, is_planted=True)
    if not faulty.has_passed_the_seeds:
        print(f"SEEDED  {fault.name} meets its fault in a seed, with no search:\n{faulty.ending}")
        return False
    if faulty.has_passed or not re.search(fault.verdict, faulty.output):
        print(f"MISSED  {fault.name} does not end with `{fault.verdict}`:\n{faulty.ending}")
        return False
    print(f"{fault.name} passes {sound.executions} runs, and finds its fault in {faulty.executions}")
    return True


def main() -> None:
    table = tomllib.loads((HERE / "faults.toml").read_text())
    faults = [Fault(name, **fields) for name, fields in table.items()]
    names = subprocess.check_output(["cargo", "fuzz", "list"], cwd=HERE.parent, text=True).split()
    if lacking := {*names, *sys.argv[1:]} - table.keys():
        sys.exit(f"faults.toml has no {', '.join(sorted(lacking))}")
    chosen = [fault for fault in faults if fault.name in (sys.argv[1:] or table)]
    with tempfile.TemporaryDirectory() as scratch:
        fuzzers = Fuzzers(Path(scratch), faults)
        good = sum(bites(fuzzers, fault) for fault in chosen)
    print(f"{good} of {len(chosen)} fuzzers pass sound code and find their fault")
    sys.exit(good < len(chosen))


if __name__ == "__main__":
    main()
