import os
import time

from limits.strategies import STRATEGIES
from slowapi import Limiter, _rate_limit_exceeded_handler
from slowapi.errors import RateLimitExceeded
from slowapi.util import get_remote_address
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

import ratecell.limits  # noqa: F401


async def pid(request: Request) -> PlainTextResponse:
    # Blocks this worker, so that the next request goes to another.
    time.sleep(0.02)  # noqa: ASYNC251
    return PlainTextResponse(str(os.getpid()))


def limited_by(strategy: str) -> Starlette:
    uri = f"ratecell://{os.environ['STATE']}"
    limiter = Limiter(get_remote_address, storage_uri=uri, strategy=strategy, headers_enabled=True)

    @limiter.limit("100/hour")
    async def page(request: Request) -> PlainTextResponse:
        return PlainTextResponse(str(os.getpid()))

    handlers = {RateLimitExceeded: _rate_limit_exceeded_handler}
    app = Starlette(routes=[Route("/", page)], exception_handlers=handlers)
    app.state.limiter = limiter
    return app


mounts = [Mount(f"/{strategy}", limited_by(strategy)) for strategy in STRATEGIES]
app = Starlette(routes=[Route("/pid", pid), *mounts])
