"""Middleware for FastAPI, Starlette, Django and any other ASGI application."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ._native import Middleware, Passage

__all__ = ["RateLimitMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

#: How much of a held request is read while watching for its client to leave: as much as uvicorn
#: buffers by itself.
_READ_AHEAD_BYTES = 64 * 1024
_STARTS = frozenset({"http.response.start", "websocket.http.response.start", "websocket.accept"})
_BODIES = frozenset({"http.response.body", "websocket.http.response.body"})


class RateLimitMiddleware(Middleware[App, Scope]):
    """Limits the requests and WebSockets that reach `app`, as the Rust crate's HTTP layer does."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        passage = self._admit_asgi(scope)
        if isinstance(passage, tuple):
            return await _refuse(scope, receive, send, *passage)

        def send_on(message: Message) -> Awaitable[None]:
            kind = message["type"]
            if kind in _STARTS:
                headers = passage.respond(message.get("status", 101), message.get("headers") or ())
                message = {**message, "headers": headers}
            elif kind in _BODIES:
                if not message.get("more_body"):
                    # Before the last of it goes out, so that the client's next request finds room.
                    passage.release()
            elif kind == "websocket.close":
                # Servers answer 403 if that comes in place of an accept.
                passage.release(403)
            return send(message)

        try:
            if passage.delay:
                if (replay := await _hold(passage, receive)) is None:
                    return None
                receive = replay
            await self.app(scope, receive, send_on)
        except Exception:
            passage.release(500)
            raise
        finally:
            passage.close()


async def _refuse(
    scope: Scope, receive: Receive, send: Send, status: int, headers: object, body: bytes
) -> None:
    response = "http.response"
    if scope["type"] == "websocket":
        response = "websocket.http.response"
        if (await receive())["type"] != "websocket.connect":
            return
        if response not in (scope.get("extensions") or ()):
            return await send({"type": "websocket.close", "code": 1013})
    await send({"type": f"{response}.start", "status": status, "headers": headers})
    await send({"type": f"{response}.body", "body": body})


async def _hold(passage: Passage, receive: Receive) -> Receive | None:
    """Sleeps for a leaky bucket, and gives the application's `receive`. None if the client has left.

    A server tells of that only through `receive`, so the messages before it are kept for later.
    """
    # Here, because it takes longer to import than all the rest of the package.
    import asyncio

    early: deque[Message] = deque()

    async def until_client_leaves() -> None:
        room = _READ_AHEAD_BYTES
        while room > 0:
            early.append(message := await receive())
            if message["type"].endswith(".disconnect"):
                return
            room -= len(message.get("body", b"")) + 1
        await asyncio.Event().wait()

    async def replay() -> Message:
        return early.popleft() if early else await receive()

    try:
        await asyncio.wait_for(until_client_leaves(), passage.delay)
    except asyncio.TimeoutError:
        passage.go_ahead()
        return replay
    return None
