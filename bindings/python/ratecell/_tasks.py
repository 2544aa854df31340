"""Sleeping on a place in line as an asyncio task.

A late event loop finds several turns due at once, and whichever place is polled first serves them
all. If each task polled for itself, they would then resume out of order. So a loop polls all its
woken places in one callback, and resumes their tasks in the order in which they came.
"""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from contextlib import suppress
from weakref import WeakValueDictionary

from ._native import JointReceipt, Place, Receipt

_arrivals = itertools.count()
_woken_by_loop: WeakValueDictionary[asyncio.AbstractEventLoop, deque[Sleeper]]
_woken_by_loop = WeakValueDictionary()


class Sleeper:
    def __init__(self, place: Place) -> None:
        self._place, self._arrival = place, next(_arrivals)
        self._loop = asyncio.get_running_loop()
        self._is_alone = self._loop not in _woken_by_loop
        self._woken = _woken_by_loop.setdefault(self._loop, deque())
        self._timer: asyncio.TimerHandle | None = None
        self._receipt: Receipt | JointReceipt | None = None
        self._is_over = False
        self._resume = asyncio.Event()

    async def answer(self) -> Receipt | JointReceipt | None:
        """`None` if the place was given up because the loop was stopped."""
        try:
            if not self._poll():
                await self._resume.wait()
            elif not self._is_alone:
                # Tasks that came earlier may have been served just now.
                self._poll_all_woken()
                await asyncio.sleep(0)
            # The loop may refer to this sleeper for a while yet, which must not keep a permit.
            receipt, self._receipt = self._receipt, None
            return receipt
        finally:
            self._is_over = True
            if self._timer:
                self._timer.cancel()
            self._place.leave()
            if self._receipt:
                self._receipt.refund()

    def _wake(self) -> None:
        """Runs on whichever thread moves the line."""
        # A task that cannot run would keep its permit from everybody else.
        if self._loop.is_closed() or (self._place.takes_permits and not self._loop.is_running()):
            self._place.leave()
        self._woken.append(self)
        # A closed loop takes no calls.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._poll_all_woken)

    def _ring(self) -> None:
        self._woken.append(self)
        self._poll_all_woken()

    def _poll_all_woken(self) -> None:
        answered = []
        while self._woken:
            sleeper = self._woken.popleft()
            if not sleeper._is_over and sleeper._poll():
                answered.append(sleeper)
        for sleeper in sorted(answered, key=lambda sleeper: sleeper._arrival):
            sleeper._resume.set()

    def _poll(self) -> bool:
        """Returns whether the wait is over, and otherwise sets the timer."""
        if self._timer:
            self._timer.cancel()
        step = self._place.poll(self._wake)
        if isinstance(step, float):
            self._timer = self._loop.call_later(step, self._ring)
        else:
            self._receipt, self._is_over = step, True
        return self._is_over
