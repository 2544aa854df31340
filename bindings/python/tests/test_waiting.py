import asyncio
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from ratecell import Decision, Limiter, ManualClock


def spent(quota: str, path: Path | None = None) -> Limiter:
    limiter = Limiter(quota, 10, path)
    assert limiter.check("ann", limiter.peek("ann").limit)
    return limiter


def until_a_turn_is_held(limiter: Limiter) -> None:
    """For a spent quota of one an hour."""
    deadline = time.monotonic() + 30
    while limiter.peek("ann").reset_after <= 3600:
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("algorithm", ["gcra", "leaky-bucket", "sliding-window-log"])
def test_waiters_never_run_early(algorithm: str) -> None:
    limiter, start = Limiter("1/20ms", algorithm=algorithm), time.monotonic()

    async def five() -> list[bool]:
        return await asyncio.gather(*(limiter.wait_async("ann") for _ in range(5)))

    with ThreadPoolExecutor(5) as pool:
        in_threads = pool.map(limiter.wait, ["ann"] * 5)
        assert all([*asyncio.run(five()), *in_threads])
    assert time.monotonic() - start >= 9 * 0.0199


@pytest.mark.parametrize("algorithm", ["fixed-window", "sliding-window-counter"])
def test_a_window_is_waited_for(algorithm: str) -> None:
    limiter = Limiter("1/20ms", algorithm=algorithm)
    assert all(limiter.wait("ann", timeout=30) for _ in range(3))


def test_a_hopeless_wait_is_refused_at_once() -> None:
    limiter = spent("1/h")
    assert limiter.wait("ann", timeout=3000).retry_after > 3000
    assert limiter.wait("ann", 2).outcome == "cost-too-large"
    assert not asyncio.run(limiter.wait_async("ann", timeout=0))
    assert limiter.wait("ann", 0)
    assert limiter.peek("ann").reset_after <= 3600


def test_other_threads_run_meanwhile_and_a_reset_ends_the_wait() -> None:
    limiter = spent("1/h")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(limiter.wait, "ann")
        until_a_turn_is_held(limiter)
        limiter.reset("ann")
        assert waiting.result(timeout=30)
    assert not limiter.check("ann")


def test_an_interrupt_ends_the_wait_and_spends_nothing() -> None:
    limiter = spent("1/h")

    def interrupt() -> None:
        until_a_turn_is_held(limiter)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        limiter.wait("ann")
    signal.signal(signal.SIGUSR1, previous)
    assert limiter.peek("ann").reset_after <= 3600


def test_those_who_give_up_cost_the_others_nothing() -> None:
    limiter = spent("1/h")

    async def give_up() -> None:
        tasks = [asyncio.create_task(limiter.wait_async("ann")) for _ in range(1000)]
        await asyncio.sleep(0)
        for task in tasks[:-1]:
            task.cancel()
        await asyncio.wait(tasks[:-1])
        assert limiter.peek("ann").reset_after <= 2 * 3600
        limiter.clear()
        assert await asyncio.wait_for(tasks[-1], 30)

    asyncio.run(give_up())


def test_the_first_to_come_is_served_first() -> None:
    clock, served = ManualClock(), []
    limiter = Limiter("500/s burst 20", clock=clock)
    assert limiter.check("ann", 20)

    async def take(name: int, cost: int) -> None:
        assert await limiter.wait_async("ann", cost)
        served.append(name)

    async def all_take() -> None:
        takers = asyncio.gather(*(take(*each) for each in enumerate([20, 1, 10, 1, 1])))
        for _ in range(70):
            await asyncio.sleep(0)
            clock.advance(0.001)
        await asyncio.wait_for(takers, 30)

    asyncio.run(all_take())
    assert served == [0, 1, 2, 3, 4]


def test_a_timeout_ends_a_wait_behind_a_longer_one() -> None:
    limiter = Limiter("10/h", algorithm="sliding-window-log")
    assert limiter.check("ann", 9)

    async def behind() -> None:
        first = asyncio.create_task(limiter.wait_async("ann", 10))
        second = asyncio.create_task(limiter.wait_async("ann", timeout=0.05))
        await asyncio.sleep(0)
        assert limiter.check("ann")
        assert not await second
        first.cancel()

    asyncio.run(behind())


def wait_in_child(limiter: Limiter) -> None:
    assert limiter.wait("bob", timeout=30)


