import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pytest
from limits import parse, parse_many
from limits.errors import ConfigurationError
from limits.strategies import STRATEGIES
from storage_support import MIB, as_root, bytes_in, each_strategy, in_processes, limiter_in, tmpfs

from ratecell import ManualClock

NOBODY = 4711


@pytest.fixture
def open_to_all() -> Iterator[Path]:
    """Other users cannot reach `tmp_path`."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o1777)
        yield Path(directory)


def listing(directory: Path) -> dict[str, tuple[int, int]]:
    return {file.name: (file.stat().st_ino, file.stat().st_size) for file in directory.iterdir()}


def test_any_mix_of_limits_fits_in_the_48_mib_made_at_start_up(tmp_path: Path) -> None:
    storage = limiter_in(tmp_path, "fixed-window", capacity=None).storage
    at_start_up = listing(tmp_path)
    for strategy in STRATEGIES.values():
        for count in 1, 20, 21, 5000, 70_000, 1_000_000:
            for period in [*(f"{n} seconds" for n in range(1, 40)), "hour", "day", "month", "year"]:
                limiter, item = strategy(storage), parse(f"{count} per {period}")
                assert [limiter.hit(item, cost=count), limiter.hit(item)] == [True, False]
    assert listing(tmp_path) == at_start_up
    assert bytes_in(tmp_path) <= 48 * MIB


@each_strategy
def test_ten_thousand_clients_under_three_limits_are_all_counted(
    strategy: str, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    limiter = limiter_in(tmp_path, strategy, capacity=None)
    pairs = [
        (item, str(n)) for item in parse_many("200/day;50/hour;5/minute") for n in range(10_000)
    ]
    assert all(limiter.hit(item, client, cost=item.amount) for item, client in pairs)
    assert not any(limiter.hit(item, client) for item, client in pairs[::7])
    assert not caplog.messages


@each_strategy
@pytest.mark.parametrize("counts", [(18, 19, 20), (21, 22, 23)])
def test_clients_whose_hits_are_spread_over_the_period_are_all_counted(
    strategy: str, counts: tuple[int, ...], tmp_path: Path
) -> None:
    """These limits take the most entries. RATECELL_FULL_SIZE=1 runs it with the default capacity."""
    clients = 10_000 if os.environ.get("RATECELL_FULL_SIZE") else 100
    clock, items = ManualClock(), [parse(f"{count}/hour") for count in counts]
    limiter = limiter_in(tmp_path, strategy, capacity=10 * clients, clock=clock)
    # Half of the hits fall in each of two hours of the clock.
    clock.advance(1800)
    for turn in range(max(counts)):
        for item in (item for item in items if turn < item.amount):
            assert all(limiter.hit(item, str(client)) for client in range(clients))
        clock.advance(3590 / max(counts))
    # The sliding window counter has let half of the first hour's hits fade.
    most_left = 6 if strategy == "sliding-window-counter" else 0
    for item in items:
        stats = (limiter.get_window_stats(item, str(client)) for client in range(clients))
        left = {remaining for _, remaining in stats}
        assert len(left) == 1
        assert left.pop() <= most_left


@pytest.mark.parametrize("room", [MIB, 44 * MIB])
def test_no_room_is_an_error_at_start_up_that_leaves_nothing(room: int, tmp_path: Path) -> None:
    with tmpfs(tmp_path, room):
        with pytest.raises(ConfigurationError, match=r"No space left.*lower `capacity`"):
            limiter_in(tmp_path / "apps/mine", "fixed-window", capacity=None)
        assert not listing(tmp_path)


def test_no_room_to_grow_is_an_error_that_leaves_the_running_workers_alone(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    with tmpfs(tmp_path, 8 * MIB):
        running, item = limiter_in(tmp_path, "fixed-window"), parse("2/hour")
        assert running.hit(item)
        before = listing(tmp_path)
        with pytest.raises(ConfigurationError, match="No space left"):
            limiter_in(tmp_path, "fixed-window", capacity=None)
        assert [running.hit(item), running.hit(item)] == [True, False]
        assert (listing(tmp_path), caplog.messages) == (before, [])


def test_workers_that_start_together_in_a_container_share_one_set_of_files(tmp_path: Path) -> None:
    def work() -> int:
        limiter = limiter_in(tmp_path / "app", "moving-window", capacity=None)
        return sum(limiter.hit(parse("100/hour")) for _ in range(100))

    with tmpfs(tmp_path, 64 * MIB):
        assert sum(in_processes(*[work] * 4)) == 100


@pytest.mark.parametrize("name", ["pool", "notices", "roll", "overflow-60s", "marks", "log-5-60"])
def test_a_damaged_file_is_an_error_at_start_up_that_leaves_nothing(
    name: str, tmp_path: Path
) -> None:
    (tmp_path / name).write_text("not a table")
    with pytest.raises(ConfigurationError, match=f"{name} is not a ratecell file"):
        limiter_in(tmp_path, "fixed-window")
    assert list(listing(tmp_path)) == [name]


@as_root
def test_another_users_directory_is_refused(tmp_path: Path) -> None:
    os.chown(tmp_path, NOBODY, NOBODY)
    with pytest.raises(ConfigurationError, match=f"user {NOBODY}"):
        limiter_in(tmp_path, "fixed-window")
    assert not listing(tmp_path)


@as_root
@pytest.mark.parametrize(
    ("mode", "cause"), [(0o700, "belongs to user 0"), (0o755, "Permission denied")]
)
def test_files_that_root_made_first_are_an_error_at_start_up(
    mode: int, cause: str, open_to_all: Path
) -> None:
    directory = open_to_all / "app"
    limiter_in(directory, "fixed-window")
    directory.chmod(mode)

    def start() -> None:
        os.setuid(NOBODY)
        with pytest.raises(ConfigurationError, match=cause):
            limiter_in(directory, "fixed-window")

    in_processes(start)


@as_root
@each_strategy
def test_workers_count_together_after_dropping_the_rights_of_a_preloading_root(
    strategy: str, open_to_all: Path, caplog: pytest.LogCaptureFixture
) -> None:
    clock = ManualClock()
    limiter = limiter_in(open_to_all / "app", strategy, clock=clock)

    def work() -> int:
        os.setuid(NOBODY)
        clock.advance(100)
        assert limiter.storage.check()
        passed = sum(limiter.hit(parse("100/hour")) for _ in range(100))
        assert not caplog.messages
        return passed

    assert sum(in_processes(work, work)) == 100


@each_strategy
@pytest.mark.parametrize("first", ["old", "new"])
def test_a_removed_directory_is_made_again_and_workers_count_together(
    strategy: str, first: str, tmp_path: Path
) -> None:
    clock, item, directory = ManualClock(), parse("10/hour"), tmp_path / "app"
    start = partial(limiter_in, directory, strategy, clock=clock)
    workers = [start(), start()]
    shutil.rmtree(directory)
    assert workers[0].hit(item, "bob")
    clock.advance(1)
    if first == "old":
        assert workers[0].hit(item, "bob")
        assert directory.stat().st_mode & 0o777 == 0o700
    workers.append(start())
    assert sum(worker.hit(item, "ann") for worker in workers * 10) == 10


def test_a_removed_directory_is_made_again_beside_the_files_that_workers_still_hold(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    clock, item, directory = ManualClock(), parse("10/hour"), tmp_path / "app"
    start = partial(limiter_in, directory, "fixed-window", capacity=None, clock=clock)
    with tmpfs(tmp_path, 64 * MIB):
        workers, _idle = [start()], start()
        shutil.rmtree(directory)
        assert workers[0].storage.check()
        assert "room for a capacity of only" in caplog.text
        workers.append(start())
        assert sum(worker.hit(item) for worker in workers * 10) == 10


def test_running_workers_join_a_remade_directory_without_growing_it(tmp_path: Path) -> None:
    clock, item, directory = ManualClock(), parse("10/hour"), tmp_path / "app"
    large = limiter_in(directory, "fixed-window", capacity=1000, clock=clock)
    shutil.rmtree(directory)
    small = limiter_in(directory, "fixed-window", clock=clock)
    pool = (directory / "pool").stat().st_ino
    clock.advance(1)
    assert sum(worker.hit(item) for worker in [large, small] * 10) == 10
    assert (directory / "pool").stat().st_ino == pool


def test_a_worker_that_could_not_make_the_directory_joins_at_once_when_another_has(
    tmp_path: Path,
) -> None:
    clock, item, directory = ManualClock(), parse("10/hour"), tmp_path / "app"
    first = limiter_in(directory, "fixed-window", clock=clock)
    shutil.rmtree(directory)
    directory.touch()
    clock.advance(1)
    assert first.hit(item, "bob")
    directory.unlink()
    second = limiter_in(directory, "fixed-window", clock=clock)
    assert sum(worker.hit(item) for worker in [first, second] * 10) == 10


def test_a_directory_that_cannot_be_made_again_fails_the_check_and_no_request(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    clock, item, directory = ManualClock(), parse("2/hour"), tmp_path / "app"
    limiter = limiter_in(directory, "fixed-window", clock=clock)
    shutil.rmtree(directory)
    directory.touch()
    clock.advance(1)
    assert [limiter.hit(item) for _ in range(3)] == [True, True, False]
    assert not limiter.storage.check()
    assert ["cannot open the tables" in message for message in caplog.messages] == [True]
    directory.unlink()
    clock.advance(10)
    assert limiter.storage.check()


@each_strategy
def test_a_deploy_that_raises_the_capacity_admits_the_limit_in_all(
    strategy: str, tmp_path: Path
) -> None:
    clock, item = ManualClock(), parse("100/hour")
    start = partial(limiter_in, tmp_path, strategy, clock=clock)
    workers = [start(), start()]
    passed = sum(worker.hit(item) for worker in workers * 10)
    for capacity in 1000, 1000, 100, 1000, 2000, 100:
        workers.append(start(capacity=capacity))
        passed += sum(worker.hit(item) for worker in workers)
    assert passed + sum(worker.hit(item) for worker in workers * 100) == 100


@each_strategy
def test_a_full_table_grows_with_every_count(strategy: str, tmp_path: Path) -> None:
    clock, item = ManualClock(), parse("4/hour")
    old = limiter_in(tmp_path, strategy, capacity=1, clock=clock)
    admitted = [client for client in range(400) if old.hit(item, str(client), cost=4)]
    assert 100 < len(admitted) < 400
    new = limiter_in(tmp_path, strategy, capacity=1000, clock=clock)
    assert not any(worker.hit(item, str(client)) for client in admitted for worker in (old, new))
    assert [old.hit(item, "ann", cost=4), new.hit(item, "ann")] == [True, False]


@each_strategy
def test_no_hit_is_lost_while_other_processes_grow_the_table(strategy: str, tmp_path: Path) -> None:
    """On the real clock, whose time goes on while the table is copied."""
    start = partial(limiter_in, tmp_path / "app", strategy, clock=None)
    limiter, item, done = start(), parse("1000000/year"), tmp_path / "done"
    capacities = [200, 400, 800, 1600]

    def hammer() -> int:
        passed = 0
        while not done.exists():
            passed += sum(limiter.hit(item) for _ in range(20))
        return passed

    def grow() -> int:
        try:
            return sum(start(capacity=capacity).hit(item) for capacity in capacities)
        finally:
            done.touch()

    passed = sum(in_processes(hammer, hammer, grow))
    reset_time, remaining = start().get_window_stats(item)
    # A hit that races a copy can count twice.
    assert 0 <= item.amount - remaining - passed <= 2 * len(capacities)
    assert reset_time > time.time()
