"""YAML as a tree of strings that know their place in the file."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from codegen.files.source import Location, Source

MAX_DEPTH = 32
MAX_ALIAS_CHARACTERS = 4_000_000
#: Each takes a few hundred bytes. A spec of 20,000 ops has about a third of this.
MAX_NODES = 1_000_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KNOWN_TAGS = re.compile(r"!|tag:yaml\.org,2002:(str|int|bool|seq|map|null)")
# Pasted from a web page or left by a legacy code page; one space each keeps every offset.
_ODD_SPACES = re.compile("[\x80-\xa0\u2007\u2028\u2029\u202f]")


class YamlError(Exception):
    """A file is not YAML that this module reads. It has the place, and maybe a hint."""

    def __init__(self, message: str, location: Location, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.location, self.hint = message, location, hint


@dataclass(slots=True)
class YamlNode:
    """A scalar, a sequence or a mapping. A mapping's `items` alternate key and value."""

    kind: str
    start: int
    end: int
    text: str = ""
    items: list[YamlNode] = field(default_factory=list)
    plain: bool = False
    flow: bool = False
    weight: int = 1

    @property
    def is_null(self) -> bool:
        """Whether it is an unquoted `null` or `~`, or has no value."""
        return self.plain and self.text in ("", "~", "null")

    def pairs(self) -> list[tuple[YamlNode, YamlNode]]:
        """Returns a mapping's keys and values, in file order and with any repeats."""
        return list(zip(self.items[::2], self.items[1::2]))

    def get(self, key: str) -> YamlNode | None:
        """Returns the first value of `key`; None if there is none, or this is not a mapping."""
        if self.kind != "mapping":
            return None
        return next((value for name, value in self.pairs() if name.text == key), None)

    def locate(self, source: Source, offset: int | None = None, length: int = 1) -> Location:
        """The place of the node, or of `text[offset:]`, through any quoting and folding."""
        if offset is None:
            return source.locate(self.start, self.end - self.start)
        at = self.start
        if not self.plain and source.text[at : at + 1] in ("|", ">"):
            at = source.text.find("\n", at)
        elif not self.plain and not self.flow:
            at += 1
        found = at
        for character in self.text[: offset + 1]:
            position = -1 if character.isspace() else source.text.find(character, at, self.end)
            if position >= 0:
                found, at = position, position + 1
        return source.locate(found, length)


def parse(source: Source) -> YamlNode:
    """The file's one document. Built from events: libyaml's own composer has no limits."""
    text = _ODD_SPACES.sub(" ", source.text)
    try:
        return _compose(source, _LOADER(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = source.locate(min(mark.index, len(text)) if mark else 0)
        raise YamlError(str(error.problem), where, _advice(where.text, error)) from None
    except yaml.YAMLError:
        bad = re.search("[\x00-\x08\x0b-\x1f\x7f\ufffe\uffff]", text)
        where = source.locate(bad.start() if bad else 0)
        raise YamlError("this character is not allowed in YAML", where) from None


def _advice(line: str, error: yaml.MarkedYAMLError) -> str:
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "indent with spaces, not tabs"
    if "flow" in (error.context or "") or re.search(r"[:-] +[\[*\"']", line):
        return "put the expression in quotes, or write one `- item` a line"
    return ""


def _compose(source: Source, loader: Any) -> YamlNode:
    root = YamlNode("sequence", 0, 0)
    open_nodes: list[tuple[YamlNode, str | None]] = [(root, None)]
    anchors: dict[str, YamlNode] = {}
    expanded = count = 0
    while (event := loader.get_event()) is not None:
        kind, start, end = type(event), event.start_mark.index, event.end_mark.index
        tag = getattr(event, "tag", None)
        if tag and not _KNOWN_TAGS.fullmatch(tag):
            raise YamlError(f"the tag `{tag}` is not supported", source.locate(start))
        if kind is yaml.ScalarEvent:
            node = YamlNode("scalar", start, end, event.value, plain=not event.style)
            node.weight, anchor = len(event.value) + 1, event.anchor
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(open_nodes) > MAX_DEPTH:
                raise YamlError(f"nested deeper than {MAX_DEPTH} levels", source.locate(start))
            name = "mapping" if kind is yaml.MappingStartEvent else "sequence"
            open_nodes.append(
                (YamlNode(name, start, end, flow=bool(event.flow_style)), event.anchor)
            )
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node, anchor = open_nodes.pop()
            # A block's end mark takes in the comments that follow it.
            node.end = end if node.flow else node.end
            _merge_keys(node)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                message = f"there is no anchor `&{event.anchor}` above this alias"
                raise YamlError(message, source.locate(start, end - start))
            node, anchor = anchors[event.anchor], None
            expanded += node.weight
            if expanded > MAX_ALIAS_CHARACTERS:
                message = f"aliases expand to more than {MAX_ALIAS_CHARACTERS:,} characters"
                raise YamlError(message, source.locate(start, end - start))
        else:
            continue
        if (count := count + 1) > MAX_NODES:
            raise YamlError(f"a file holds at most {MAX_NODES:,} values", source.locate(start))
        if anchor:
            anchors[anchor] = node
        parent = open_nodes[-1][0]
        parent.items.append(node)
        parent.weight += node.weight
        parent.end = end if kind is yaml.AliasEvent else node.end
    documents = [node for node in root.items if not node.is_null]
    if len(documents) > 1:
        raise YamlError("a file holds one YAML document", source.locate(documents[1].start))
    return documents[0] if documents else YamlNode("scalar", 0, 0, plain=True)


def _merge_keys(node: YamlNode) -> None:
    merged = node.get("<<")
    if merged is None:
        return
    others = merged.items if merged.kind == "sequence" else [merged]
    if all(other.kind == "mapping" for other in others):
        node.items = [part for pair in node.pairs() if pair[0].text != "<<" for part in pair]
        present = {key.text for key in node.items[::2]}
        for other in others:
            for key, value in other.pairs():
                if key.text not in present:
                    present.add(key.text)
                    node.items += (key, value)