def test_a_fork_leaves_the_parents_turn_alone(tmp_path: Path) -> None:
    limiter = spent("1/h", tmp_path / "table")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(limiter.wait, "ann")
        until_a_turn_is_held(limiter)
        child = multiprocessing.get_context("fork").Process(target=wait_in_child, args=(limiter,))
        child.start()
        child.join()
        held = limiter.peek("ann").reset_after
        limiter.reset("ann")
        assert waiting.result(timeout=30)
    assert child.exitcode == 0
    assert held > 3600


def test_a_forked_child_does_not_serve_its_parents_sleepers() -> None:
    limiter = spent("1/h")

    def in_child() -> None:
        limiter.reset("ann")
        assert limiter.wait("ann", timeout=0)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(limiter.wait, "ann")
        until_a_turn_is_held(limiter)
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        was_done = waiting.done()
        limiter.reset("ann")
        assert waiting.result(timeout=30)
    assert (child.exitcode, was_done) == (0, False)


def test_a_wait_gives_a_decision_that_can_be_refunded() -> None:
    limiter = Limiter("3/min", clock=ManualClock())
    receipt = limiter.wait("ann", 2)
    assert isinstance(receipt, Decision)
    assert (receipt.allowed, receipt.remaining, receipt.refund()) == (True, 1, 2)


async def lined_up(limiter: Limiter, key: Any = "ann", **options: Any) -> "asyncio.Task[Any]":
    task = asyncio.create_task(limiter.wait_async(key, **options))
    await asyncio.sleep(0)
    assert not task.done()
    return task


def test_a_reset_wakes_a_waiter_whose_key_is_equal_in_another_type() -> None:
    limiter = Limiter("1/h")

    async def reset_as_bytes() -> None:
        assert limiter.check("7")
        task = await lined_up(limiter, "7")
        limiter.reset(b"7")
        assert await asyncio.wait_for(task, 30)

    asyncio.run(reset_as_bytes())
    assert not limiter.check("7")


@pytest.mark.parametrize("algorithm", ["gcra", "fixed-window", "sliding-window-log"])
def test_a_manual_clock_serves_a_task_at_its_turn(algorithm: str) -> None:
    clock = ManualClock()
    limiter = Limiter("1/h", algorithm=algorithm, clock=clock)

    async def step() -> None:
        assert limiter.check("ann")
        task = await lined_up(limiter)
        clock.advance(3599)
        assert not (await asyncio.wait([task], timeout=0.01))[0]
        clock.advance(2)
        assert await asyncio.wait_for(task, 30)

    asyncio.run(step())


def test_a_manual_clock_serves_a_thread() -> None:
    clock = ManualClock()
    limiter = Limiter("1/h", clock=clock)
    assert limiter.check("ann")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(limiter.wait, "ann")
        until_a_turn_is_held(limiter)
        clock.advance(3600)
        assert waiting.result(timeout=30)


def test_tasks_whose_turns_come_together_resume_in_order() -> None:
    clock, served = ManualClock(), []
    limiter = Limiter("10/min", clock=clock)

    async def take(name: int) -> None:
        assert await limiter.wait_async("ann")
        served.append(name)

    async def all_take() -> None:
        tasks = [asyncio.create_task(take(name)) for name in range(8)]
        await asyncio.sleep(0)
        tasks += [asyncio.create_task(take(name)) for name in (8, 9)]
        clock.advance(60)
        await asyncio.gather(*tasks)

    assert limiter.check("ann", 10)
    asyncio.run(all_take())
    assert served == list(range(10))


def test_a_timeout_is_on_the_manual_clock() -> None:
    clock = ManualClock()
    limiter = Limiter("1 in flight", clock=clock)

    async def time_out() -> None:
        with limiter.charge("ann"):
            task = await lined_up(limiter, timeout=3600)
            clock.advance(3601)
            assert (await asyncio.wait_for(task, 30)).outcome == "limited"

    asyncio.run(time_out())


@pytest.mark.parametrize("is_polled", [False, True])
def test_a_task_that_is_cancelled_after_its_turn_came_spends_nothing(is_polled: bool) -> None:
    limiter = spent("1/h")

    async def too_late() -> None:
        task = await lined_up(limiter)
        limiter.reset("ann")
        if is_polled:
            await asyncio.sleep(0)
        assert task.cancel()
        await asyncio.wait([task])

    asyncio.run(too_late())
    assert limiter.check("ann")


