import os
import time

from flask import Flask
from flask_limiter import Limiter
from flask_limiter.util import get_remote_address
from limits.strategies import STRATEGIES

import ratecell.limits  # noqa: F401

app = Flask(__name__)


@app.get("/pid")
def pid() -> str:
    # Blocks this worker, so that the next request goes to another.
    time.sleep(0.02)
    return str(os.getpid())


limiters = []
for strategy in STRATEGIES:
    limiter = Limiter(
        get_remote_address,
        app=app,
        storage_uri=f"ratecell://{os.environ['STATE']}",
        strategy=strategy,
        key_prefix=strategy,
        headers_enabled=True,
    )
    limiters.append(limiter)
    app.add_url_rule(f"/{strategy}/", strategy, limiter.limit("100/hour")(lambda: str(os.getpid())))
