"""One function per target language that keeps arbitrary text from becoming code."""

import re
from collections.abc import Callable, Mapping


def printable(text: str) -> str:
    """`text` with every character but newline that could drive a terminal spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """Returns `text` as one printable line, with each run of whitespace as one space."""
    line = " ".join(text.split())
    return line if line.isprintable() else printable(line)


def python_string(text: str) -> str:
    """Returns `text` as a Python literal, in double quotes unless it contains one."""
    literal = repr(text)
    return f'"{literal[1:-1]}"' if '"' not in text else literal


def cpp_string(text: str) -> str:
    """Returns `text` as a C++ literal of its UTF-8 bytes, in ASCII and without trigraphs."""

    def escape(match: re.Match[str]) -> str:
        if match[0] in '\\"?':
            return "\\" + match[0]
        # An octal escape ends after three digits; a hex one would swallow what follows.
        return "".join(f"\\{byte:03o}" for byte in match[0].encode("utf-8", "replace"))

    return '"' + re.sub(r'[^ -~]|[\\"]|(?<=\?)\?', escape, text) + '"'


def cpp_comment(text: str) -> str:
    """The text of a `//` comment. A final backslash would join the next line to it."""
    line = one_line(text)
    return line + "." if line.endswith(("\\", "??/")) else line


def cmake_text(text: str) -> str:
    """The inside of a quoted CMake argument that stays one list element."""
    return re.sub(r'[\\"$;]', r"\\\g<0>", text).replace("\n", "\\n").replace("\r", "\\r")


def rst_text(text: str) -> str:
    """One line of reST with no markup in it."""
    return re.sub(r"[\\`*_|<>\[\]:#=~^+]|^\W|(?<=^\w)[.)]", r"\\\g<0>", one_line(text))


def rst_block(text: str) -> str:
    """The body of a reST directive. docutils also ends a line at characters such as form feed."""
    lines = printable(text.expandtabs(4)).strip("\n").split("\n")
    return "\n".join(f"   {line}".rstrip() for line in lines)


FILTERS: Mapping[str, Callable[[str], str]] = {
    escape.__name__: escape
    for escape in (
        one_line,
        python_string,
        cpp_string,
        cpp_comment,
        cmake_text,
        rst_text,
        rst_block,
    )
}
