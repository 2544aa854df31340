"""The files behind the storage for `limits`. Each is made when a limit first needs it."""

from __future__ import annotations

import logging
import math
import os
import re
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from limits.errors import ConfigurationError

from ._native import Limiter, ManualClock, Tally
from ._overflow import Overflow

#: Limits are below this. Counts stop at twice as much, which leaves most of a tally's eight billion
#: to the amounts of racing processes.
MOST = 1_000_000_000

_SIZES = {"capacity": 100_000, "log_bytes": 32 << 20}
_WARN_EVERY = 60

_Name = TypeVar("_Name")
_Table = TypeVar("_Table")


class _OnDemand(dict[_Name, _Table]):
    def __init__(self, make: Callable[[_Name], _Table]) -> None:
        self._make = make

    def __missing__(self, name: _Name) -> _Table:
        return self.setdefault(name, self._make(name))


def _make_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Whoever owns the directory can remove the tables, and so refill every budget.
    for status in directory.lstat(), directory.stat():
        if status.st_uid not in (os.geteuid(), 0):
            raise PermissionError(f"it belongs to user {status.st_uid}")


class Tables:
    def __init__(
        self, directory: Path, capacity: int, log_bytes: int, clock: ManualClock | None
    ) -> None:
        self.directory = directory
        self.time: Callable[[], float] = clock.time if clock else lambda: time.time()
        self._warned_at = -math.inf

        def make_log(terms: tuple[int, int]) -> Limiter:
            limit, expiry = terms
            # A key takes 2.25 slots, each with eight bytes for every unit of the limit, and the
            # smallest table is as large as 43 keys.
            keys = min(capacity, log_bytes // (18 * limit + 90) - 43)
            if keys < 1:
                raise ValueError(
                    f"a moving window of {limit:,} does not fit in log_bytes={log_bytes}; "
                    "raise that, or use the strategy sliding-window-counter"
                )
            path = directory / f"log-{limit}-{expiry}"
            return Limiter(
                f"{limit}/{expiry}s",
                keys,
                path,
                algorithm="sliding-window-log",
                inherit_from=path,
                clock=clock,
            )

        def make_overflow(terms: tuple[int, int, bool]) -> Overflow:
            limit, expiry, fades = terms
            path = directory / f"overflow-{limit}-{expiry}-{'sliding' if fades else 'fixed'}"
            # Its keys come on top of the tallies', and each takes up to 166 bytes.
            make = partial(Tally.overflow, path, capacity // 2 + 1, limit, expiry, fades, clock)
            table = "sliding window counters" if fades else "fixed windows"
            return Overflow(path, make, fades, partial(self.warn_full, table, "capacity"))

        marks = cache(lambda: Tally(directory / "marks", capacity, 1, clock))
        # A client can have a count for this window and one for the last.
        counts = cache(lambda: Tally(directory / "counts", 2 * capacity, 1000, clock))
        self._tallies = {"marks": marks, "counts": counts}
        #: By their life in seconds. A count outlives the mark that it is kept under.
        self.marks = _OnDemand[int, Tally](lambda life: marks().lasting(math.ceil(life * 1000)))
        self.counts = _OnDemand[int, Tally](lambda life: counts().lasting(math.ceil(life) + 1))
        #: By their limit and expiry.
        self.logs = _OnDemand(make_log)
        #: By those, and by whether the strategy is the sliding window counter.
        self.overflows = _OnDemand(make_overflow)

    @classmethod
    def at(cls, uri: str, options: dict[str, Any]) -> Tables:
        path, _, query = uri.partition("://")[2].partition("?")
        if not path:
            raise ConfigurationError(f"{uri} names no directory; try ratecell:///dev/shm/myapp")
        in_uri = dict(parse_qsl(query, keep_blank_values=True))
        if unknown := in_uri.keys() - _SIZES.keys():
            raise ConfigurationError(f"{uri}: {min(unknown)} is neither capacity nor log_bytes")
        # Other keywords are ignored, as by the other storages: they may be left over from Redis.
        sizes = {name: {**_SIZES, **in_uri, **options}[name] for name in _SIZES}
        for name, size in sizes.items():
            if not re.fullmatch("[1-9][0-9]{0,17}", str(size)):
                raise ConfigurationError(f"{name} is {size!r}; it must be a whole number from 1")
        directory = Path(unquote(path)).absolute()
        try:
            _make_directory(directory)
        except OSError as error:
            raise ConfigurationError(f"cannot keep tables in {directory}: {error}") from error
        return cls(directory, int(sizes["capacity"]), int(sizes["log_bytes"]), options.get("clock"))

    def has_marks(self) -> bool:
        return (self.directory / "marks").exists()

    def existing_logs(self) -> list[Limiter]:
        """Other processes' logs too."""
        found = (re.fullmatch(r"log-(\d+)-(\d+)", name) for name in os.listdir(self.directory))
        return [self.logs[int(terms[1]), int(terms[2])] for terms in found if terms]

    def clear(self) -> None:
        for log in self.existing_logs():
            log.clear()
        for name in os.listdir(self.directory):
            terms = re.fullmatch(r"overflow-(\d+)-(\d+)-(fixed|sliding)", name)
            overflow = terms and self.overflows[int(terms[1]), int(terms[2]), terms[3] == "sliding"]
            if overflow and (table := overflow.find()):
                table.clear()
        for name, tally in self._tallies.items():
            if (self.directory / name).exists():
                tally().clear()

    def warn_full(self, table: str, option: str) -> None:
        if time.monotonic() - self._warned_at > _WARN_EVERY:
            self._warned_at = time.monotonic()
            logging.getLogger("ratecell").warning(
                "the table of %s in %s is full, so new clients get less than their limit; raise %s",
                table,
                self.directory,
                option,
            )
