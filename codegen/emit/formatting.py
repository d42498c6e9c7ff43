"""black, applied to one top-level block at a time so that unchanged blocks cost nothing."""

from collections.abc import Collection, Mapping

from codegen.files.hashing import digest

_SEPARATOR = "\n\n\n"


class Formatter:
    """`known` maps a block's digest to its formatted text; `used` is the same for this run.

    Files whose whole text is in `formatted` are left as they are.
    """

    def __init__(self, known: Mapping[str, str], formatted: Collection[str]) -> None:
        self._known, self._formatted = known, formatted
        self.used: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        if text in self._formatted:
            return text
        blocks = text.split(_SEPARATOR)
        return _SEPARATOR.join(self._block(block) for block in blocks if block.strip()) + "\n"

    def _block(self, block: str) -> str:
        key = digest(block)[:24]
        if key in self._known:
            self.used[key] = self._known[key]
        elif key not in self.used:
            import black

            self.used[key] = black.format_str(block, mode=black.Mode()).rstrip("\n")
        return self.used[key]
