"""Hashes that are the same in every process and on every platform."""

import hashlib


def stable_hash(key: str) -> int:
    """A 64-bit hash of `key` that, unlike `hash`, does not depend on the process."""
    return int(digest(key)[:16], 16)


def digest(content: str | bytes) -> str:
    """The SHA-256 of `content`, in hex."""
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogatepass")
    return hashlib.sha256(content).hexdigest()
