"""torch's devices, known without importing torch. A device is its name, such as `cuda:0`."""

_TYPES = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia")


def is_device(name: str) -> bool:
    """Whether `name` is a known device type, with or without an index."""
    kind, colon, index = name.partition(":")
    return kind in _TYPES and (not colon or index in map(str, range(128)))
