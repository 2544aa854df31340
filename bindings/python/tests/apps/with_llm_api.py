"""The example, with each response naming its worker."""

import os
import runpy
import time
from pathlib import Path

from starlette.responses import PlainTextResponse

os.environ["LLM_API_STATE"] = os.environ["STATE"]
example = runpy.run_path(str(Path(__file__).parents[2] / "examples/llm_api.py"))["app"]


async def app(scope, receive, send):
    async def send_with_pid(message):
        if message["type"] == "http.response.start":
            message["headers"].append((b"x-pid", str(os.getpid()).encode()))
        await send(message)

    # Blocks this worker, so that the next request goes to another.
    time.sleep(0.02)  # noqa: ASYNC251
    inner = PlainTextResponse(str(os.getpid())) if scope.get("path") == "/pid" else example
    await inner(scope, receive, send_with_pid)
