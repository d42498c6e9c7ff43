"""A generated package has its own, made from the failure rules."""

from collections import defaultdict

ADVICE: dict[str, str] = defaultdict(str)
