"""The thread that reloads a policy. It is Python's, so that it can log, and follow a `fork`."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import Self

_logger = logging.getLogger("ratecell")
_SHORTEST_INTERVAL = 0.01

_running: set[Watcher] = set()


class Watcher:
    """Reloads a policy whenever its file changes, also in the children of a `fork`."""

    def __init__(
        self,
        has_reloaded: Callable[[], bool],
        path: Path,
        interval: float,
        report: Callable[[Exception | None], object] | None,
    ) -> None:
        if not _SHORTEST_INTERVAL <= interval <= threading.TIMEOUT_MAX:
            raise ValueError(f"the interval is {interval}; it must be seconds from 0.01")
        if not (report is None or callable(report)):
            raise TypeError("report must be a function")
        self._has_reloaded, self._path, self._interval = has_reloaded, path, interval
        self._report = report or self._log
        self._start()
        _running.add(self)

    def _start(self) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ratecell-watch", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopped.wait(self._interval):
            error = None
            try:
                if not self._has_reloaded():
                    continue
            except (OSError, ValueError, MemoryError) as cause:
                error = cause
            try:
                self._report(error)
            except Exception:
                _logger.exception("the report on a change of %s failed", self._path)

    def _log(self, error: Exception | None) -> None:
        if error:
            _logger.error("the old policy stays in force: %s", error)
        else:
            _logger.info("reloaded the policy from %s", self._path)

    def stop(self) -> None:
        """Ends the watching. No reload comes after this has returned."""
        _running.discard(self)
        self._stopped.set()
        # A report may stop its own watcher.
        if self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _watch_in_child() -> None:
    for watcher in _running:
        watcher._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_in_child)
