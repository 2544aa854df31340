"""Middleware for Flask, Django and any other WSGI application."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any

from ._native import Middleware, Passage

__all__ = ["RateLimitMiddleware"]

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, StartResponse], Iterable[bytes]]


class RateLimitMiddleware(Middleware[App, Environ]):
    """Limits the requests that reach `app`, as the Rust crate's HTTP layer does."""

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        passage = self._admit_wsgi(environ)
        if isinstance(passage, tuple):
            status, headers, refusal = passage
            start_response(f"{status} {HTTPStatus(status).phrase}", headers)
            return [refusal]
        response = _Response(passage, start_response)
        try:
            if passage.delay:
                time.sleep(passage.delay)
                passage.go_ahead()
            response.body = self.app(environ, response.start)
        except BaseException as error:
            # Any other is the end of the worker, which is like a client that has left.
            passage.release(500 if isinstance(error, Exception) else None)
            passage.close()
            raise
        if type(response.body) is list:
            # The work is done, and servers take a list's length for `Content-Length`.
            passage.close()
            return response.body
        return response


class _Response:
    """The application's response, which holds the request's permits until its body has ended."""

    def __init__(self, passage: Passage, start_response: StartResponse) -> None:
        self._passage, self._start_response = passage, start_response
        self._unsent: float = math.inf
        self.body: Iterable[bytes] = ()

    def start(
        self, status: str, headers: list[tuple[str, str]], *failure: Any, **named: Any
    ) -> Callable[[bytes], object]:
        lengths = [str(value) for name, value in headers if name.lower() == "content-length"]
        self._unsent = int(lengths[0]) if lengths and lengths[0].isdecimal() else math.inf
        headers = self._passage.respond(int(status[:3]), headers)
        return self._start_response(status, headers, *failure, **named)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self.body:
                self._unsent -= len(chunk)
                if self._unsent <= 0:
                    # Before the last of it goes out, so that the client's next request finds room.
                    self._passage.release()
                yield chunk
        except Exception:
            self._passage.release(500)
            raise
        self._passage.release()

    def close(self) -> None:
        try:
            if hasattr(self.body, "close"):
                self.body.close()
        finally:
            self._passage.close()