def test_a_stopped_loop_holds_up_no_thread_behind_it() -> None:
    clock, loop = ManualClock(), asyncio.new_event_loop()
    limiter = Limiter("1/h", clock=clock)
    assert limiter.check("ann")
    task = loop.run_until_complete(lined_up(limiter))
    clock.advance(7200)
    assert limiter.wait("ann", timeout=0)
    assert loop.run_until_complete(asyncio.wait_for(task, 30))
    loop.close()


def test_a_stopped_loop_is_handed_no_permit_until_it_runs_again() -> None:
    limiter, loop = Limiter("1 in flight"), asyncio.new_event_loop()
    with limiter.charge("ann"):
        tasks = [loop.run_until_complete(lined_up(limiter, timeout=600)) for _ in range(2)]
    with limiter.wait("ann", timeout=0) as permit:
        assert permit

    async def in_turn() -> None:
        for task in asyncio.as_completed(tasks, timeout=30):
            with await task as permit:
                assert permit

    loop.run_until_complete(in_turn())
    loop.close()


@pytest.mark.parametrize("quota", ["1/h", "1 in flight"])
def test_a_long_line_of_a_closed_loop_holds_up_nobody(quota: str) -> None:
    limiter, loop = Limiter(quota), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    receipt = limiter.charge("ann")
    tasks = [loop.create_task(limiter.wait_async("ann")) for _ in range(3000)]
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()
    assert receipt.refund() == 1
    assert limiter.wait("ann", timeout=0)
    assert not any(task.done() for task in tasks)


@pytest.mark.parametrize("how", ["exception", "collection"])
def test_a_permit_that_the_interpreter_drops_wakes_the_line(how: str) -> None:
    limiter = Limiter("1 in flight")

    async def drop() -> None:
        held: list[Any] = [limiter.charge("ann")]
        task = await lined_up(limiter)
        if how == "exception":
            with pytest.raises(ZeroDivisionError):
                print(held.pop(), 1 / 0)
        else:
            held.append(held)
            del held
            gc.collect()
        assert await asyncio.wait_for(task, 30)

    asyncio.run(drop())


def test_an_interrupt_during_a_wake_up_loses_neither() -> None:
    limiter, loop = spent("1/h"), asyncio.new_event_loop()
    task = loop.run_until_complete(lined_up(limiter))

    def interrupted() -> bool:
        del loop.is_closed
        raise KeyboardInterrupt

    loop.is_closed = interrupted
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        limiter.reset("ann")
        time.sleep(0)
    signal.signal(signal.SIGINT, previous)
    assert loop.run_until_complete(asyncio.wait_for(task, 30))
    loop.close()


def test_the_interpreter_exits_cleanly_while_daemon_threads_wait(tmp_path: Path) -> None:
    program = """
import asyncio, sys, threading, time
from ratecell import Limiter

rate, permits = Limiter("2000/s burst 1"), Limiter("1 in flight", 10, sys.argv[1])

def work(limiter):
    while True:
        with limiter.wait("ann"):
            time.sleep(0)

held = permits.charge("bob")
threading.Thread(target=asyncio.run, args=[permits.wait_async("bob")], daemon=True).start()
for limiter in [rate, permits] * 3:
    threading.Thread(target=work, args=[limiter], daemon=True).start()
time.sleep(0.1)
"""
    command = [sys.executable, "-c", program, os.fspath(tmp_path / "table")]
    finished = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert (finished.returncode, finished.stderr) == (0, b"")


def test_the_interpreter_exits_cleanly_while_a_daemon_thread_wakes_a_task() -> None:
    program = """
import asyncio, json, threading, time
from ratecell import Limiter

limiter, loop, is_waking = Limiter("1/h"), asyncio.new_event_loop(), threading.Event()
limiter.check("ann")
task = loop.create_task(limiter.wait_async("ann"))
loop.run_until_complete(asyncio.sleep(0))

def never_returns():
    is_waking.set()
    while True:
        time.sleep(0.001)

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

loop.is_closed, json.dropped_during_the_exit = never_returns, SlowToGo()
threading.Thread(target=limiter.reset, args=["ann"], daemon=True).start()
is_waking.wait()
"""
    command = [sys.executable, "-c", program]
    finished = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert (finished.returncode, finished.stderr) == (0, b"")
