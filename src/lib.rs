//! A lock-free keyed rate limiter.
