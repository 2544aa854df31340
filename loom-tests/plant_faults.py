#!/usr/bin/env python3
"""Runs every model, and then each fault of faults.toml against the model that must catch it.

Arguments, if any, are the names of the only faults to try. Needs Python 3.11.
"""

import os
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from patching import Patch, plant
from switched import HERE, Models


@dataclass(frozen=True)
class Fault(Patch):
    model: str


def main() -> None:
    table = tomllib.loads((HERE / "faults.toml").read_text())
    faults = [Fault(name, **fields) for name, fields in table.items()]
    if unknown := set(sys.argv[1:]) - table.keys():
        sys.exit(f"faults.toml has no {', '.join(sorted(unknown))}")
    chosen = [fault for fault in faults if fault.name in (sys.argv[1:] or table)]
    models = Models(lambda root: plant(root, faults, 'loom_atomics::is_on("{}")'.format))
    names = {fault.model for fault in chosen}.union([] if sys.argv[1:] else models.names)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sound = {name: pool.submit(models.run, name) for name in sorted(names)}
        faulty = {fault: pool.submit(models.run, fault.model, fault.name) for fault in chosen}
        broken = [name for name, run in sound.items() if not run.result().has_passed]
        for name in broken:
            print(f"BROKEN  {name} is missing, or fails without a fault:\n{sound[name].result().output}")
        missed = [fault for fault in chosen if not faulty[fault].result().has_found_a_fault]
        for fault in missed:
            print(f"MISSED  {fault.name} by {fault.model}:\n{faulty[fault].result().output}")
    print(f"{len(names) - len(broken)} of {len(names)} models pass")
    print(f"{len(chosen) - len(missed)} of {len(chosen)} faults caught")
    sys.exit(bool(broken or missed))


if __name__ == "__main__":
    main()
