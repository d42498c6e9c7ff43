"""Ways to make a new input from known ones."""

import ast
import random
import re
from collections.abc import Sequence

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_ODD = (
    *"\0\t\r\f\x1b\x7f\x85\xa0\u2028\u202e\ufeff²٣ªｘé形💥\\\"'#*&!|>%@`?:,;()[]{}-.=$",
    *("\n", "\n\n\n", "\n  ", "\\ud800", "\\0", "\\x1b", "\\n", '"""', "*/", "??/", "{0}", "{{"),
    *("f'{\"\x1b\"}'", "0x" + "f" * 3800, " or k" * 70),
    *("0", "-1", "1e999", "1j", "0x1f", "9" * 19, "9" * 5000, "None", "lambda", "__debug__"),
)


def edit_tokens(draw: random.Random, text: str, others: Sequence[str]) -> str:
    tokens = _TOKEN.findall(text)
    for _ in range(draw.choice((1, 1, 1, 2, 4))):
        at, donor = draw.randint(0, len(tokens)), _TOKEN.findall(draw.choice(others))
        start, length = draw.randint(0, len(donor)), draw.choice((0, 1, 1, 2, 5))
        tokens[at : at + length] = draw.choice(
            (
                [],
                [draw.choice(_ODD)],
                donor[start : start + 1],
                donor[start : start + draw.randint(1, 12)],
                tokens[at : at + length] * draw.choice((2, 2, 45, 300)),
            )
        )
    return "".join(tokens)[:50_000]


def edit_lines(draw: random.Random, text: str, others: Sequence[str]) -> str:
    lines, donor = text.split("\n"), draw.choice(draw.choice(others).split("\n"))
    at = draw.randrange(len(lines))
    revalued = f"{lines[at].partition(':')[0]}:{donor.partition(':')[2]}"
    lines[at : at + 1] = draw.choice(([], [lines[at], donor], [revalued], [f"  {lines[at]}"]))
    return "\n".join(lines)


def graft(draw: random.Random, text: str, others: Sequence[str]) -> str:
    """Swaps in a part of another expression. That parses, so it reaches the type checker."""

    def span(source: bytes) -> slice:
        nodes = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.expr)]
        node = draw.choice(nodes)
        return slice(node.col_offset, node.end_col_offset)

    ours, theirs = text.encode(), draw.choice(others).encode()
    try:
        hole, part = span(ours), theirs[span(theirs)]
    except (SyntaxError, ValueError, IndexError):
        return text
    return (b"%s(%s)%s" % (ours[: hole.start], part, ours[hole.stop :])).decode(errors="replace")
