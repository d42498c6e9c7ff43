"""What black would make of generated code. It sees only the statements that need it."""

import re
from collections.abc import Mapping

from codegen.files.hashing import digest

_SEPARATOR, _WIDTH, _INDENT = "\n\n\n", 88, "    "
_STRING = r'"(?:[^"\\]|\\.)*"'
#: Outside strings, what black may respell: powers, quotes, numbers, and slices that are not simple.
_RESPELLED = re.compile(r"\*\*|'|\b[\d.]+e|:(?!$)")
_SIMPLE = re.compile(r"\[-?\w*:-?\w*\]|lambda: ")
#: A line that ends in its one list of arguments, which black breaks in a way that is easy to say.
_CALL = re.compile(r"((?:@|def |\w+=|return )?(?:\w+\.)?\w*\()(.+)(\)(?:,| -> [\w\[\], |]+:)?)")


class Formatted(str):
    """Text that is already as black would write it."""


class Formatter:
    """Formats generated code as black would, and runs black only where it must.

    `known` maps a piece's digest to its formatted text; `used` is the same for this run.
    """

    def __init__(self, known: Mapping[str, str]) -> None:
        self._known = known
        self.used: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        """Returns `text` as black would write it."""
        if isinstance(text, Formatted):
            return text
        blocks = text.split(_SEPARATOR)
        return _SEPARATOR.join(self._block(block) for block in blocks if block.strip()) + "\n"

    def _block(self, block: str) -> str:
        if not block.startswith("@kernel("):
            return self._black(block, _WIDTH)
        return "\n".join(part for line in block.splitlines() for part in self._statement(line))

    def _statement(self, line: str) -> list[str]:
        text = line.lstrip()
        indent, bare = line[: len(line) - len(text)], re.sub(_STRING, "s", text)
        # In a signature, brackets and colons belong to annotations.
        is_plain = text.isascii() and "\\" not in text
        is_plain &= not (
            re.search(r"'|\b[\d.]+e|,\)", bare)
            if text.startswith("def ")
            else _RESPELLED.search(_SIMPLE.sub("", bare))
        )
        lines = _broken(text, _WIDTH - len(indent)) if is_plain else None
        if lines is None:
            ending = "\ndef f():\n    pass" if text[0] == "@" else "\n    pass" * text.endswith(":")
            lines = (
                self._black(text + ending, _WIDTH - len(indent)).removesuffix(ending).splitlines()
            )
        return [indent + each for each in lines]

    def _black(self, text: str, width: int) -> str:
        key = digest(f"{width} {text}")[:24]
        if key in self._known:
            self.used[key] = self._known[key]
        elif key not in self.used:
            import black

            self.used[key] = black.format_str(
                text, mode=black.Mode({black.mode.TargetVersion.PY310}, width)
            ).rstrip("\n")
        return self.used[key]


def _broken(text: str, width: int) -> list[str] | None:
    """Returns the lines that black would break `text` into, or None if black must be asked."""
    if len(text) <= width or re.fullmatch(rf"(\w+=)?{_STRING},?", text):
        return [text]
    # With a comma after each item, black keeps a tuple as it finds it.
    is_tuple = text.startswith("return ") and len(_items(text)) > 1
    found = _CALL.fullmatch(f"return ({text.removeprefix('return ')})" if is_tuple else text)
    items = found and _items(found[2])
    # An empty item follows the comma of a tuple of one.
    if not (found and items and all(items)) or max(len(found[1]), len(found[3])) > width:
        return None
    is_one = len(items) == 1
    if is_one or (len(found[2]) <= width - len(_INDENT) and found[1][-2:] not in (" (", "=(", "(")):
        items = [found[2] + ("," if is_one and text.startswith("def ") else "")]
    else:
        items = [f"{item}," for item in items]
    parts = [_broken(item, width - len(_INDENT)) for item in items]
    inner = [_INDENT + line for part in parts for line in part or ()]
    return [found[1], *inner, found[3]] if all(parts) else None


def _items(text: str) -> list[str]:
    """Splits `text` at the commas outside any bracket. Empty if the brackets do not pair."""
    depth, start, items = 0, 0, []
    for token in re.finditer(rf"{_STRING}|[()\[\]{{}},]", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            return []
        if token[0] == "," and not depth:
            items.append(text[start : token.start()])
            start = token.end() + 1
    return [*items, text[start:]]
