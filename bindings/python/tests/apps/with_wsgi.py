import os
import time
from pathlib import Path

from flask import Flask, request

import ratecell

directory = Path(os.environ["STATE"])
policy = ratecell.Policy.from_file(directory / "policy.toml", state=directory / "state")
policy.watch(interval=0.05, report=lambda _: (directory / f"reloaded-{os.getpid()}").touch())
app = Flask(__name__)
app.wsgi_app = ratecell.wsgi.RateLimitMiddleware(app.wsgi_app, policy=policy)


@app.get("/")
@app.get("/pid")
def pid():
    # Blocks this worker, so that the next request goes to another.
    time.sleep(0.02)
    return str(os.getpid())


@app.route("/stream", methods=["GET", "POST"])
def stream():
    def chunks(verdict):
        yield "."
        while not (directory / "finish").exists():
            time.sleep(0.01)
        verdict.report(5)
        yield "done"

    return chunks(ratecell.verdict_of(request.environ))
