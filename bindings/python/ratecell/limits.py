"""The storage `ratecell://DIRECTORY` for `limits`, and so for Flask-Limiter and slowapi.

Importing this module registers it, and `async+ratecell://` too.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import limits.aio.storage as aio
from limits.errors import ConfigurationError
from limits.storage import MovingWindowSupport, SlidingWindowCounterSupport, Storage

from ._native import Counts

__all__ = ["AsyncRatecellStorage", "RatecellStorage"]

if not hasattr(SlidingWindowCounterSupport, "clear_sliding_window"):
    raise ImportError("ratecell's storage needs limits 5.4 or later; run `pip install -U limits`")

_warn = logging.getLogger("ratecell").warning

_SIZES = "capacity", "log_bytes"
_MOST_CAPACITY = 200_000_000
#: What the files take for each unit of `capacity`.
_BYTES_FOR_A_UNIT = 490


def _directory_and_capacity(uri: str, options: dict[str, Any]) -> tuple[Path, int]:
    path, _, query = uri.partition("://")[2].partition("?")
    if not path:
        raise ConfigurationError(f"{uri} names no directory; try ratecell:///dev/shm/myapp")
    in_uri = dict(parse_qsl(query, keep_blank_values=True))
    if unknown := in_uri.keys() - _SIZES:
        raise ConfigurationError(f"{uri}: {min(unknown)} is neither capacity nor log_bytes")
    # Other keywords are ignored, as by the other storages: they may be left over from Redis.
    sizes = {name: size for name, size in {**in_uri, **options}.items() if name in _SIZES}
    for name, size in sizes.items():
        if not re.fullmatch("[1-9][0-9]{0,17}", str(size)):
            raise ConfigurationError(f"{name} is {size!r}; it must be a whole number from 1")
    for_logs = int(sizes.get("log_bytes", 0)) // _BYTES_FOR_A_UNIT
    if (capacity := max(int(sizes.get("capacity", 100_000)), for_logs)) > _MOST_CAPACITY:
        raise ConfigurationError(f"capacity is {capacity:,}; the most is {_MOST_CAPACITY:,}")
    return Path(unquote(path)).absolute(), capacity


class RatecellStorage(Storage, MovingWindowSupport, SlidingWindowCounterSupport):
    """Counts in files that all processes of one machine share, without locks.

    The option `capacity` is a keyword or part of the URI, and `clock` is a keyword for tests.
    """

    STORAGE_SCHEME = ["ratecell"]  # noqa: RUF012

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: Any) -> None:
        self._again = partial(type(self), uri, wrap_exceptions, **options)
        directory, capacity = _directory_and_capacity(uri, options)
        try:
            self._counts = Counts(directory, capacity, options.get("clock"), _warn)
        except OSError as error:
            raise ConfigurationError(f"cannot keep tables in {directory}: {error}") from None
        # Flask-Limiter's `flask limiter config` prints this.
        self.storage = directory
        super().__init__(uri, wrap_exceptions=wrap_exceptions)

    def __reduce__(self) -> tuple[Callable[[], RatecellStorage], tuple[()]]:
        return self._again, ()

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return (ValueError,)

    def check(self) -> bool:
        return self._counts.check()

    def reset(self) -> int:
        return self._counts.reset()

    def clear(self, key: str) -> None:
        self._counts.clear(key)

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return self._counts.incr(key, expiry, amount)

    def get(self, key: str) -> int:
        return self._counts.get_fixed_window(key)[0]

    def get_expiry(self, key: str) -> float:
        return self._counts.get_fixed_window(key)[1]

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._counts.acquire_entry(key, limit, expiry, amount)

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return self._counts.get_moving_window(key, limit, expiry)

    def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        return self._counts.acquire_sliding_window_entry(key, limit, expiry, amount)

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return self._counts.get_sliding_window(key, expiry)

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._counts.clear_sliding_window(key, expiry)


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

    async def reset(self) -> int:
        return self._inner.reset()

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
