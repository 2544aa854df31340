import asyncio
import itertools
import multiprocessing
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import limits.aio.strategies
import pytest
from limits import parse
from limits.errors import ConfigurationError, StorageError
from limits.storage import memory, storage_from_string
from limits.strategies import STRATEGIES
from storage_support import each_strategy, limiter_in

import ratecell.limits
from ratecell import ManualClock


@pytest.mark.parametrize(
    ("strategy", "limit"),
    [
        (strategy, limit)
        for strategy in sorted(STRATEGIES)
        for limit in ["1/second", "7/minute", "20 per 3 seconds", "20/year", "50/year", "0/day"]
        # Above 20, a moving window has the bounds that test_storage_moving_window.py tests.
        if strategy != "moving-window" or parse(limit).amount <= 20
    ],
)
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


def test_incr_gives_the_count_also_past_the_limit(tmp_path: Path) -> None:
    storage, key = limiter_in(tmp_path, "fixed-window").storage, parse("1/hour").key_for("ann")
    assert [storage.incr(key, 3600), storage.incr(key, 3600, 10), storage.get(key)] == [1, 11, 11]


@each_strategy
@pytest.mark.parametrize("limit", ["10/hour", "100/hour"])
def test_reset_gives_the_number_of_keys_cleared(strategy: str, limit: str, tmp_path: Path) -> None:
    clock, item = ManualClock(), parse(limit)
    limiter = limiter_in(tmp_path, strategy, clock=clock)
    assert limiter.hit(parse("1/second"), "gone by then")
    for _ in range(4):
        clock.advance(600)
        assert all(limiter.hit(item, str(client)) for client in range(7))
    assert [limiter.storage.reset(), limiter.storage.reset()] == [7, 0]


def test_windows_with_any_key(tmp_path: Path) -> None:
    storage, key = limiter_in(tmp_path, "moving-window").storage, "half a pair: \ud800"
    assert [storage.acquire_entry(key, 2, 60) for _ in range(3)] == [True, True, False]
    assert [storage.acquire_sliding_window_entry(key, 1, 60) for _ in range(2)] == [True, False]
    assert [storage.get_moving_window(key, 2, 60)[1], storage.get_sliding_window(key, 60)[2]] == [
        2,
        1,
    ]
    storage.clear(key)
    storage.clear_sliding_window(key, 60)
    assert [storage.get_moving_window(key, 2, 60)[1], storage.get_sliding_window(key, 60)[2]] == [
        0,
        0,
    ]


@each_strategy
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
    for client in range(6000):
        limiter.hit(short, str(client))
    assert sum(limiter.hit(item, "ann") for _ in range(6)) == 6
    clock.advance(60)
    assert sum(limiter.hit(item, "ann") for _ in range(10)) == 4
    clock.advance(4 * 3600)
    assert sum(limiter.hit(item, "ann") for _ in range(20)) == 10


@each_strategy
@pytest.mark.parametrize("flood", [0, 150, 1000])
def test_testing_first_and_hitting_afterwards_holds_the_limit_at_a_full_table(
    strategy: str, flood: int, tmp_path: Path
) -> None:
    """Flask-Limiter's `deduct_when` tests before a request, and hits after a failed login."""
    limiter, item = limiter_in(tmp_path, strategy, capacity=1), parse("5/hour")
    for client in range(flood):
        limiter.hit(item, str(client))
    for client in map("guesser {}".format, range(10)):
        passed = 0
        for _ in range(200):
            if limiter.test(item, client):
                assert limiter.hit(item, client)
                passed += 1
        assert passed <= 5 if flood else passed == 5
        assert not limiter.hit(item, client)


@pytest.mark.parametrize(
    "period",
    ["second", "10 seconds", "minute", "5 minutes", "hour", "2 hours", "day", "7 days", "month"],
)
def test_the_overflow_of_every_period_bends_to_half_of_each_limit(
    period: str, tmp_path: Path
) -> None:
    limiter = limiter_in(tmp_path, "sliding-window-counter", capacity=1)
    flood = (limiter.hit(parse(f"20 per {period}"), str(n), cost=10) for n in range(2000))
    # The pool and the overflow have 228 slots, so some of these displace others.
    assert len(list(islice(filter(None, flood), 240))) == 240
    for count in 7, 1000, 150_000, 5_000_000, 999_999_998:
        item = parse(f"{count} per {period}")
        lefts = {limiter.get_window_stats(item, str(n)).remaining for n in range(100)} - {0}
        assert 0.5 * count <= min(lefts) <= 0.6 * count


