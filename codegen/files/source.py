"""A user's text file, however it was saved, and places in it."""

from __future__ import annotations

import bisect
import codecs
import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codegen.files.errors import FakegenError

MAX_BYTES = 32 * 2**20

# UTF-32 LE's mark starts with UTF-16 LE's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass(frozen=True)
class Location:
    """A place in a file. Lines and columns count from 1; `text` is the whole line."""

    path: str
    line: int = 1
    column: int = 1
    length: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Source:
    """Decoded text with `\\n` line ends, and what it takes to save it as it was."""

    path: str
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""
    newline: str = "\n"

    @classmethod
    def read(cls, path: Path) -> Source:
        """Reads and decodes a file. Raises FakegenError if it is unreadable or too large."""
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise FakegenError(f"cannot read {path}: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise FakegenError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return cls.decode(str(path), content)

    @classmethod
    def decode(cls, path: str, content: bytes) -> Source:
        """Decodes a file's bytes as UTF-8, UTF-16, UTF-32 or, failing UTF-8, Latin-1."""
        mark, encoding = next((m for m in _MARKS if content.startswith(m[0])), (b"", "utf-8"))
        if not mark and b"\0" in content[:2]:
            encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
        content = content[len(mark) :]
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            if mark or encoding != "utf-8":
                line = content[: error.start].count(b"\n") + 1
                raise FakegenError(f"{path}:{line}:1: this is not valid {encoding}") from None
            # Legacy code pages agree on ASCII, and Latin-1 saves the other bytes unchanged.
            text, encoding = content.decode("latin-1"), "latin-1"
        newline = re.search(r"\r\n?|\n", text)
        text = re.sub(r"\r\n?", "\n", text)
        return cls(path, text, encoding, mark, newline[0] if newline else "\n")

    def encode(self, text: str) -> bytes:
        """`text` as this file's editor would have saved it."""
        return self.mark + text.replace("\n", self.newline).encode(self.encoding)

    def locate(self, start: int, length: int = 1) -> Location:
        """Returns the location of `length` characters from offset `start`, cut to one line."""
        lines, starts = self._lines
        number = max(1, bisect.bisect_right(starts, start))
        line, column = lines[number - 1], start - starts[number - 1]
        length = max(1, min(length, len(line) - column))
        return Location(self.path, number, column + 1, length, line)

    @cached_property
    def _lines(self) -> tuple[list[str], list[int]]:
        """Each line and its offset. Every op is located, so a scan per call would be quadratic."""
        lines = self.text.split("\n")
        return lines, list(itertools.accumulate((len(line) + 1 for line in lines[:-1]), initial=0))
