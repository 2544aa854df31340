"""How long a request holds its permit and its turn, with no server."""

import asyncio
import sys
import time
from ipaddress import ip_address
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest
from fastapi import FastAPI, WebSocket
from fastapi.testclient import TestClient

from ratecell import ManualClock, Policy, asgi, verdict_of, wsgi

CLIENT = ip_address("127.0.0.1")
ONE_STREAM = "tiers.a.limits = { rate.quota = '100/h', streams.quota = '1 in flight' }"


def policy_of(toml):
    return Policy.from_toml(f"capacity = 100\n{toml}", clock=ManualClock())


def left(policy):
    return tuple(decision.remaining for decision in policy.peek(CLIENT).limits.values())


def scope(kind="http", **more):
    return {"type": kind, "path": "/", "headers": [], "client": (str(CLIENT), 1), **more}


def environ():
    setup_testing_defaults(environ := {"REMOTE_ADDR": str(CLIENT), "QUERY_STRING": ""})
    return environ


def test_an_asgi_permit_goes_back_just_before_the_last_chunk():
    policy, seen = policy_of(ONE_STREAM), []

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        for sent, more in enumerate([True, True, False], start=1):
            await send({"type": "http.response.body", "body": b"x", "more_body": more})
            verdict_of(scope).report(sent)

    async def send(_):
        seen.append(left(policy))

    asyncio.run(asgi.RateLimitMiddleware(app, policy, cost_by=lambda _: 50)(scope(), None, send))
    assert (seen, left(policy)) == ([(50, 0), (50, 0), (50, 0), (50, 1)], (97, 1))


def test_a_permit_with_a_lease_is_renewed_while_the_request_lasts():
    clock, seen = ManualClock(), []
    policy = Policy.from_toml("capacity = 9\ntiers.a.quota = '1 in flight lease 3s'", clock=clock)

    async def app(*_):
        for _ in range(60):
            clock.advance(1)
        seen.append(left(policy))

    asyncio.run(asgi.RateLimitMiddleware(app, policy)(scope(), None, None))
    assert (seen, left(policy)) == ([(0,)], (1,))


def test_a_cancelled_request_stays_counted_and_gives_its_permit_back():
    policy = policy_of(ONE_STREAM)
    app = asgi.RateLimitMiddleware(lambda *_: asyncio.Event().wait(), policy, count_only=401)

    async def hang_up():
        task = asyncio.create_task(app(scope(), None, None))
        await asyncio.sleep(0)
        assert left(policy) == (99, 0)
        task.cancel()
        await asyncio.wait([task])
        assert left(policy) == (99, 1)

    asyncio.run(hang_up())


def test_a_websocket_holds_its_permit_while_it_is_open():
    policy, api = policy_of(ONE_STREAM), FastAPI()
    api.add_middleware(asgi.RateLimitMiddleware, policy=policy)
    api.get("/")(lambda: "hello")

    @api.websocket("/")
    async def echo(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await socket.receive_text())
        await socket.close()

    with TestClient(api) as client, client.websocket_connect("/") as socket:
        assert (b"x-ratelimit-remaining", b"99") in socket.extra_headers
        assert client.get("/").status_code == 429
        with pytest.raises(Exception) as refusal, client.websocket_connect("/"):
            pass
        assert refusal.value.json()["violated-policies"] == ["a.streams"]
        socket.send_text("hi")
        assert (socket.receive_text(), socket.receive()["type"]) == ("hi", "websocket.close")
        assert client.get("/").json() == "hello"


def test_a_websocket_is_closed_where_the_server_cannot_send_a_refusal():
    policy, sent = policy_of("tiers.a.quota = '1/h'"), []

    async def forbid(scope, receive, send):
        await send({"type": "websocket.close", "code": 1008})

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        sent.append(message["code"])

    for settings in {"refund_on": 403}, {}, {}:
        app = asgi.RateLimitMiddleware(forbid, policy, **settings)
        asyncio.run(app(scope("websocket"), receive, send))
    assert sent == [1008, 1008, 1013]


