"""Counts that the first release (5e29820) stored.

That release wrote the files in `first-release/`, when this module was run with it as a script.
"""

import shutil
from pathlib import Path
from typing import Any

import pytest
from limits import parse
from storage_support import MIB, bytes_in, each_strategy, limiter_in, tmpfs

from ratecell import ManualClock

FILES = Path(__file__).parent / "first-release"
OLD_NAMES = {"marks", "counts", "log-5-3600", "log-30-3600"}
#: The seconds after the manual clock's start at which the old hits were made.
THEN = 600.25

each_limit = pytest.mark.parametrize("limit", [5, 30])


def write_with_the_first_release() -> None:
    clock = ManualClock()
    clock.advance(THEN)
    for strategy in "fixed-window", "moving-window", "sliding-window-counter":
        limiter = limiter_in(FILES, strategy, capacity=8, clock=clock)
        for item in parse("5/hour"), parse("30/hour"):
            assert limiter.hit(item, strategy, "ann", cost=item.amount - 2)
            assert limiter.hit(item, strategy, "bob", cost=item.amount)


def upgraded(directory: Path, strategy: str, **options: Any) -> tuple[Any, ManualClock]:
    """A minute after the old hits."""
    directory.mkdir(exist_ok=True)
    for name in OLD_NAMES:
        shutil.copyfile(FILES / name, directory / name)
        (directory / name).chmod(0o600)
    clock = ManualClock()
    clock.advance(THEN + 60)
    return limiter_in(directory, strategy, clock=clock, **options), clock


def old_files_in(directory: Path) -> set[str]:
    return OLD_NAMES & {file.name for file in directory.iterdir()}


@each_strategy
@each_limit
def test_counts_carry_over(strategy: str, limit: int, tmp_path: Path) -> None:
    (limiter, clock), item = upgraded(tmp_path, strategy), parse(f"{limit}/hour")
    workers = [limiter, limiter_in(tmp_path, strategy, clock=clock)]
    assert limiter.get_window_stats(item, strategy, "ann").remaining == 2
    assert not limiter.test(item, strategy, "bob")
    for client, left in ("ann", 2), ("bob", 0), ("cat", limit):
        assert sum(worker.hit(item, strategy, client) for worker in workers * limit) == left
    limiter.clear(item, strategy, "bob")
    assert sum(worker.hit(item, strategy, "bob") for worker in workers * limit) == limit
    assert limiter.storage.reset() >= 3
    assert limiter.hit(item, strategy, "ann", cost=limit)


@pytest.mark.parametrize("strategy", ["fixed-window", "moving-window"])
@each_limit
def test_an_old_window_ends_when_it_would_have(strategy: str, limit: int, tmp_path: Path) -> None:
    (limiter, clock), item = upgraded(tmp_path, strategy), parse(f"{limit}/hour")
    ends_at = limiter.get_window_stats(item, strategy, "bob").reset_time
    assert ends_at - clock.time() == pytest.approx(3540, abs=0.002)
    clock.advance(3539.99)
    assert not any(limiter.hit(item, strategy, "bob") for _ in range(limit))
    clock.advance(0.02)
    assert limiter.hit(item, strategy, "bob", cost=limit)


def test_an_old_count_fades_in_the_next_window(tmp_path: Path) -> None:
    limiter, clock = upgraded(tmp_path, "sliding-window-counter")
    clock.advance(5400 - THEN - 60)
    hits = (limiter.hit(parse("30/hour"), "sliding-window-counter", "bob") for _ in range(30))
    assert sum(hits) == 15


def test_old_files_are_removed_once_they_are_paid_off_and_nobody_has_them_open(
    tmp_path: Path,
) -> None:
    (first, clock), item = upgraded(tmp_path, "fixed-window"), parse("100/second")
    second = limiter_in(tmp_path, "fixed-window", clock=clock)
    clock.advance(3600)
    assert first.hit(item)
    assert old_files_in(tmp_path) == OLD_NAMES
    assert second.hit(item)
    # A sliding window's count lasts for two periods.
    assert old_files_in(tmp_path) == {"counts"}
    del first, second
    clock.advance(3600)
    limiter_in(tmp_path, "fixed-window", clock=clock)
    assert not old_files_in(tmp_path)


@pytest.mark.parametrize("old_size", [29 * MIB, 32 * MIB])
def test_an_upgrade_starts_in_64_mib_and_grows_when_the_old_files_have_gone(
    old_size: int, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    directory, item = tmp_path / "app", parse("5/day")
    with tmpfs(tmp_path, 64 * MIB):
        # With the default options, `marks` and `counts` took the first size, and a log the second.
        (tmp_path / "ballast").write_bytes(bytes(old_size))
        limiter, clock = upgraded(directory, "moving-window", capacity=None)
        assert "room for a capacity of only 33333" in caplog.text
        assert not limiter.hit(parse("5/hour"), "moving-window", "bob")
        assert limiter.hit(item, cost=4)

        clock.advance(7200)
        assert limiter.storage.check()
        assert not old_files_in(directory)
        # A worker that starts before the room is there must not fail.
        assert limiter_in(directory, "moving-window", capacity=None, clock=clock).test(item)
        (tmp_path / "ballast").unlink()
        later = limiter_in(directory, "moving-window", capacity=None, clock=clock)
        assert bytes_in(directory) > 47 * MIB
        assert [limiter.hit(item), later.hit(item)] == [True, False]


if __name__ == "__main__":
    write_with_the_first_release()
