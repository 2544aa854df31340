"""Where a limit's clients are counted when the tallies have no room for them.

All limits share the tallies, which know nothing of half a limit and so cannot bend. The first time
that they refuse one of a limit's clients, that limit gets a table of its own, which can.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from ._native import Decision, Limiter

#: What counting a hit gives if it is refused.
REFUSED = sys.maxsize

#: Adds to a key's tally and gives the sum, or None if there is no room for the tally. A sum above
#: the limit need not be kept, unless the second argument says that it must.
Add = Callable[[int, bool], int | None]


def _used(decision: Decision) -> int:
    return decision.limit - decision.remaining


class Overflow:
    def __init__(
        self, path: Path, make: Callable[[], Limiter], fades: bool, warn: Callable[[], None]
    ) -> None:
        self._path, self._make, self._fades, self._warn = str(path), make, fades, warn
        #: None until this process has made it or found it.
        self.table: Limiter | None = None

    def find(self) -> Limiter | None:
        """The table, if any process has made it."""
        if self.table is None and os.access(self._path, os.F_OK):
            self.table = self._make()
        return self.table

    def get(self, key: str) -> tuple[int, float]:
        """What the key is taken to have used, and the seconds until that is nothing."""
        if (table := self.find()) is None:
            return 0, 0.0
        budget = table.peek(key, 0)
        return _used(budget), budget.reset_after

    def forget(self, key: str) -> None:
        if table := self.find():
            table.reset(key)

    def count(
        self, key: str, amount: int, room: int, add: Add, has_tally: Callable[[], bool]
    ) -> int:
        """Counts a hit in the key's tally or here, and returns the key's count."""
        is_new = self.table is not None and not has_tally()
        owed = self.get(key)[0] if is_new else 0
        if owed and owed + amount > room:
            return REFUSED
        # A fading count stays here while it lasts. In a tally it would count again in each window.
        stays = owed > 0 and self._fades
        count = None if stays else self._add_to_tally(key, amount, owed, add)
        if count is None:
            count = self._add_here(key, amount, room)
            # Of this process and one that begins a tally just now, one sees the other's hit.
            if count is not None and count <= room and has_tally():
                count = max(count, add(amount, True) or REFUSED)
        if count is None and stays:
            count = self._add_to_tally(key, amount, owed, add)
        return REFUSED if count is None else count

    def _add_to_tally(self, key: str, amount: int, owed: int, add: Add) -> int | None:
        count = add(amount + owed, False)
        return self.catch_up(key, count, add, owed) if count == amount + owed else count

    def catch_up(self, key: str, count: int, add: Add, owed: int = 0) -> int:
        """For a tally that has just begun with `owed`. Adds what others have counted here since."""
        late = self.get(key)[0] - owed
        return (add(late, True) or REFUSED) if late > 0 else count

    def _add_here(self, key: str, amount: int, room: int) -> int | None:
        """None if there is no room here either."""
        self._warn()
        try:
            self.table = self.table or self._make()
        except (OSError, ValueError):
            # No space is left for the file, or the engine cannot count so much in that period.
            return None
        if self.get(key)[0] + amount > room:
            return REFUSED
        decision = self.table.check(key, amount)
        if decision.outcome == "table-full":
            return None
        return _used(decision) if decision else REFUSED
