"""Real servers on loopback, with four workers each."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse, IncompleteRead
from ipaddress import ip_address
from pathlib import Path

import pytest
from limits.strategies import STRATEGIES

from ratecell import Policy

EXAMPLES = Path(__file__).parent.parent / "examples"
GUNICORN = "gunicorn --workers 4 --no-control-socket --bind 127.0.0.1:{}"
UVICORN = "uvicorn --workers 4 --log-level warning --host 127.0.0.1 --port {}"
SERVERS = {
    "gunicorn": GUNICORN + " with_flask:app",
    "gunicorn-preloaded": GUNICORN + " with_flask:app --preload",
    "uvicorn": UVICORN + " with_slowapi:app",
}


def get(port: int, path: str) -> tuple[int, str, str | None]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.getheader("Retry-After")


@contextmanager
def serving(command: str, directory: Path, stop: int = signal.SIGKILL) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-m", *command.format(port).split()],
        cwd=Path(__file__).parent / "apps",
        env={**os.environ, "STATE": str(directory)},
        start_new_session=True,
    )
    try:
        yield port
    finally:
        os.killpg(server.pid, stop)
        server.wait()


def four_workers(port: int, pool: ThreadPoolExecutor) -> set[int]:
    workers, deadline = set(), time.monotonic() + 90
    while len(workers) < 4:
        assert time.monotonic() < deadline, workers
        time.sleep(0.1)
        with suppress(ConnectionError):
            workers |= {int(body) for _, body, _ in pool.map(get, [port] * 8, ["/pid"] * 8)}
    return workers


@pytest.mark.parametrize("server", SERVERS)
def test_a_hundred_an_hour_admits_a_hundred(server: str, tmp_path: Path) -> None:
    statuses: dict[str, Counter[int]] = {strategy: Counter() for strategy in STRATEGIES}
    admitters: dict[str, set[str]] = {strategy: set() for strategy in STRATEGIES}
    hour = time.time() // 3600

    def send(port: int, count: int) -> None:
        for strategy in STRATEGIES:
            for status, body, wait in pool.map(get, [port] * count, [f"/{strategy}/"] * count):
                statuses[strategy][status] += 1
                if status == 200:
                    admitters[strategy].add(body)
                else:
                    # A moving window of 100 holds a hit for up to a fifteenth of its period more.
                    assert 0 <= int(wait) <= (3841 if strategy == "moving-window" else 3601)

    with ThreadPoolExecutor(8) as pool:
        with serving(SERVERS[server], tmp_path) as port:
            workers = four_workers(port, pool)
            send(port, 40)
            for worker in workers:
                os.kill(worker, signal.SIGKILL)
            assert not workers & four_workers(port, pool)
            send(port, 40)
        with serving(SERVERS[server], tmp_path) as port:
            four_workers(port, pool)
            send(port, 80)

    if time.time() // 3600 != hour:
        # The last hour's count fades, which rightly lets a few more pass.
        assert 100 <= statuses.pop("sliding-window-counter")[200] <= 105
    for strategy, counts in statuses.items():
        assert counts == {200: 100, 429: 60}, strategy
        assert len(admitters[strategy]) >= 3, strategy


@contextmanager
def opened(port: int, path: str, user: str = "") -> Iterator[HTTPResponse]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, headers={"Authorization": f"Bearer demo-{user}"})
        with connection.getresponse() as response:
            yield response


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_llm_api_settles_tokens_and_outlives_a_worker_killed_in_mid_stream(tmp_path: Path):
    assert len((EXAMPLES / "llm_api.py").read_text().splitlines()) < 60
    users, companies = (
        Policy.from_file(EXAMPLES / f"llm_{name}.toml", state=tmp_path / name)
        for name in ("users", "companies")
    )
    endless = "/chat?prompt=" + "a+" * 3_900

    def acme_has_used() -> int:
        return 1_000_000 - companies.peek("acme").decision.remaining

    def chat(user: str) -> tuple[int, bytes, str]:
        with opened(port, "/chat?prompt=one+two", user) as response:
            return response.status, response.read(), response.headers["x-pid"]

    with ThreadPoolExecutor(4) as pool, serving(UVICORN + " with_llm_api:app", tmp_path) as port:
        workers = four_workers(port, pool)
        assert {it[:2] for it in pool.map(chat, ["ann"] * 20)} == {(200, b"Echo: one two ")}
        assert chat("eve")[0] == 401
        eventually(lambda: acme_has_used() == 20 * 3)

        with opened(port, endless, "ann") as left_early:
            assert left_early.read(10) == b"Echo: a a "
            assert '"company";r=995940' in left_early.headers.get_all("ratelimit")[0]
        eventually(lambda: acme_has_used() < 4_000)
        used = acme_has_used()
        assert used >= 21 * 3

        with opened(port, endless, "bob") as stream:
            assert stream.read(6) == b"Echo: "
            refusers = set()
            while len(refusers) < 3:
                for status, body, worker in pool.map(chat, ["bob"] * 8):
                    assert (status, json.loads(body)["violated-policies"]) == (
                        429,
                        ["free.streams"],
                    )
                    refusers.add(worker)
            os.kill(victim := int(stream.headers["x-pid"]), signal.SIGKILL)
            with pytest.raises((IncompleteRead, ConnectionError)):
                stream.read()

        # Its permit lapses, and its estimate stands, since nobody knows what it had sent.
        eventually(lambda: users.peek("bob", tier="free").limits["free.streams"].allowed)
        assert chat("bob")[0] == 200
        eventually(lambda: acme_has_used() == used + 4_000 + 3)
        assert victim in workers - four_workers(port, pool)
        users.ban("ann", 600)
        assert {status for status, _, _ in pool.map(chat, ["ann"] * 8)} == {429}


@pytest.mark.parametrize("options", ["", " --preload --threads 2"])
def test_wsgi_workers_share_budgets_permits_and_reloads(options: str, tmp_path: Path) -> None:
    toml = """
        capacity = 100
        tiers.free.quota = '{}/month'
        rules = [{{ path = '/pid', exempt = true }}, {{ path = '/stream', quota = '1 in flight' }}]
    """
    (file := tmp_path / "policy.toml").write_text(toml.format(110))
    operator, client = Policy.from_file(file, state=tmp_path / "state"), ip_address("127.0.0.1")
    command = GUNICORN + " with_wsgi:app" + options
    with ThreadPoolExecutor(8) as pool, serving(command, tmp_path) as port:
        four_workers(port, pool)
        with opened(port, "/stream") as stream:
            assert stream.read(1) == b"."
            assert {reply[0] for reply in pool.map(get, [port] * 8, ["/stream"] * 8)} == {429}
            (tmp_path / "finish").touch()
            assert stream.read().endswith(b"done")
        assert get(port, "/stream")[:2] == (200, ".done")

        replies = list(pool.map(get, [port] * 150, ["/"] * 150))
        assert Counter(status for status, _, _ in replies) == {200: 100, 429: 50}
        assert len({body for status, body, _ in replies if status == 200}) >= 3
        assert all(int(wait) > 0 for status, _, wait in replies if status == 429)

        # No quota is shared here: each worker must find the new rule by itself.
        file.write_text("deny = ['127.0.0.1']" + toml.format(110))
        eventually(lambda: len(list(tmp_path.glob("reloaded-*"))) >= 4 + bool(options))
        assert {reply[0] for reply in pool.map(get, [port] * 16, ["/pid"] * 16)} == {403}
    assert operator.peek(client).outcome == "limited"


def test_policies_and_limiters_are_saved_when_uvicorn_is_stopped(tmp_path: Path) -> None:
    command = UVICORN.replace("4", "1") + " with_saving:app"
    for left in "2", "1":
        with serving(command, tmp_path, stop=signal.SIGTERM) as port:
            eventually(lambda: is_listening(port))
            assert get(port, "/")[1] == left
            assert get(port, "/limiter")[1] == left


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
