import math
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import pytest

from ratecell import Limiter, ManualClock

ALGORITHMS = [
    "gcra",
    "token-bucket",
    "leaky-bucket",
    "fixed-window",
    "sliding-window-counter",
    "sliding-window-log",
    "strict-window",
]


def test_a_decision_is_true_if_allowed_and_has_the_figures() -> None:
    clock = ManualClock()
    limiter = Limiter("3/min", clock=clock)
    first, second = limiter.check("ann", 2), limiter.check("ann", cost=2)
    assert first
    assert (first.allowed, first.outcome, first.limit, first.remaining) == (True, "allowed", 3, 1)
    assert (first.retry_after, first.next_unit_after, first.reset_after) == (None, 20, 40)
    assert not second
    assert repr(second) == "<Decision limited, 1 of 3 left, retry in 20.000 s>"
    clock.advance(20)
    assert limiter.check("ann", 2)


def test_a_decision_that_is_kept_never_changes() -> None:
    limiter, kept = Limiter("100/day"), []
    for _ in range(5):
        kept.append(limiter.check("ann"))
        assert limiter.check("ann")
        assert limiter.peek("bob")
    del limiter
    assert [decision.remaining for decision in kept] == [99, 97, 95, 93, 91]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_peek_reset_and_clear(algorithm: str) -> None:
    limiter = Limiter("2/min", 10, algorithm=algorithm, clock=ManualClock())
    assert (limiter.quota, limiter.algorithm, limiter.capacity) == ("2/min", algorithm, 10)
    assert limiter.peek("ann", 2).remaining == 2
    assert limiter.check("ann", 2)
    assert limiter.check("bob", 2)
    limiter.reset("ann")
    assert limiter.peek("ann")
    assert not limiter.peek("bob")
    limiter.clear()
    assert limiter.peek("bob")


def test_a_leaky_bucket_gives_a_delay() -> None:
    limiter = Limiter("2/min", algorithm="leaky-bucket", clock=ManualClock())
    assert [limiter.check("ann").delay for _ in range(2)] == [0, 30]


@pytest.mark.parametrize("cost", [4, 2**64, 10**40])
def test_a_cost_above_the_burst_never_fits(cost: int) -> None:
    decision = Limiter("3/min").check("ann", cost)
    assert (decision.outcome, decision.retry_after) == ("cost-too-large", None)


def test_a_full_table_bends_by_default() -> None:
    limiter = Limiter("100/day", 100)
    assert all(limiter.admit_batch(range(10_000)))
    first = limiter.check("ann")
    assert first.began_in_debt
    assert 49 <= first.remaining < 99
    assert 9_000 < limiter.began_in_debt < 10_000


@pytest.mark.parametrize(("when_full", "outcome"), [("deny", "table-full"), ("allow", "untracked")])
def test_a_full_table(when_full: Any, outcome: str) -> None:
    limiter = Limiter("1/h", 1, when_full=when_full)
    assert limiter.check_batch(range(1000))[-1].outcome == outcome


def test_equal_keys_are_one_and_all_others_differ() -> None:
    class Name(str):
        pass

    groups: list[list[Any]] = [
        ["é", "é".encode(), Name("é"), ("é",)],
        [1, True],
        [ip_address("192.0.2.1"), ip_address("::ffff:192.0.2.1")],
        [("a", 1), (b"a", 1)],
        *([key] for key in ["1", "", 0, -1, 2**64 - 1, 2**100, "192.0.2.1", "\ud800", "\ud801"]),
        *([key] for key in [("ab", "c"), ("a", "bc"), "abc"]),
    ]
    limiter = Limiter("1/h")
    for first, *others in groups:
        assert limiter.check(first), first
        assert not any(limiter.check_batch([first, *others])), first


