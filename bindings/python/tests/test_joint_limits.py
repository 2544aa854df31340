import asyncio
import pickle
from pathlib import Path
from typing import Any

import pytest

from ratecell import Limiter, Limits, ManualClock


def joined(*quotas: str, clock: ManualClock | None = None) -> Limits:
    clock = clock or ManualClock()
    return Limits([Limiter(quota, 10, clock=clock) for quota in quotas])


def left(limits: Limits, *keys: Any) -> list[int]:
    return [each.peek(key).remaining for each, key in zip(limits.limiters, keys, strict=True)]


@pytest.mark.parametrize("call", [Limits.check, Limits.charge, lambda *it: Limits.wait(*it, 0)])
def test_a_denial_charges_no_limit_and_names_one(call: Any) -> None:
    limits = joined("10/min", "100/min")
    assert call(limits, ["ann", "acme"], [1, 70]).refused_by is None
    denied = call(limits, ["bob", "acme"], [1, 60])
    assert (bool(denied), denied.refused_by, denied.retry_after) == (False, 1, 18)
    assert left(limits, "ann", "acme") == [9, 30]
    assert left(limits, "bob", "ann") == [10, 100]


@pytest.mark.parametrize("count", range(1, 9))
def test_one_key_and_cost_serve_all_of_up_to_eight_limits(count: int) -> None:
    limits = joined(*(f"{20 - index}/min" for index in range(count)))
    assert limits.check("ann")
    assert limits.wait("ann", 2)
    assert limits.charge("ann", 5).settle(3) == [-2] * count
    assert left(limits, *["ann"] * count) == [14 - index for index in range(count)]
    assert limits.peek("ann", 16 - count).refused_by == count - 1


def test_a_tuple_is_one_key_and_a_peek_spends_nothing() -> None:
    limits = joined("10/min", "100/min")
    assert limits.check(("acme", "ann"), (1, 2))
    assert limits.peek(("acme", "ann"))
    assert left(limits, ("acme", "ann"), ("acme", "ann")) == [9, 98]
    assert repr(limits) == "<Limits 10/min, 100/min>"


def test_a_receipt_settles_each_limit_once() -> None:
    limits = joined("10/min", "100/min")
    receipt = limits.charge("ann", [1, 70])
    with pytest.raises(ValueError, match="each of the 2"):
        receipt.settle([1])
    assert receipt.settle([2, 20]) == [1, -50]
    assert receipt.refund() == [0, 0]
    with pytest.raises(ValueError, match="closed"):
        receipt.settle(0)
    assert limits.charge("ann", [3, 4]).refund() == [3, 4]
    assert left(limits, "ann", "ann") == [8, 80]


def test_the_end_of_a_block_gives_back_the_permit_and_keeps_the_rates_charge() -> None:
    limits = joined("1 in flight", "100/min")
    with limits.charge("ann", [1, 30]) as receipt:
        assert receipt.renew()
        assert limits.charge("ann").refused_by == 0
    assert not receipt.renew()
    assert left(limits, "ann", "ann") == [1, 70]


def test_a_wait_ends_when_the_slowest_limit_lets_it() -> None:
    clock = ManualClock()
    limits = joined("1 in flight", "1/min", clock=clock)

    async def second_request() -> None:
        with limits.wait(["ann", "acme"]):
            task = asyncio.create_task(limits.wait_async(["ann", "acme"]))
            await asyncio.sleep(0)
        assert not (await asyncio.wait([task], timeout=0.01))[0]
        clock.advance(60)
        with await asyncio.wait_for(task, 30) as receipt:
            assert receipt
            assert left(limits, "ann", "acme") == [0, 0]

    asyncio.run(second_request())


def test_a_cancelled_wait_spends_in_no_limit() -> None:
    limits = joined("1/min", "100/min")

    async def give_up() -> None:
        task = asyncio.create_task(limits.wait_async("ann"))
        await asyncio.sleep(0)
        assert task.cancel()
        await asyncio.wait([task])

    assert limits.check("ann")
    asyncio.run(give_up())
    assert left(limits, "ann", "ann") == [0, 99]
    assert limits.peek("ann").retry_after == 60


def test_limits_in_files_can_be_pickled(tmp_path: Path) -> None:
    limits = Limits([Limiter("5/day", 10, tmp_path / name) for name in "ab"])
    assert pickle.loads(pickle.dumps(limits)).check("ann", [1, 2])
    assert left(limits, "ann", "ann") == [4, 3]


def log() -> Limiter:
    return Limiter("1/s", 10, algorithm="sliding-window-log")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: joined(), ValueError, "from 1 to 8"),
        (lambda: joined(*["1/s"] * 9), ValueError, "from 1 to 8"),
        (lambda: Limits(["1/s"]), TypeError, "Limiter"),
        (lambda: Limits([log(), log()]), ValueError, "two sliding-window-log"),
        (lambda: joined("1/s", "1/s").check(["a"]), ValueError, "one key for each"),
        (lambda: joined("1/s", "1/s").check("a", [1, 1, 1]), ValueError, "one cost for each"),
        (lambda: joined("1/s", "1/s").check(["a", None]), TypeError, "NoneType"),
        (lambda: joined("1/s").check("a", None), TypeError, "NoneType"),
        (lambda: joined("1/s").charge("a", [-1]), ValueError, "negative"),
        (lambda: joined("1/s").wait("a", timeout=-1), ValueError, "timeout"),
        (lambda: joined("1/s", "1 in flight").check("a"), ValueError, "charge"),
    ],
)
def test_mistakes_raise_ordinary_exceptions(call: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        call()