@pytest.mark.parametrize("chunks", [1, 3, 200])
def test_a_held_request_is_late_and_loses_nothing_of_its_body(chunks):
    policy = policy_of("tiers.a = { quota = '1/50ms burst 9', algorithm = 'leaky-bucket' }")
    bodies, unread = [bytes([number]) * 1024 for number in range(chunks)], asyncio.Queue()
    for body in bodies:
        unread.put_nowait({"type": "http.request", "body": body})

    async def app(scope, receive, send):
        assert time.monotonic() - began > 0.049
        assert unread.qsize() == max(chunks - 64, 0)
        assert [(await receive())["body"] for _ in range(chunks)] == bodies
        bodies.clear()

    began = time.monotonic()
    assert policy.charge(CLIENT)
    asyncio.run(asgi.RateLimitMiddleware(app, policy)(scope(), unread.get, None))
    assert (bodies, left(policy)) == ([], (7,))


def test_a_client_that_leaves_while_it_is_held_gives_its_turn_back():
    policy, messages = policy_of("tiers.a = { quota='2/min', algorithm='leaky-bucket' }"), []
    app = asgi.RateLimitMiddleware(lambda *_: pytest.fail("it went ahead"), policy)

    async def receive():
        messages.append(left(policy))
        return {"type": "http.request" if len(messages) == 1 else "http.disconnect"}

    async def send(message):
        messages.append(message["status"])
        raise OSError("the client has left")

    assert policy.charge(CLIENT)
    asyncio.run(app(scope(), receive, send))
    assert (messages, left(policy)) == ([(0,), (0,), 499], (1,))


def stream(environ, start_response, headers=()):
    start_response("200 OK", [("Content-Type", "text/plain"), *headers])
    for sent in 1, 2, 3:
        verdict_of(environ).report(sent)
        yield b"x"


@pytest.mark.parametrize(("headers", "last"), [([], (50, 0)), ([("Content-Length", "3")], (50, 1))])
def test_a_wsgi_permit_goes_back_before_the_client_can_know_the_end(headers, last):
    policy, kept = policy_of(ONE_STREAM), environ()
    inner = validator(lambda *call: stream(*call, headers))
    app = validator(wsgi.RateLimitMiddleware(inner, policy, cost_by=lambda _: 50))
    chunks = app(kept, lambda *_: print)
    assert ([left(policy) for _ in chunks], left(policy)) == ([(50, 0), (50, 0), last], (50, 1))
    # As from a callback on the response's `close`.
    verdict_of(kept).report(7)
    chunks.close()
    assert left(policy) == (93, 1)


def test_a_wsgi_stream_that_is_closed_early_pays_for_what_it_has_sent():
    policy, kept = policy_of(ONE_STREAM), environ()
    app = validator(wsgi.RateLimitMiddleware(validator(stream), policy, cost_by=lambda _: 50))
    chunks = app(kept, lambda *_: print)
    next(chunks)
    refusal = app(environ(), lambda status, _: kept.update(status=status))
    refusal.close()
    chunks.close()
    assert (kept["status"], left(policy)) == ("429 Too Many Requests", (99, 1))


def test_a_wsgi_error_page_in_place_of_a_response_counts_and_has_the_fields():
    policy, started = policy_of(ONE_STREAM), []

    def app(environ, start_response):
        start_response("200 OK", [])
        try:
            raise ZeroDivisionError
        except ZeroDivisionError:
            start_response("500 Oops", [], sys.exc_info())
        return [b"oops"]

    app = wsgi.RateLimitMiddleware(app, policy, refund_on=500)
    assert app(environ(), lambda *start: started.append(start)) == [b"oops"]
    assert (started[1][1], started[1][2][0]) == (started[0][1], ZeroDivisionError)
    assert (len(started[1][1]), left(policy)) == (5, (100, 1))


def test_a_wsgi_request_is_held_for_a_leaky_bucket():
    policy = policy_of("tiers.a = { quota = '1/50ms burst 9', algorithm = 'leaky-bucket' }")
    began = time.monotonic()
    assert policy.charge(CLIENT)
    assert wsgi.RateLimitMiddleware(lambda *_: [], policy)(environ(), None) == []
    assert time.monotonic() - began > 0.049
    assert left(policy) == (7,)
