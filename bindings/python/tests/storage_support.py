"""What the tests of the storage for `limits` share."""

import multiprocessing
import os
import subprocess
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from limits.storage import storage_from_string
from limits.strategies import STRATEGIES

import ratecell.limits  # noqa: F401
from ratecell import ManualClock

MIB = 1 << 20

each_strategy = pytest.mark.parametrize("strategy", sorted(STRATEGIES))
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def limiter_in(directory: Path, strategy: str, **options: Any) -> Any:
    """Small and on a manual clock, unless the options say otherwise. `None` asks for the default."""
    options = {"capacity": 100, "clock": ManualClock(), **options}
    options = {name: value for name, value in options.items() if value is not None}
    return STRATEGIES[strategy](storage_from_string(f"ratecell://{directory}", **options))


def bytes_in(directory: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in directory.iterdir())


def in_processes(*jobs: Callable[[], Any]) -> list[Any]:
    """Forks a process for each job, starts them together, and gives what each returned."""
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(len(jobs)), context.Queue()

    def run(number: int) -> None:
        start.wait()
        try:
            results.put((number, jobs[number](), None))
        except BaseException:  # noqa: BLE001 (the parent fails with it)
            results.put((number, None, traceback.format_exc()))

    workers = [context.Process(target=run, args=(number,)) for number in range(len(jobs))]
    for worker in workers:
        worker.start()
    found = sorted(results.get(timeout=120) for _ in workers)
    for worker in workers:
        worker.join()
    assert not any(error for *_, error in found), "".join(error or "" for *_, error in found)
    return [result for _, result, _ in found]


@contextmanager
def tmpfs(at: Path, size: int) -> Iterator[Path]:
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", at]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        pytest.skip("this process may not mount a tmpfs")
    try:
        yield at
    finally:
        subprocess.run(["umount", "--lazy", at], check=True)
