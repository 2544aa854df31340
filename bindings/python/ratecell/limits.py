"""The storage `ratecell://DIRECTORY` for `limits`, and so for Flask-Limiter and slowapi.

Importing this module registers it, and `async+ratecell://` too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import limits.aio.storage as aio
from limits.limits import GRANULARITIES
from limits.storage import MovingWindowSupport, SlidingWindowCounterSupport, Storage

from ._overflow import REFUSED, Overflow
from ._tables import MOST, Tables

__all__ = ["AsyncRatecellStorage", "RatecellStorage"]

if not hasattr(SlidingWindowCounterSupport, "clear_sliding_window"):
    raise ImportError("ratecell's storage needs limits 5.4 or later; run `pip install -U limits`")


def _terms_in(key: str) -> tuple[int, int] | None:
    """The limit and the expiry, which `RateLimitItem.key_for` puts at the end of a key."""
    try:
        _, limit, multiples, unit = key.rsplit("/", 3)
        return int(limit), int(multiples) * GRANULARITIES[unit].GRANULARITY.seconds
    except (KeyError, ValueError):
        return None


def _require_countable(limit: int, amount: int) -> None:
    if limit >= MOST:
        raise ValueError(f"the limit is {limit:,}; this storage needs it below {MOST:,}")
    if amount < 0:
        raise ValueError(f"the cost is {amount}; it must not be negative")


class RatecellStorage(Storage, MovingWindowSupport, SlidingWindowCounterSupport):
    """Counts in files that all processes of one machine share, without locks.

    The options `capacity`, `log_bytes` and `clock` are keywords, or the first two part of the URI.
    """

    STORAGE_SCHEME = ["ratecell"]  # noqa: RUF012

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: Any) -> None:
        self._again = partial(type(self), uri, wrap_exceptions, **options)
        self._tables = Tables.at(uri, options)
        # Flask-Limiter's `flask limiter config` prints this.
        self.storage = self._tables.directory
        super().__init__(uri, wrap_exceptions=wrap_exceptions)

    def __reduce__(self) -> tuple[Callable[[], RatecellStorage], tuple[()]]:
        return self._again, ()

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return OSError, ValueError

    def check(self) -> bool:
        return self._tables.directory.is_dir()

    def reset(self) -> None:
        self._tables.clear()

    def clear(self, key: str) -> None:
        for log in self._tables.existing_logs():
            log.reset(key)
        if window := self._open_window(key):
            expiry, mark, _ = window
            self._tables.marks[expiry].forget(key)
            self._tables.counts[expiry].forget((key, mark))
        if overflow := self._overflow_of(key, fades=False):
            overflow.forget(key)

    def _overflow_of(self, key: str, fades: bool) -> Overflow | None:
        terms = _terms_in(key)
        return terms and self._tables.overflows[terms[0], terms[1], fades]

    def _overflowed(self, key: str, fades: bool) -> tuple[int, float]:
        overflow = self._overflow_of(key, fades)
        return overflow.get(key) if overflow else (0, 0.0)

    # A fixed window starts at its first hit, which leaves a mark that lasts as long as the window.
    # Hits are counted under the key and that mark, so nobody has to set a count back to zero.

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        terms = _terms_in(key)
        limit = terms[0] if terms else MOST - 1
        _require_countable(limit, amount)
        tables = self._tables
        # A denied hit counts too, but one past the limit is as good as any more.
        amount = amount if amount <= limit else limit + 1
        counts, marks = tables.counts[expiry], tables.marks[expiry]
        overflow = tables.overflows[limit, expiry, False]
        # Nearly every hit ends here.
        count = None if overflow.table else counts.add_under(marks, key, amount, 2 * MOST)
        if count is not None and count != amount:
            return count

        def add(amount: int, _must_keep: bool) -> int | None:
            return counts.add_under(marks, key, amount, 2 * MOST)

        if count is not None:
            return overflow.catch_up(key, count, add)
        if terms and terms[1] == expiry:
            return overflow.count(key, amount, limit, add, lambda: self._tallied(key)[0] > 0)
        # Without its terms in the key, `get` could not find a count in the overflow.
        if (count := add(amount, False)) is None:
            tables.warn_full("fixed windows", "capacity")
        return REFUSED if count is None else count

    def get(self, key: str) -> int:
        return self._tallied(key)[0] or self._overflowed(key, fades=False)[0]

    def get_expiry(self, key: str) -> float:
        count, left = self._tallied(key)
        return self._tables.time() + (left if count else self._overflowed(key, False)[1] or left)

    def _tallied(self, key: str) -> tuple[int, float]:
        """The count and the seconds left."""
        if window := self._open_window(key):
            expiry, mark, left = window
            return self._tables.counts[expiry].get((key, mark))[0], left
        return 0, 0.0

    def _open_window(self, key: str) -> tuple[int, int, float] | None:
        """The expiry, the mark and the seconds left."""
        marks = self._tables.marks
        if not (marks or self._tables.has_marks()):
            return None
        terms = _terms_in(key)
        for expiry in [terms[1]] if terms else list(marks):
            mark, left = marks[expiry].get(key)
            if mark:
                return expiry, mark, left
        return None

    # A moving window is the engine's sliding window log.

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        if amount > limit or limit == 0:
            return amount == 0
        decision = self._tables.logs[limit, expiry].check(key, amount)
        if decision.began_in_debt or (not decision and decision.outcome == "table-full"):
            self._tables.warn_full(
                f"moving windows of {limit} in {expiry} s", "capacity and log_bytes"
            )
        return decision.allowed

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        now = self._tables.time()
        if limit > 0:
            budget = self._tables.logs[limit, expiry].peek(key, 0)
            if used := limit - budget.remaining:
                return now + budget.next_unit_after - expiry, used
        return now, 0

    # The engine's sliding window counter rounds the faded count up, and `limits` rounds it down.
    # So this keeps a count for each window, and weighs the two as `limits` does.

    def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        _require_countable(limit, amount)
        number, passed = divmod(self._tables.time(), expiry)
        counts = self._tables.counts[2 * expiry]
        previous, _ = counts.get((key, int(number) - 1))
        room = limit - math.floor(previous * (expiry - passed) / expiry)
        if amount > room:
            return False
        tally, overflow = (key, int(number)), self._tables.overflows[limit, expiry, True]
        count = None if overflow.table else counts.add(tally, amount, room)
        if count is not None and count != amount:
            return count <= room

        def add(amount: int, must_keep: bool) -> int | None:
            return counts.add(tally, amount, 2 * MOST if must_keep else room)

        if count is not None:
            return overflow.catch_up(key, count, add) <= room
        return overflow.count(key, amount, room, add, lambda: counts.get(tally)[0] > 0) <= room

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        number, passed = divmod(self._tables.time(), expiry)
        counts = self._tables.counts[2 * expiry]
        previous, current = (counts.get((key, int(number) - age))[0] for age in (1, 0))
        current = current or self._overflowed(key, fades=True)[0]
        return previous, expiry - passed if previous else 0.0, current, 2 * expiry - passed

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        number = int(self._tables.time() // expiry)
        for age in (1, 0):
            self._tables.counts[2 * expiry].forget((key, number - age))
        if overflow := self._overflow_of(key, fades=True):
            overflow.forget(key)


class AsyncRatecellStorage(aio.Storage, aio.MovingWindowSupport, aio.SlidingWindowCounterSupport):
    """The same for `limits.aio`. A hit never waits, so it runs on the event loop."""

    STORAGE_SCHEME = ["async+ratecell"]  # noqa: RUF012

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: Any) -> None:
        self._inner = RatecellStorage(uri, **options)
        super().__init__(uri, wrap_exceptions=wrap_exceptions)

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return self._inner.base_exceptions

    async def check(self) -> bool:
        return self._inner.check()

    async def reset(self) -> None:
        self._inner.reset()

    async def clear(self, key: str) -> None:
        self._inner.clear(key)

    async def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return self._inner.incr(key, expiry, amount)

    async def get(self, key: str) -> int:
        return self._inner.get(key)

    async def get_expiry(self, key: str) -> float:
        return self._inner.get_expiry(key)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._inner.acquire_entry(key, limit, expiry, amount)

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return self._inner.get_moving_window(key, limit, expiry)

    async def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        return self._inner.acquire_sliding_window_entry(key, limit, expiry, amount)

    async def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return self._inner.get_sliding_window(key, expiry)

    async def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._inner.clear_sliding_window(key, expiry)
