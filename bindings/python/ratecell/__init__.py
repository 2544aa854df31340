"""A lock-free keyed rate limiter that processes can share.

>>> limiter = Limiter("100/min")
>>> bool(limiter.check("ann"))
True

`import ratecell.limits` adds the storage `ratecell://` to the `limits` package.
"""

import atexit

from . import _native, asgi, wsgi
from ._native import (
    Decision,
    JointReceipt,
    Limiter,
    Limits,
    ManualClock,
    Policy,
    Receipt,
    Verdict,
    __version__,
    verdict_of,
)
from ._watching import Watcher

__all__ = [
    "Decision",
    "JointReceipt",
    "Limiter",
    "Limits",
    "ManualClock",
    "Policy",
    "Receipt",
    "Verdict",
    "Watcher",
    "__version__",
    "asgi",
    "verdict_of",
    "wsgi",
]

atexit.register(_native.save_all)
