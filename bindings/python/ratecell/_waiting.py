"""The methods `wait` and `wait_async` of `Limiter` and `Limits`.

The line is the Rust crate's. Only the sleeping is done here, on Python's own timers, so that
signals and cancellation work as usual.
"""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Limiter, Limits


def wait(self: Limiter | Limits, key: Any, cost: Any = 1, timeout: float | None = None) -> Any:
    """Blocks until `cost` units are the caller's, while other threads run, and gives the receipt.

    It is false, and nothing is spent, if that takes over `timeout` seconds or can never happen.
    """
    # Imported late, so that a program that never waits does not load it.
    import queue

    # Unlike an Event, it is safe to ring from a garbage collection in the thread that sleeps on it.
    alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
    wake = partial(alarm.put, None)
    place = self._line_up(key, cost, timeout)
    try:
        while isinstance(step := place.poll(wake), float):
            with suppress(queue.Empty):
                alarm.get(timeout=step)
        return step
    finally:
        place.leave()


async def wait_async(
    self: Limiter | Limits, key: Any, cost: Any = 1, timeout: float | None = None
) -> Any:
    """As `wait`, for asyncio. A cancelled wait spends nothing."""
    # Imported late, since it loads asyncio.
    from ._tasks import Sleeper

    began, left = time.monotonic(), timeout
    while (receipt := await Sleeper(self._line_up(key, cost, left)).answer()) is None:
        left = timeout and max(timeout - (time.monotonic() - began), 0)
    return receipt