@each_strategy
@pytest.mark.parametrize("limit", [10, 100])
def test_a_flood_does_not_touch_a_client_that_has_its_count(
    strategy: str, limit: int, tmp_path: Path
) -> None:
    clock, item = ManualClock(), parse(f"{limit}/hour")
    limiter = limiter_in(tmp_path, strategy, capacity=1, clock=clock)
    assert limiter.hit(item, "regular", cost=3)
    assert sum(limiter.hit(item, str(client), cost=limit // 2) for client in range(600)) < 400
    clock.advance(1800)
    assert sum(limiter.hit(item, "regular") for _ in range(2 * limit)) == limit - 3
    clock.advance(1799)
    assert not limiter.hit(item, "regular")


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
def test_threads_admit_exactly(strategy: str, tmp_path: Path) -> None:
    limiter, item = limiter_in(tmp_path, strategy), parse("500/day")
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: limiter.hit(item), range(1000))) == 500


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
        assert await storage.reset() == 1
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
        ("{}?capacity=1000000000000", "the most is"),
        ("{}?log_bytes=1MB", "whole number"),
        (__file__, "cannot keep tables"),
    ],
)
def test_a_bad_uri_is_refused_at_set_up(rest: str, words: str, tmp_path: Path) -> None:
    with pytest.raises(ConfigurationError, match=words):
        storage_from_string("ratecell://" + rest.format(tmp_path))


@each_strategy
@pytest.mark.parametrize("period", ["second", "hour"])
def test_at_a_full_table_a_hit_passes_if_its_test_did(strategy, period, tmp_path, monkeypatch):
    clock, chance = ManualClock(), random.Random(1)
    monkeypatch.setattr(time, "time", clock.time)
    limiter = limiter_in(tmp_path, strategy, clock=clock)
    items = [parse(f"{count}/{period}") for count in (7, 300, 1000, 2500, 70_000)]
    for wave in range(4):
        for client in range(1500):
            item = chance.choice(items)
            limiter.hit(item, f"{wave} {client}", cost=item.amount // chance.randint(3, 7))
        for client, item in itertools.product("abcdefgh", items):
            for share in 3, 2, 1:
                cost = limiter.get_window_stats(item, client).remaining // share
                assert not (cost and limiter.test(item, client, cost=cost)) or limiter.hit(
                    item, client, cost=cost
                ), (wave, client, item)
        clock.advance(items[0].get_expiry() * 0.7)


@pytest.mark.parametrize("strategy", ["fixed-window", "moving-window"])
def test_at_a_full_table_a_client_passes_at_its_reset_time(strategy, tmp_path):
    clock, item = ManualClock(), parse("10/minute")
    limiter = limiter_in(tmp_path, strategy, clock=clock)
    clock.advance(20)
    for client in range(1500):
        limiter.hit(parse("5/day"), str(client))
    resets = []
    for client in map("new {}".format, range(60)):
        while limiter.hit(item, client):
            pass
        resets.append((limiter.get_window_stats(item, client).reset_time, client))
    for reset, client in sorted(resets):
        clock.advance(max(reset + 0.001 - clock.time(), 0))
        assert limiter.test(item, client), client


def test_a_fixed_window_of_seven_years_can_be_cleared(tmp_path):
    limiter, item = limiter_in(tmp_path, "fixed-window"), parse("1 per 7 years")
    assert limiter.hit(item)
    limiter.clear(item)
    assert limiter.hit(item)


def test_log_bytes_is_the_least_room(tmp_path: Path) -> None:
    def pool_bytes(options: str) -> int:
        storage = storage_from_string(f"ratecell://{tmp_path}/{len(options)}?{options}")
        assert storage.acquire_entry("ann", 100_000, 60)
        return (storage.storage / "pool").stat().st_size

    assert pool_bytes("capacity=100&log_bytes=1000") == pool_bytes("capacity=100")
    assert pool_bytes("capacity=100&log_bytes=4900000") == pool_bytes("capacity=10000")


@pytest.mark.parametrize("expiry", [0, -1, float("nan"), 8 * 365 * 86_400, 10**19, 10**30])
def test_a_period_that_cannot_be_kept_is_a_storage_error(expiry: int, tmp_path: Path) -> None:
    storage = limiter_in(tmp_path, "fixed-window", wrap_exceptions=True).storage
    for call in (
        lambda: storage.incr("ann", expiry),
        lambda: storage.acquire_entry("ann", 5, expiry),
        lambda: storage.get_moving_window("ann", 500, expiry),
        lambda: storage.acquire_sliding_window_entry("ann", 5, expiry),
    ):
        with pytest.raises(StorageError, match="7 years"):
            call()
