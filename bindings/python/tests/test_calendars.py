"""Calendars, billing days and plans. A ManualClock starts on 1 January 2026, UTC."""

import pickle
from pathlib import Path
from typing import Any

import pytest

from ratecell import Limiter, ManualClock

HOUR, DAY = 3600, 86_400


def test_a_month_comes_back_whole_on_the_first() -> None:
    clock = ManualClock()
    limiter = Limiter("100/month", clock=clock)
    assert limiter.algorithm == "fixed-window"
    assert limiter.check("ann", 100)
    clock.advance(30 * DAY)
    assert limiter.check("ann").retry_after == DAY
    clock.advance(DAY)
    assert limiter.check("ann", 100).reset_after == 28 * DAY


def test_a_day_ends_at_its_zones_midnight() -> None:
    limiter = Limiter("5/day in Asia/Tokyo", clock=ManualClock())
    assert limiter.check("ann").reset_after == 15 * HOUR


def test_a_file_with_a_calendar_is_opened(tmp_path: Path) -> None:
    made = Limiter("100/month in Europe/Berlin", 10, tmp_path / "table")
    assert made.check("ann", 40)
    opened = Limiter.open(tmp_path / "table")
    assert (opened.quota, opened.peek("ann").remaining) == (made.quota, 60)


def test_a_billing_day_is_another_view_of_the_same_budgets() -> None:
    limiter = Limiter("100/month", clock=ManualClock())
    assert limiter.billing_day(17).check("acme", 40).reset_after == 16 * DAY
    assert limiter.peek("acme").remaining == 60
    assert Limiter("1/month from day 3", clock=ManualClock()).check("ann").reset_after == 2 * DAY


def test_a_key_has_a_budget_in_each_plan() -> None:
    free = Limiter("1/day")
    paid = free.plan("5/day")
    assert free.check("ann")
    assert (paid.quota, paid.check("ann").remaining) == ("5/day", 4)
    assert free.plan("5/day").peek("ann").remaining == 4


def test_a_plan_and_a_billing_day_survive_pickling(tmp_path: Path) -> None:
    billed = Limiter("1/month", 10, tmp_path / "table").plan("50/month").billing_day(17)
    assert billed.check("ann", 20)
    copy = pickle.loads(pickle.dumps(billed))
    assert (copy.quota, copy.peek("ann").remaining) == (billed.quota, 30)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Limiter("1/month", algorithm="gcra"), "fixed-window"),
        (lambda: Limiter("1/day in Nowhere/Land"), "Nowhere/Land"),
        (lambda: Limiter("1/s").billing_day(1), "month"),
        (lambda: Limiter("1/month").billing_day(0), "31"),
        (lambda: Limiter("1/month").billing_day(257), "31"),
        (lambda: Limiter("1/s").plan("many"), "many"),
        (lambda: Limiter("1/s").plan("2 in flight"), "flight"),
    ],
)
def test_what_cannot_work_is_refused(call: Any, words: str) -> None:
    with pytest.raises(ValueError, match=words):
        call()
