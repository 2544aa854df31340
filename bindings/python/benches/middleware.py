"""Times `Policy.charge`, and what each middleware adds to a request, beside slowapi's.

Requests come from 1,000 addresses in rotation, with the eight headers of a browser, and are all
allowed. The application is called directly, so the times include no server. Needs slowapi and Flask.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import slowapi
import slowapi.middleware
from flask import Flask
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from werkzeug.test import create_environ

import ratecell
from ratecell.asgi import App, Message

CLIENTS = [f"10.0.{number // 256}.{number % 256}" for number in range(1000)]
ROUNDS = 9
# Each round has a new limiter, and serves every client once before the clock starts.
PASSES = 10
QUOTA = "1000/hour"
ONE_LIMIT = f"tiers.pro.quota = '{QUOTA}'"
TOKENS = """
tiers.pro.limits = { minute.quota = "1000000/min", month.quota = "1000000/month" }
rules = [{ methods = ["POST"], path = "/chat", quota = "1000/hour" }]
"""
PERMITS = f"{ONE_LIMIT}\ntiers.pro.limits.streams.quota = '4 in flight'"
HEADERS = {
    "host": "api.example",
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "accept-language": "en-US,en;q=0.5",
    "accept-encoding": "gzip, deflate, br, zstd",
    "referer": "https://api.example/",
    "cookie": "session=0123456789abcdef0123456789abcdef",
    "connection": "keep-alive",
}

#: Serves every client once, and counts those allowed.
Pass = Callable[[], int]


def charges(toml: str, state: str | None) -> Pass:
    policy = ratecell.Policy.from_toml(toml, state=state)

    def run() -> int:
        allowed = 0
        for client in CLIENTS:
            if policy.charge(client):
                allowed += 1
        return allowed

    return run


def settled_charges(toml: str, state: str) -> Pass:
    policy = ratecell.Policy.from_toml(toml, state=state)

    def run() -> int:
        allowed = 0
        for client in CLIENTS:
            with policy.charge(client, tier="pro", method="POST", path="/chat", cost=40) as verdict:
                if verdict:
                    verdict.settle(12)
                    allowed += 1
        return allowed

    return run


def starlette_app() -> Starlette:
    async def page(request: Request) -> PlainTextResponse:
        return PlainTextResponse("ok")

    return Starlette(routes=[Route("/", page)])


def behind_slowapi(middleware: Any) -> Starlette:
    app = starlette_app()
    app.state.limiter = slowapi.Limiter(
        lambda request: request.client.host, default_limits=[QUOTA], headers_enabled=True
    )
    app.add_middleware(middleware)
    return app


def asgi_requests(app: App) -> Pass:
    headers = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    scope = {"type": "http", "method": "GET", "path": "/", "root_path": "", "query_string": b""}
    statuses: list[int | None] = []

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(message: Message) -> None:
        statuses.append(message.get("status"))

    async def run() -> int:
        statuses.clear()
        for client in CLIENTS:
            await app({**scope, "headers": headers, "client": (client, 4711)}, receive, send)
        return statuses.count(200)

    return lambda: asyncio.run(run())


def wsgi_requests(policy: ratecell.Policy | None) -> Pass:
    flask = Flask(__name__)
    flask.add_url_rule("/", "page", lambda: "ok")
    app: Any = ratecell.wsgi.RateLimitMiddleware(flask, policy) if policy else flask
    environ = create_environ(headers=HEADERS)

    def run() -> int:
        statuses: list[str] = []
        for client in CLIENTS:
            body = app({**environ, "REMOTE_ADDR": client}, lambda it, _: statuses.append(it))
            b"".join(body)
            body.close()
        return statuses.count("200 OK")

    return run


def limited(toml: str, state: str, **settings: Any) -> Pass:
    policy = ratecell.Policy.from_toml(toml, state=state)
    return asgi_requests(ratecell.asgi.RateLimitMiddleware(starlette_app(), policy, **settings))


SLOWAPI = f"slowapi {version('slowapi')}, `memory://`"
#: Each is given a directory for its state.
TABLES: dict[str, dict[str, Callable[[str], Pass]]] = {
    "`Policy.charge`": {
        "one limit, in memory": lambda _: charges(ONE_LIMIT, None),
        "one limit": lambda state: charges(ONE_LIMIT, state),
        "a limit and a permit": lambda state: charges(PERMITS, state),
        "three limits and a route, with `settle`": lambda state: settled_charges(TOKENS, state),
    },
    "Starlette": {
        "alone": lambda _: asgi_requests(starlette_app()),
        "ratecell, one limit": lambda state: limited(ONE_LIMIT, state),
        "ratecell, a limit and a permit, with three functions": lambda state: limited(
            PERMITS,
            state,
            key_by=lambda scope: scope["client"][0],
            tier_by=lambda _: "pro",
            cost_by=lambda _: 2,
        ),
        f"{SLOWAPI}, `SlowAPIASGIMiddleware`": lambda _: asgi_requests(
            behind_slowapi(slowapi.middleware.SlowAPIASGIMiddleware)
        ),
        f"{SLOWAPI}, `SlowAPIMiddleware`": lambda _: asgi_requests(
            behind_slowapi(slowapi.middleware.SlowAPIMiddleware)
        ),
    },
    "Flask": {
        "alone": lambda _: wsgi_requests(None),
        "ratecell, one limit": lambda it: wsgi_requests(
            ratecell.Policy.from_toml(ONE_LIMIT, state=it)
        ),
    },
}


def microseconds_each(start: Callable[[str], Pass]) -> float:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        run = start(directory)
        run()
        began = time.perf_counter()
        allowed = sum(run() for _ in range(PASSES))
        took = time.perf_counter() - began
    if allowed != PASSES * len(CLIENTS):
        raise RuntimeError(f"only {allowed} requests were allowed")
    return took * 1e6 / allowed


def main() -> None:
    for title, rows in TABLES.items():
        rounds = [{name: microseconds_each(it) for name, it in rows.items()} for _ in range(ROUNDS)]
        print(f"\n| {title} | Microseconds |\n|---|--:|")
        for name in rows:
            is_added = "alone" in rows and name != "alone"
            each = (times[name] - (times["alone"] if is_added else 0) for times in rounds)
            print(f"| {name} | {'+' if is_added else ''}{statistics.median(each):.2f} |")


if __name__ == "__main__":
    main()
