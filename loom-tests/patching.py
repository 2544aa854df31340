"""Puts faults into a copy of the source, each behind a switch. The models and the fuzzers use it."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Patch:
    """`find` must occur once in `file`, and `put` takes its place.

    In `put`, FOUND is the text that was found, and FAULT is true while this fault is switched on.
    """

    name: str
    file: str
    find: str
    put: str


def plant(root: Path, patches: Iterable[Patch], switch: Callable[[str], str]) -> None:
    """`switch` gives, for a fault's name, the Rust expression that tells whether it is on."""
    problems = []
    for patch in patches:
        path = root / patch.file
        text = path.read_text()
        # Any white space matches, so that a pattern outlives reformatting.
        places = list(re.finditer(r"\s*".join(map(re.escape, patch.find.split())), text))
        if len(places) != 1:
            problems.append(f"{patch.name}: `{patch.find}` is in {patch.file} {len(places)} times")
            continue
        place = places[0]
        put = patch.put.replace("FAULT", switch(patch.name)).replace("FOUND", place[0])
        path.write_text(text[: place.start()] + put + text[place.end() :])
    if problems:
        sys.exit("\n".join([*problems, "Each pattern in faults.toml must match once."]))
