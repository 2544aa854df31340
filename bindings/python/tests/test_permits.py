import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from ratecell import Limiter, ManualClock


@pytest.fixture(params=["heap", "file"])
def path(request: pytest.FixtureRequest, tmp_path: Path) -> Path | None:
    return tmp_path / "table" if request.param == "file" else None


@pytest.mark.parametrize("algorithm", [None, "in-flight"])
def test_of_100_waits_that_are_kept_2_pass(algorithm: str | None, path: Path | None) -> None:
    limiter = Limiter("2 in flight", 10, path, algorithm=algorithm)
    kept = [limiter.wait("ann", timeout=0) for _ in range(100)]
    assert sum(map(bool, kept)) == 2
    del kept
    assert limiter.peek("ann").remaining == 2


@pytest.mark.parametrize(
    "end",
    [lambda it: it.__exit__(None, None, None), lambda it: it.refund(), lambda it: it.settle(9)],
)
def test_a_permit_goes_back_once_however_it_ends(end: Any, path: Path | None) -> None:
    limiter = Limiter("2 in flight", 10, path)
    with limiter.charge("ann"):
        with limiter.charge("ann") as permit:
            assert not limiter.charge("ann")
            end(permit)
            assert limiter.peek("ann").remaining == 1
        assert limiter.peek("ann").remaining == 1


def test_threads_and_tasks_take_turns_with_the_permits(path: Path | None) -> None:
    limiter, inside, seen = Limiter("2 in flight", 10, path), [], []

    def in_thread(_: int) -> None:
        with limiter.wait("ann", timeout=60) as permit:
            inside.append(permit)
            time.sleep(0.001)
            seen.append(len(inside) if permit else None)
            inside.remove(permit)

    async def in_task() -> None:
        with await limiter.wait_async("ann", timeout=60) as permit:
            inside.append(permit)
            await asyncio.sleep(0.001)
            seen.append(len(inside) if permit else None)
            inside.remove(permit)

    async def tasks() -> None:
        await asyncio.gather(*(in_task() for _ in range(100)))

    with ThreadPoolExecutor(8) as pool:
        in_threads = pool.map(in_thread, range(100))
        asyncio.run(tasks())
        list(in_threads)
    assert len(seen) == 200
    assert set(seen) <= {1, 2}
    assert limiter.peek("ann").remaining == 2


@pytest.mark.parametrize(
    ("call", "key"),
    [
        (Limiter.check, "ann"),
        (Limiter.check, 7),
        (Limiter.force, "ann"),
        (Limiter.check_batch, ["ann"]),
        (Limiter.admit_batch, ["ann"]),
    ],
)
def test_a_call_that_takes_no_permit_is_refused(call: Any, key: Any) -> None:
    with pytest.raises(ValueError, match="charge"):
        call(Limiter("2 in flight"), key)


def test_a_permit_that_a_task_waited_for_goes_back_when_it_is_dropped() -> None:
    limiter = Limiter("1 in flight")

    async def drop() -> None:
        asyncio.get_running_loop().call_soon(limiter.charge("ann").refund)
        assert await limiter.wait_async("ann", timeout=60)
        assert limiter.peek("ann")

    asyncio.run(drop())


def test_a_rates_algorithm_is_refused_and_makes_no_file(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="flight"):
        Limiter("4 in flight", path=tmp_path / "table", algorithm="gcra")
    assert not (tmp_path / "table").exists()


def test_a_lease_lapses_unless_it_is_renewed() -> None:
    clock = ManualClock()
    limiter = Limiter("1 in flight lease 30s", clock=clock)
    permit = limiter.charge("ann")
    for _ in range(5):
        clock.advance(25)
        assert permit.renew()
        assert not limiter.peek("ann")
    clock.advance(60)
    with limiter.charge("ann") as successor:
        assert successor
        assert not permit.renew()


def test_a_forked_child_cannot_give_back_its_parents_permit(tmp_path: Path) -> None:
    limiter = Limiter("1 in flight", 10, tmp_path / "table")
    with limiter.charge("ann") as permit:
        child = multiprocessing.get_context("fork").Process(target=permit.refund)
        child.start()
        child.join()
        assert child.exitcode == 0
        assert not limiter.peek("ann")
    assert limiter.peek("ann")