def test_a_batch_is_decided_in_order_or_not_at_all() -> None:
    limiter = Limiter("2/h")
    with pytest.raises(TypeError):
        limiter.check_batch(["ann", None])
    with pytest.raises(ValueError, match="one cost for each"):
        limiter.check_batch(["ann"], [1, 1])
    with pytest.raises(TypeError, match="one key"):
        limiter.check_batch("ann")
    decisions = limiter.check_batch(iter(["ann", "bob", "ann"]), costs=[2, 1, 1])
    assert [bool(decision) for decision in decisions] == [True, True, False]
    assert limiter.admit_batch(["bob", "bob", 7], [1, 1, 3]) == [True, False, False]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Limiter("many"), ValueError, "many"),
        (lambda: Limiter(5), TypeError, "str"),
        (lambda: Limiter("1/s", 0), ValueError, "capacity"),
        (lambda: Limiter("1/s", -1), ValueError, "negative"),
        (lambda: Limiter("1/s", 10**30), ValueError, "capacity"),
        (lambda: Limiter("1/s", algorithm="guess"), ValueError, "not an algorithm"),
        (lambda: Limiter("1/s", when_full="guess"), ValueError, "spill"),
        (lambda: Limiter("1/s", path="/no/such/table"), FileNotFoundError, "/no/such"),
        (lambda: Limiter("1/s", path=__file__), OSError, "test_limiter"),
        (lambda: Limiter.open("/no/such/table"), OSError, "does not exist"),
        (lambda: Limiter("1/s").check(None), TypeError, "NoneType"),
        (lambda: Limiter("1/s").check(1.5), TypeError, "float"),
        (lambda: Limiter("1/s").check((("a",),)), TypeError, "flat tuple"),
        (lambda: Limiter("1/s").check(2**127), ValueError, "128"),
        (lambda: Limiter("1/s").check("a", -1), ValueError, "negative"),
        (lambda: Limiter("1/s").check("a", 1.5), TypeError, "float"),
        (lambda: Limiter("1/s").wait("a", timeout=-1), ValueError, "timeout"),
        (lambda: Limiter("1/s").wait("a", timeout=math.nan), ValueError, "timeout"),
        (lambda: Limiter("1/s").wait([]), TypeError, "list"),
        (lambda: ManualClock().advance(-1), ValueError, "seconds"),
        (lambda: pickle.dumps(Limiter("1/s")), TypeError, "path"),
    ],
)
def test_mistakes_raise_ordinary_exceptions(call: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        call()


def test_a_file_gets_another_capacity_only_on_request(tmp_path: Path) -> None:
    path = tmp_path / "table"
    assert Limiter("1/h", 10, path).check("ann")
    with pytest.raises(ValueError, match="inherit_from"):
        Limiter("1/h", 20, path)
    assert not Limiter("1/h", 20, path, inherit_from=path).check("ann")
    assert (Limiter.open(path).capacity, Limiter.open(str(path)).path) == (20, path)


def spend(limiter: Limiter) -> int:
    return sum(1 for number in range(2000) if limiter.check(number % 10))


def spend_into(limiter: Limiter, results: Any) -> None:
    results.put(spend(limiter))


def test_threads_share_a_budget() -> None:
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, [Limiter("300/day")] * 4)) == 3000


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_share_a_file(method: str, tmp_path: Path) -> None:
    limiter = Limiter("300/day", path=tmp_path / "table")
    context = multiprocessing.get_context(method)
    results = context.Queue()
    workers = [context.Process(target=spend_into, args=(limiter, results)) for _ in range(3)]
    for worker in workers:
        worker.start()
    assert spend(limiter) + sum(results.get(timeout=60) for _ in workers) == 3000
    for worker in workers:
        worker.join()


def test_a_fork_gets_a_copy_of_a_table_in_memory() -> None:
    limiter, context = Limiter("100/day"), multiprocessing.get_context("fork")
    assert limiter.check(0, 100)
    results = context.Queue()
    child = context.Process(target=spend_into, args=(limiter, results))
    child.start()
    assert results.get(timeout=60) == spend(limiter) == 900
    child.join()


def test_the_example_runs_without_loading_limits() -> None:
    example = Path(__file__).parent.parent / "examples/workers.py"
    assert subprocess.check_output([sys.executable, example], text=True).startswith("100 of 400")
    lean = "import sys, ratecell; assert not {'limits', 'asyncio'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", lean], check=True)
