import bisect
import itertools
import multiprocessing
import os
import random
import signal
import time
from functools import partial
from pathlib import Path

import pytest
from limits import parse
from storage_support import each_strategy, in_processes, limiter_in

from ratecell import ManualClock


@pytest.mark.parametrize("limit", ["21/second", "100/minute", "50/year", "1000000/day"])
def test_above_twenty_it_never_admits_too_much_and_denies_at_most_a_fifteenth_early(
    limit: str, tmp_path: Path
) -> None:
    clock, item, chance = ManualClock(), parse(limit), random.Random(limit)
    limiter, period = limiter_in(tmp_path, "moving-window", clock=clock), item.get_expiry()
    admitted: list[tuple[float, int]] = []
    denials = 0

    def used_within(span: float) -> int:
        return sum(cost for then, cost in admitted if clock.time() - then < span)

    for _ in range(600):
        clock.advance(period * chance.choice([0, 0.0013, 0.0071, 0.037]))
        cost = chance.randint(1, item.amount // 10)
        would_pass = limiter.test(item, cost=cost)
        assert limiter.hit(item, cost=cost) == would_pass
        if would_pass:
            admitted.append((clock.time(), cost))
            assert used_within(period) <= item.amount
        else:
            denials += 1
            assert used_within(period * 16 / 15) + cost > item.amount
    assert 100 < denials < 500


@pytest.mark.parametrize("limit", ["5/minute", "500/minute"])
def test_a_client_that_waits_for_the_reset_time_is_admitted_and_no_sooner(
    limit: str, tmp_path: Path
) -> None:
    clock, item = ManualClock(), parse(limit)
    limiter = limiter_in(tmp_path, "moving-window", clock=clock)
    clock.advance(41.25)
    assert limiter.hit(item)
    clock.advance(30)
    assert limiter.hit(item, cost=item.amount - 1)
    clock.advance(limiter.get_window_stats(item).reset_time - clock.time() - 0.001)
    assert not limiter.hit(item)
    clock.advance(0.002)
    assert [limiter.hit(item), limiter.hit(item)] == [True, False]


@pytest.mark.parametrize("limit", ["5000/day", "70000/day"])
def test_a_thousand_first_requests_all_pass(limit: str, tmp_path: Path) -> None:
    limiter, item = limiter_in(tmp_path, "moving-window", capacity=None), parse(limit)
    assert all(limiter.hit(item, str(client)) for client in range(1000))
    assert limiter.get_window_stats(item, "999").remaining == item.amount - 1


def test_an_address_that_walks_many_paths_does_not_shut_out_newcomers(tmp_path: Path) -> None:
    limiter, item = limiter_in(tmp_path, "moving-window", capacity=None), parse("1000/hour")
    assert all(limiter.hit(item, "203.0.113.7", f"/items/{path}") for path in range(5000))
    assert all(limiter.hit(item, f"10.0.0.{host}", "/items/1", cost=1000) for host in range(100))


@pytest.mark.parametrize("limit", [5, 50])
@pytest.mark.parametrize("capacity", [1, 1000])
def test_racing_processes_never_admit_too_much_while_time_runs(
    limit: int, capacity: int, tmp_path: Path
) -> None:
    """A period of 30 ms has hits race across many boundaries. The smaller pool keeps filling."""
    period = 0.03
    storage = limiter_in(tmp_path, "moving-window", capacity=capacity, clock=None).storage

    def hammer() -> list[tuple[float, float]]:
        spans, end = [], time.monotonic() + 0.4
        while (before := time.monotonic()) < end or len(spans) < limit // 5:
            if storage.acquire_entry("ann", limit, period, limit // 5):
                spans.append((before, time.monotonic()))
        return spans

    spans = sorted(span for spans in in_processes(*[hammer] * 4) for span in spans)
    assert len(spans) >= 4
    for first, (began, _) in enumerate(spans):
        # Each of these was surely admitted within one period of `began`.
        ends = sorted(ended for _, ended in spans[first:])
        assert bisect.bisect(ends, began + period * 0.999) <= 5


@each_strategy
@pytest.mark.parametrize("limit", [6, 24])
def test_racing_processes_never_admit_too_much_while_the_table_fills(
    strategy: str, limit: int, tmp_path: Path
) -> None:
    limiter, item = limiter_in(tmp_path, strategy, capacity=10), parse(f"{limit}/hour")

    def hammer() -> list[int]:
        hit = partial(limiter.hit, item, cost=limit // 6)
        return [hit(client) + hit(client) + hit(client) for client in map(str, range(600))]

    passed = [sum(each) for each in zip(*in_processes(*[hammer] * 4), strict=True)]
    assert passed[0] == max(passed) == 6
    assert min(passed) < 6, "the table did not fill"


def test_a_process_that_stalls_as_it_opens_a_fixed_window_opens_no_second(tmp_path: Path) -> None:
    """About half of the stalls reach into the next period."""
    period, context = 0.02, multiprocessing.get_context("fork")
    storage = limiter_in(tmp_path, "fixed-window", capacity=None, clock=None).storage
    # The latest keys' counts and times, in rings that take far longer than a period to fill.
    ring = 1 << 18
    counts, began = context.RawArray("q", ring), context.RawArray("d", ring)
    current = context.RawValue("q")

    def open_windows() -> None:
        for key in itertools.count(1):
            began[key % ring] = time.monotonic()
            current.value = key
            counts[key % ring] = storage.incr(str(key), period)

    def move_past(key: int) -> None:
        while current.value == key:
            assert opener.is_alive()
            time.sleep(0)

    opener = context.Process(target=open_windows)
    opener.start()
    assert opener.pid
    try:
        move_past(0)
        compared = 0
        for _ in range(100):
            os.kill(opener.pid, signal.SIGSTOP)
            os.waitpid(opener.pid, os.WUNTRACED)
            key = current.value
            since = began[key % ring]
            time.sleep(period / 2)
            count = storage.incr(str(key), period)
            os.kill(opener.pid, signal.SIGCONT)
            move_past(key)
            its_count = counts[key % ring]
            if time.monotonic() - since < period * 0.99:
                compared += 1
                assert (count, its_count) != (1, 1)
        assert compared > 0
    finally:
        opener.kill()
        opener.join()
