import subprocess
import sys

import pytest

PROGRAM = """
import ipaddress, ratecell, threading, time

class SlowAddress(ipaddress.IPv4Address):
    packed = property(lambda self: pause(self))

def pause(_):
    inside.set()
    while True:
        time.sleep(0.001)

class Lingering:
    # Keeps the interpreter in its shutdown until the thread has woken into it.
    def __del__(self, sleep=time.sleep):
        sleep(0.05)

inside, limiter = threading.Event(), ratecell.Limiter("100/s", 10)
policy = ratecell.Policy.from_toml("capacity = 10\\ntiers.a.quota = '100/s'")
threading.Thread(target=lambda: {}, daemon=True).start()
inside.wait()
ratecell.lingering = Lingering()
"""


@pytest.mark.parametrize(
    "call",
    [
        "limiter.check(SlowAddress(1))",
        "limiter.check_batch(pause(key) for key in 'a')",
        "limiter.check_batch(['a'], (pause(cost) for cost in [1]))",
        "policy.charge('a', address=SlowAddress(1))",
        "ratecell.wsgi.RateLimitMiddleware(print, policy, key_by=pause)(dict(REQUEST_METHOD='GET'), 0)",
    ],
)
def test_the_interpreter_exits_cleanly_while_a_daemon_thread_is_called_back(call):
    program = [sys.executable, "-c", PROGRAM.format(call)]
    finished = subprocess.run(program, capture_output=True, text=True, timeout=60, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")
