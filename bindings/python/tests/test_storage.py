import asyncio
import multiprocessing
import os
import pickle
import random
import time
from pathlib import Path
from typing import Any

import limits.aio.strategies
import pytest
from limits import parse
from limits.errors import ConfigurationError, StorageError
from limits.storage import memory, storage_from_string
from limits.strategies import STRATEGIES

import ratecell.limits
from ratecell import ManualClock

each_strategy = pytest.mark.parametrize("strategy", sorted(STRATEGIES))


def limiter_in(directory: Path, strategy: str, **options: Any) -> Any:
    options = {"capacity": 100, "clock": ManualClock(), **options}
    return STRATEGIES[strategy](storage_from_string(f"ratecell://{directory}", **options))


@each_strategy
@pytest.mark.parametrize("limit", ["1/second", "7/minute", "20 per 3 seconds", "50/year", "0/day"])
def test_it_decides_as_the_memory_storage_does(
    strategy: str, limit: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    clock, item, chance = ManualClock(), parse(limit), random.Random(limit)
    clock.advance(0.000_3)
    monkeypatch.setattr(time, "time", clock.time)
    # Its timer only frees memory, and would race with this test.
    monkeypatch.setattr(memory.MemoryStorage, "_MemoryStorage__expire_events", lambda _: None)
    ours = limiter_in(tmp_path, strategy, clock=clock)
    theirs = STRATEGIES[strategy](memory.MemoryStorage())
    answers = set()
    for step in range(1500):
        if chance.random() < 0.1:
            # No sum of these ends within a millisecond of a window's end.
            share = chance.choice([1, 2, 5, 20]) / (1000 if "year" in limit else 31)
            clock.advance(round(share * item.get_expiry() / 0.007) * 0.007)
        key, cost = chance.choice(["a", "b/c"]), chance.choice([1, 1, 1, 2, 5, 60])
        action = chance.choices(["hit", "test", "clear"], [60, 20, 1])[0]
        extra = {} if action == "clear" else {"cost": cost}
        answer = getattr(theirs, action)(item, key, **extra)
        assert getattr(ours, action)(item, key, **extra) == answer, step
        answers.add(answer)
        found, wanted = ours.get_window_stats(item, key), theirs.get_window_stats(item, key)
        assert found.remaining == wanted.remaining, step
        # When nothing counts any more, its moving window gives a time that is past.
        if wanted.remaining < item.amount:
            assert found.reset_time == pytest.approx(wanted.reset_time, rel=0, abs=0.001), step
    assert answers == {None, False, item.amount > 0}


def test_a_fixed_window_starts_at_the_first_hit_and_never_ends_early(tmp_path: Path) -> None:
    clock, item = ManualClock(), parse("2/minute")
    limiter = limiter_in(tmp_path, "fixed-window", clock=clock)
    clock.advance(45.000_5)
    assert limiter.hit(item)
    clock.advance(30)
    assert limiter.hit(item)
    clock.advance(29.999_9)
    assert not limiter.hit(item)
    clock.advance(0.001_1)
    assert [limiter.hit(item) for _ in range(3)] == [True, True, False]


def test_counters_with_any_key(tmp_path: Path) -> None:
    clock = ManualClock()
    storage = limiter_in(tmp_path, "fixed-window", clock=clock).storage
    assert [storage.get("any"), storage.incr("any", 5), storage.incr("any", 5, 3)] == [0, 1, 4]
    assert storage.get("any") == 4
    storage.clear("any")
    assert storage.incr("any", 5) == 1
    clock.advance(6)
    assert storage.get("any") == 0
    assert storage.check()


@pytest.mark.parametrize("strategy", ["fixed-window", "sliding-window-counter"])
def test_large_numbers_are_exact_and_never_wrap(strategy: str, tmp_path: Path) -> None:
    clock, item = ManualClock(), parse("999999999/day")
    limiter = limiter_in(tmp_path, strategy, clock=clock)
    assert limiter.hit(item, cost=999_999_998)
    clock.advance(3600)
    assert limiter.hit(item)
    assert not any(limiter.hit(item, cost=cost) for cost in [10**30, 10**9, 1] * 20)
    with pytest.raises(ValueError, match="below 1,000,000,000"):
        limiter.hit(parse("1000000000/day"))
    with pytest.raises(ValueError, match="negative"):
        limiter.hit(item, cost=-1)


@each_strategy
def test_another_process_can_clear_and_reset(strategy: str, tmp_path: Path) -> None:
    limiter, item = limiter_in(tmp_path, strategy), parse("1/hour")
    assert limiter.hit(item, "ann")
    assert limiter.hit(item, "bob")
    limiter_in(tmp_path, strategy).clear(item, "ann")
    assert [limiter.hit(item, "ann"), limiter.hit(item, "bob")] == [True, False]
    limiter_in(tmp_path, strategy).storage.reset()
    assert [limiter.hit(item, "ann"), limiter.hit(item, "bob")] == [True, True]


@each_strategy
def test_a_new_capacity_keeps_the_counts(strategy: str, tmp_path: Path) -> None:
    item, clock = parse("3/hour"), ManualClock()
    assert limiter_in(tmp_path, strategy, clock=clock).hit(item, cost=2)
    clock.advance(10.5)
    larger = limiter_in(tmp_path, strategy, capacity=1000, clock=clock)
    assert [larger.hit(item), larger.hit(item)] == [True, False]


@each_strategy
def test_a_table_that_can_bend_no_further_denies_new_clients_and_says_so_once(
    strategy: str, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    limiter, item = limiter_in(tmp_path, strategy, capacity=1), parse("3/hour")
    answers = [limiter.hit(item, str(client), cost=2) for client in range(2000)]
    assert (answers[0], answers[-1], limiter.hit(item, "0")) == (True, False, True)
    assert ["is full" in message for message in caplog.messages] == [True]


@each_strategy
def test_after_a_flood_new_clients_get_half_their_limit_and_nobody_gets_more_than_all(
    strategy: str, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    clock, item = ManualClock(), parse("100/hour")
    workers = [limiter_in(tmp_path, strategy, capacity=1000, clock=clock) for _ in range(2)]

    def passes(client: str, tries: int) -> int:
        return sum(workers[turn % 2].hit(item, client) for turn in range(tries))

    assert passes("regular", 60) == 60
    assert all(workers[0].hit(item, str(client)) for client in range(25_000))
    assert passes("regular", 100) == 40
    for client in map("new {}".format, range(20)):
        left = workers[1].get_window_stats(item, client).remaining
        assert 50 <= passes(client, 120) <= left <= 100
        assert not workers[1].test(item, client)
    assert all(passes(str(client), 120) < 100 for client in range(0, 25_000, 1_000))
    assert "is full" in caplog.text

    workers[1].clear(item, "new 1")
    assert passes("new 1", 120) == 100
    limiter_in(tmp_path, strategy, capacity=1000, clock=clock).storage.reset()
    assert passes("new 2", 120) == 100


@each_strategy
def test_a_client_that_came_in_a_flood_keeps_its_count_when_there_is_room_again(
    strategy: str, tmp_path: Path
) -> None:
    clock, item, short = ManualClock(), parse("10/hour"), parse("10/second")
    limiter = limiter_in(tmp_path, strategy, clock=clock)
    for client in range(3000):
        limiter.hit(short, str(client))
    assert sum(limiter.hit(item, "ann") for _ in range(6)) == 6
    clock.advance(60)
    assert sum(limiter.hit(item, "ann") for _ in range(10)) == 4
    clock.advance(4 * 3600)
    assert sum(limiter.hit(item, "ann") for _ in range(20)) == 10


def test_a_moving_window_too_large_for_its_file_is_an_error(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="log_bytes"):
        limiter_in(tmp_path, "moving-window").hit(parse("100000/day"))


def race(directory: Path, strategy: str, start: Any, results: Any) -> None:
    limiter, item = limiter_in(directory, strategy, capacity=5000), parse("5/day")
    start.wait()
    results.put(sum(limiter.hit(item, str(number // 3)) for number in range(9000)))


@each_strategy
def test_processes_that_race_to_open_windows_admit_exactly(strategy: str, tmp_path: Path) -> None:
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(4), context.Queue()
    arguments = tmp_path, strategy, start, results
    workers = [context.Process(target=race, args=arguments) for _ in range(4)]
    for worker in workers:
        worker.start()
    assert sum(results.get(timeout=60) for _ in workers) == 5 * 3000
    for worker in workers:
        worker.join()


@each_strategy
def test_asyncio_shares_the_counts(strategy: str, tmp_path: Path) -> None:
    item = parse("2/hour")
    storage = storage_from_string(f"async+ratecell://{tmp_path}?capacity=100", clock=ManualClock())
    limiter = limits.aio.strategies.STRATEGIES[strategy](storage)

    async def use() -> None:
        assert limiter_in(tmp_path, strategy).hit(item)
        assert (await limiter.get_window_stats(item)).remaining == 1
        assert [await limiter.hit(item), await limiter.test(item)] == [True, False]
        await limiter.clear(item)
        assert await limiter.hit(item, cost=2)
        await storage.reset()
        assert [await limiter.hit(item), await storage.check()] == [True, True]

    asyncio.run(use())


def test_a_pickled_storage_shares_the_counts(tmp_path: Path) -> None:
    storage = ratecell.limits.RatecellStorage(f"ratecell://{tmp_path}/a%20b/c", capacity=10)
    assert [storage.incr("a", 60), pickle.loads(pickle.dumps(storage)).incr("a", 60)] == [1, 2]
    assert (tmp_path / "a b/c").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("", "names no directory"),
        ("{}?size=1", "neither"),
        ("{}?capacity=0", "whole number"),
        ("{}?log_bytes=1MB", "whole number"),
        (__file__, "cannot keep tables"),
    ],
)
def test_a_bad_uri_is_refused_at_set_up(rest: str, words: str, tmp_path: Path) -> None:
    with pytest.raises(ConfigurationError, match=words):
        storage_from_string("ratecell://" + rest.format(tmp_path))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory away")
def test_another_users_directory_is_refused(tmp_path: Path) -> None:
    os.chown(tmp_path, 4711, 4711)
    with pytest.raises(ConfigurationError, match="user 4711"):
        storage_from_string(f"ratecell://{tmp_path}")


def test_a_damaged_file_is_a_storage_error(tmp_path: Path) -> None:
    (tmp_path / "marks").write_text("not a table")
    with pytest.raises(StorageError):
        limiter_in(tmp_path, "fixed-window", wrap_exceptions=True).hit(parse("1/hour"))
