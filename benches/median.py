#!/usr/bin/env python3
"""Runs a benchmark five times, and prints its output with each figure's median in its place.

    benches/median.py cargo bench --features tokio --bench waiting

A figure in bold also gets its lowest and highest value. RUNS in the environment sets another count.
"""

import os
import re
import subprocess
import sys

FIGURE = re.compile(r"(\*\*\d+\.\d+\*\*|[+-]\d+\.\d+|\d[\d,]*\d(?:\.\d+)?|\d(?:\.\d+)?)")


def median_of(figures: tuple[str, ...]) -> str:
    ranked = sorted(figures, key=lambda figure: float(figure.strip("*").replace(",", "")))
    median = ranked[len(ranked) // 2]
    if median.startswith("**"):
        return f"{median} ({ranked[0].strip('*')} to {ranked[-1].strip('*')})"
    return median


def merged(lines: tuple[str, ...]) -> str:
    """Splitting leaves words at the even places, and figures at the odd."""
    runs = [FIGURE.split(line) for line in lines]
    if len({tuple(words.strip() for words in parts[::2]) for parts in runs}) > 1:
        return "\n".join(f"run {number}: {line}" for number, line in enumerate(lines, 1))
    places = enumerate(zip(*runs, strict=True))
    return "".join(median_of(parts) if place % 2 else parts[0] for place, parts in places)


def main() -> None:
    command, runs = sys.argv[1:], int(os.environ.get("RUNS", "5"))
    if not command:
        sys.exit(__doc__)
    outputs = [subprocess.check_output(command, text=True).splitlines() for _ in range(runs)]
    print(*map(merged, zip(*outputs, strict=True)), sep="\n")
    print(f"\nMedians of {runs} separate runs.")


if __name__ == "__main__":
    main()
