"""Middleware for FastAPI, Starlette, Django and any other ASGI application."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from ._native import Middleware, Passage, save_all

__all__ = ["RateLimitMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

#: How much of a held request is read while watching for its client to leave: as much as uvicorn
#: buffers by itself.
_READ_AHEAD_BYTES = 64 * 1024
#: How deep to look for an application inside other middleware.
_MOST_WRAPPERS = 100
_STARTS = frozenset({"http.response.start", "websocket.http.response.start", "websocket.accept"})
_BODIES = frozenset({"http.response.body", "websocket.http.response.body"})


class RateLimitMiddleware(Middleware[App, Scope]):
    """Limits the requests and WebSockets that reach `app`, as the Rust crate's HTTP layer does."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, _saving_at_shutdown(send))
        if self._root_path:
            scope["root_path"] = self._root_path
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
                    passage.release()
                    return await _answer_nobody(scope, send)
                receive = replay
            await self.app(scope, receive, send_on)
        except Exception:
            passage.release(500)
            raise
        finally:
            passage.close()

    @cached_property
    def _root_path(self) -> str:
        """The root path of a FastAPI app inside. FastAPI sets it only after the rules have run."""
        app = self.app
        for _ in range(_MOST_WRAPPERS):
            # Only FastAPI's, since Quart's `root_path` is a directory on the disk.
            if any(kind.__name__ == "FastAPI" for kind in type(app).__mro__):
                return getattr(app, "root_path", "")
            app = getattr(app, "app", app)
        return ""


def _saving_at_shutdown(send: Send) -> Send:
    """After SIGTERM, uvicorn ends the lifespan and then dies of the signal, which skips `atexit`."""

    def send_on(message: Message) -> Awaitable[None]:
        if message["type"].startswith("lifespan.shutdown."):
            save_all()
        return send(message)

    return send_on


async def _answer_nobody(scope: Scope, send: Send) -> None:
    """For a client that has left. Middleware further out may take no response at all for an error."""
    if scope["type"] == "http":
        with suppress(OSError):
            await send({"type": "http.response.start", "status": 499, "headers": []})
            await send({"type": "http.response.body"})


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
    # Imported late, because it takes longer to load than all the rest of the package.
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
