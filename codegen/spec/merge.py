"""Puts entries into a spec's text, and leaves every other character where it was."""

import itertools
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from codegen.diagnostics.errors import SpecError
from codegen.files import disk, yaml_nodes
from codegen.files.errors import FakegenError
from codegen.files.source import Source
from codegen.files.yaml_nodes import YamlNode
from codegen.spec.entry import Entry, scalar, sequence, spec_text
from codegen.spec.model import SHIM_KEYS, Op, Shim, Spec
from codegen.spec.reader import USERS_KEYS, read_specs


def open_spec(path: Path) -> tuple[Source, Spec]:
    """The spec to merge into. A file that is absent or has only comments is an empty one."""
    source = Source.read(path) if path.exists() else Source(str(path), "")
    if _is_blank(source.text):
        return source, Spec()
    spec, findings = read_specs([source])
    if findings:
        raise SpecError(findings)
    root = yaml_nodes.parse(source)
    ops = root.get("ops")
    if root.flow or (ops and ops.items and (ops.flow or ops.kind != "sequence")):
        where = (ops or root).locate(source)
        raise FakegenError(f"{where}: to merge into this spec, write `ops` with one `- func:` each")
    return source, spec


def entry_text(source: Source, op: Op) -> str:
    """The lines of `op`'s entry, up to the next that is indented less than its keys."""
    assert op.location is not None
    first, *rest = source.text.splitlines()[op.location.line - 1 :]
    margin = len(first) - len(first.lstrip(" -"))
    body = itertools.takewhile(lambda line: not line[:margin].strip(), rest)
    return textwrap.dedent("\n".join([first, *body])).rstrip()


def merge_into(
    path: Path,
    entries: Sequence[Entry],
    imports: Sequence[str],
    shims: Sequence[Shim] = (),
    above: Collection[str] = (),
) -> bool:
    """Merges entries into the spec at `path`, and returns whether the file changed.

    The file is read again under a lock, so no other run's entry is lost.
    """
    with disk.locked(path.resolve().parent):
        source, spec = open_spec(path)
        text = merged(source, spec, entries, imports, shims, above)
        disk.remove_partials(path.resolve().parent)
        if text != source.text:
            disk.write_users_file(path, source.encode(text))
        return text != source.text


def merged(
    source: Source,
    spec: Spec,
    entries: Sequence[Entry],
    imports: Sequence[str],
    shims: Sequence[Shim] = (),
    above: Collection[str] = (),
) -> str:
    """Returns the text of `source` with these entries, imports and shims merged in.

    An entry replaces one that the tool wrote, and never one that a person wrote or edited.
    New ones go at the end, or before the first of the ops in `above`.
    """
    text = source.text if source.text.endswith("\n") or not source.text else source.text + "\n"
    names = {"imports": [name for name in imports if name not in spec.imports]}
    names |= {
        key: [s.name for s in shims if s.key == key and s not in spec.shims] for key in SHIM_KEYS
    }
    if _is_blank(text):
        return text + spec_text(entries, names)
    root = yaml_nodes.parse(Source(source.path, text))
    ops = root.get("ops")
    nodes = dict(zip((op.name for op in spec.ops), ops.items if ops else ()))
    indent = _indent(text, ops.items[0]) if ops and ops.items else _indent(text, root) + "  "
    edits = [
        _replacement(text, nodes[entry.schema.op], entry, indent)
        for entry in entries
        if (known := spec.find(entry.schema.op)) and known.is_rewritable
    ]
    blocks = [
        "".join(f"{indent}{line}\n" for line in e.lines())
        for e in entries
        if e.schema.op not in nodes
    ]
    if blocks and (later := [node for name, node in nodes.items() if name in above]):
        start = _line_start(text, _dash(text, later[0]))
        edits.append((start, start, "\n".join([*blocks, ""])))
    elif blocks:
        edits += _addition(text, root, "\n".join(blocks))
    edits += (edit for key, new in names.items() for edit in _names(text, root, key, new))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    result, findings = read_specs([Source(source.path, text)])
    if findings or len(result.ops) != len(spec.ops) + len(blocks):
        cause = f" ({findings[0].message})" if findings else ""
        raise FakegenError(f"cannot merge into {source.path}{cause}; give another --out")
    return text if edits else source.text


Edit = tuple[int, int, str]


def _is_blank(text: str) -> bool:
    return all(line.lstrip()[:1] in ("", "#") for line in text.splitlines())


