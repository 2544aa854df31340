import subprocess
import sys
from pathlib import Path

import pytest

from ratecell import Limiter

START = """
import os, sys, threading, time
from ratecell import Limiter

limiter = Limiter("100/day", 100, saved_in=sys.argv[1])
"""


@pytest.fixture
def file(tmp_path: Path) -> Path:
    return tmp_path / "saved"


def start(file: Path) -> Limiter:
    return Limiter("100/day", 100, saved_in=file)


def run(program: str, file: Path) -> str:
    """Gives what the program wrote to standard error."""
    command = [sys.executable, "-W", "ignore", "-c", START + program, file]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stderr


def test_a_save_outlasts_a_process_that_ends_abruptly(file: Path) -> None:
    run("limiter.check('ann', 30); limiter.save(); limiter.check('ann', 5); os._exit(0)", file)
    assert start(file).peek("ann").remaining == 70


def test_dropping_the_last_handle_saves(file: Path) -> None:
    plan = start(file).plan("50/day")
    assert plan.check("ann", 30)
    del plan
    assert start(file).plan("50/day").peek("ann").remaining == 20


def test_an_exit_saves_a_limiter_that_is_never_dropped(file: Path) -> None:
    program = """
limiter.check("ann", 30)
threading.Thread(target=lambda kept: time.sleep(600), args=[limiter], daemon=True).start()
"""
    assert run(program, file) == ""
    assert start(file).peek("ann").remaining == 70


def test_a_save_that_fails_at_exit_is_reported(tmp_path: Path) -> None:
    (tmp_path / "gone").mkdir()
    program = "import shutil; shutil.rmtree(os.path.dirname(sys.argv[1]))"
    assert "gone" in run(program, tmp_path / "gone/saved")


def test_a_forked_childs_exit_adds_its_debts_and_loses_none_of_the_parents(file: Path) -> None:
    program = """
read, write = os.pipe()
if os.fork() == 0:
    limiter.check("bob", 10)
    os.read(read, 1)
    sys.exit()
limiter.check("ann", 30)
limiter.save()
os.write(write, b"!")
os._exit(os.wait()[1])
"""
    assert run(program, file) == ""
    assert [start(file).peek(key).remaining for key in ("ann", "bob")] == [70, 90]


def test_a_child_that_is_forked_during_a_save_can_exit(file: Path) -> None:
    program = """
import signal

def keep_saving():
    while True:
        large.save()
        time.sleep(0.02)

large = Limiter("100/day", 20_000, saved_in=sys.argv[1] + "-large")
large.admit_batch(range(20_000))
threading.Thread(target=keep_saving, daemon=True).start()
for _ in range(5):
    time.sleep(0.03)
    if os.fork() == 0:
        signal.alarm(40)
        sys.exit()
    assert os.wait()[1] == 0
"""
    assert run(program, file) == ""


def test_a_saved_file_fills_a_mapped_table_that_is_gone(file: Path, tmp_path: Path) -> None:
    table = tmp_path / "table"
    assert Limiter("100/day", 100, table, saved_in=file).check("ann", 30)
    table.unlink()
    assert Limiter("100/day", 100, table, saved_in=file).peek("ann").remaining == 70


def test_what_cannot_be_saved_is_refused(file: Path) -> None:
    with pytest.raises(ValueError, match="saved_in"):
        Limiter("1/s").save()
    with pytest.raises(OSError, match="saved"):
        start(file / "no such directory")
    with pytest.raises(ValueError, match="two files"):
        Limiter("1/s", 10, file, saved_in=file)
