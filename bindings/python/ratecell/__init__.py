"""A lock-free keyed rate limiter that processes can share.

>>> limiter = Limiter("100/min")
>>> bool(limiter.check("ann"))
True

`import ratecell.limits` adds the storage `ratecell://` to the `limits` package.
"""

from ._native import Decision, JointReceipt, Limiter, Limits, ManualClock, Receipt, __version__

__all__ = ["Decision", "JointReceipt", "Limiter", "Limits", "ManualClock", "Receipt", "__version__"]