def _line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def _line_end(text: str, node: YamlNode) -> int:
    return text.index("\n", len(text[: node.end].rstrip()) - 1) + 1


def _indent(text: str, node: YamlNode) -> str:
    line = text[_line_start(text, _dash(text, node)) :]
    return line[: len(line) - len(line.lstrip(" "))]


def _dash(text: str, node: YamlNode) -> int:
    """Where a list item starts: its dash may be on a line of its own."""
    found = re.search(r"-\s*(#.*\s*)*$", text[max(node.start - 200, 0) : node.start])
    is_item = found and not text[_line_start(text, at := node.start - len(found[0])) : at].strip()
    return at if is_item else node.start


def _addition(text: str, root: YamlNode, blocks: str) -> list[Edit]:
    ops = root.get("ops")
    if ops is None:
        end = _line_end(text, root)
        return [(end, end, f"{_indent(text, root)}ops:\n{blocks}")]
    end = _line_end(text, ops)
    if ops.items:
        return [(end, end, f"\n{blocks}")]
    return [(len(text[: ops.start].rstrip(" ")), ops.end, ""), (end, end, blocks)]


def _names(text: str, root: YamlNode, key: str, names: Sequence[str]) -> list[Edit]:
    node, version = root.get(key), root.get("version")
    if not names or version is None:
        return []
    if node is None:
        end = _line_end(text, version)
        return [
            (
                end,
                end,
                "".join(f"{_indent(text, root)}{line}\n" for line in sequence(key, names)),
            )
        ]
    if node.kind == "sequence" and not node.flow:
        end = _line_end(text, node)
        return [
            (end, end, "".join(f"{_indent(text, node.items[0])}- {scalar(n)}\n" for n in names))
        ]
    if node.items:
        return [(node.items[-1].end, node.items[-1].end, "".join(f", {scalar(n)}" for n in names))]
    old = [node.text] if node.kind == "scalar" and not node.is_null else []
    return [
        (
            node.start,
            node.end,
            (" " if node.start == node.end else "") + f"[{', '.join(map(scalar, [*old, *names]))}]",
        )
    ]


def _replacement(text: str, node: YamlNode, entry: Entry, indent: str) -> Edit:
    """Returns the edit that puts `entry` in the place of `node`, and keeps the user's additions.

    A comment stays with its line if that survives, and else goes above the entry.
    """
    start, end = _line_start(text, _dash(text, node)), _line_end(text, node)
    lines = [indent + line for line in entry.lines()]
    for name, value in node.pairs():
        if name.text in USERS_KEYS:
            column = name.start - _line_start(text, name.start)
            first, *rest = text[name.start : value.end].rstrip().split("\n")
            lines += [f"{indent}  {line}" for line in (first, *(line[column:] for line in rest))]
    above, orphans = list[str](), list[str]()
    for code, comment in _commented(text, node, start, end):
        key = code.strip().lstrip("- ").partition(":")[0]
        places = [
            i for i, line in enumerate(lines) if code.strip() and line.strip() == code.strip()
        ]
        places += [
            i
            for i, line in enumerate(lines)
            if ":" in code and line.strip().lstrip("- ").startswith(f"{key}:")
        ]
        if not code.strip():
            if comment and not any(comment in line for line in lines):
                above.append(comment)
        elif places:
            line = lines[places[0]]
            margin = line[: len(line) - len(line.lstrip())]
            trailing = (
                f"{code[len(code.rstrip()):]}{comment}" if comment and comment not in line else ""
            )
            lines[places[0] : places[0] + 1] = [*(margin + c for c in above), line + trailing]
            above = []
        else:
            orphans += above
            above = []
            if comment:
                orphans.append(comment)
    lines[:0] = [indent + comment for comment in (*orphans, *above)]
    return start, end, "".join(f"{line}\n" for line in lines)


def _commented(text: str, node: YamlNode, start: int, end: int) -> Iterator[tuple[str, str]]:
    """Each line's code and comment. A `#` inside a scalar is code."""
    scalars, pending = [], [node]
    while pending:
        each = pending.pop()
        pending += each.items
        if each.kind == "scalar":
            scalars.append(range(each.start, each.end))
    for line in text[start:end].splitlines(keepends=True):
        marks = (m.end() - 1 for m in re.finditer(r"(^|\s)#", line))
        at = next((m for m in marks if not any(start + m in span for span in scalars)), len(line))
        yield line[:at].rstrip("\n"), line[at:].rstrip("\n")
        start += len(line)
