"""A spec entry that the tool writes, and its YAML."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from codegen.diagnostics.model import Finding
from codegen.files import yaml_nodes
from codegen.files.source import Source
from codegen.spec.model import Op, Wrap
from codegen.spec.reader import WRAP_FLAGS, digest_of, read_specs
from codegen.spec.schema import Schema

_WIDTH = 96

Cases = Sequence[tuple["str | None", tuple[str, ...]]]


@dataclass(frozen=True)
class Entry:
    """One item of a spec's `ops`, ready to be written as YAML.

    Expressions are text. `probes` counts the calls that agree with the rule.
    """

    schema: Schema
    flagged: tuple[str, ...] = ()
    wrap: Wrap | None = None
    probe: tuple[str, ...] | bool = ()
    probes: int = 0
    device: str = "cpu"
    #: The library and its version, and whether the tool made up even the first call.
    library: str = ""
    is_made_up: bool = False
    #: Whether the rule was read from the kernel's code, and what a reviewer should know of it.
    is_read: bool = False
    note: str = ""
    requires: tuple[str, ...] = ()
    domain: tuple[str, ...] = ()
    let: Mapping[str, str] = field(default_factory=dict)
    assume: tuple[str, ...] = ()
    cases: Cases = ()
    corrects: tuple[str, ...] | None = None

    @property
    def fake_schema(self) -> Schema:
        """The schema of the op that the rule is for: the wrapper op's, if there is one."""
        return self.wrap.fake_schema if self.wrap else self.schema

    def check(self) -> tuple[Op | None, list[Finding]]:
        """Reads the entry's YAML back as the generator will. Returns the Op, and any errors."""
        spec, findings = read_specs([Source(self.schema.op, spec_text([self]))])
        return spec.find(self.schema.op), findings

    def lines(self) -> Iterator[str]:
        """One item of `ops`, not yet indented."""
        unsigned = yaml_nodes.parse(Source(self.schema.op, "\n".join(self._lines(""))))
        return self._lines(digest_of(unsigned.items[0]))

    def _lines(self, digest: str) -> Iterator[str]:
        yield f"- func: {scalar(self.schema.definition)}"
        yield from (f"  {line}" for line in self._body(digest))

    def _body(self, digest: str) -> Iterator[str]:
        yield from sequence("flagged", self.flagged)
        notes = f", library: {scalar(self.library)}" if self.library else ""
        if self.is_made_up:
            notes += ", calls: made up"
        if self.is_read and self.cases:
            notes += ", source: read"
        if self.note and self.cases:
            notes += f", note: {scalar(self.note)}"
        if digest:
            notes += f", digest: {digest}"
        yield f"inferred: {{probes: {self.probes}, device: {self.device}{notes}}}"
        if self.probe is False:
            yield "probe: false"
        elif isinstance(self.probe, tuple):
            yield from sequence("probe", self.probe)
        if self.corrects is not None and self.cases:
            yield f"corrects: [{', '.join(self.corrects)}]"
        if self.wrap:
            options = list(self._wrap(self.wrap))
            yield "wrap:" if options else "wrap: true"
            yield from (f"  {line}" for line in options)
        yield from sequence("requires", self.requires)
        yield from sequence("domain", self.domain)
        if self.let:
            yield "let:"
        yield from (f"  {name}: {scalar(text)}" for name, text in self.let.items())
        yield from sequence("assume", self.assume)
        if len(self.cases) == 1 and self.cases[0][0] is None:
            yield from _returns(self.cases[0][1])
        elif self.cases:
            yield "cases:"
            for when, returns in self.cases:
                test = [f"when: {scalar(when)}"] if when else []
                first, *rest = [*test, *_returns(returns)]
                yield from (f"  - {first}", *(f"    {line}" for line in rest))

    def _wrap(self, wrap: Wrap) -> Iterator[str]:
        if wrap.function:
            yield f"function: {scalar(wrap.function)}"
        if wrap.attributes is not None:
            yield "attributes:" if wrap.attributes else "attributes: {}"
            yield from (
                f"  {scalar(path) if not path.isdigit() else repr(path)}: {scalar(kind)}"
                for path, kind in wrap.attributes
            )
        yield from sequence("live", wrap.live)
        yield from sequence("arrays", wrap.arrays)
        if wrap.schema != self.schema:
            yield f"schema: {scalar(wrap.schema.definition.removeprefix(self.schema.op))}"
        yield from sequence("differentiable", wrap.differentiable)
        yield from (f"{key}: true" for key in WRAP_FLAGS if getattr(wrap, key))


def spec_text(entries: Sequence[Entry], names: Mapping[str, Sequence[str]] = {}) -> str:
    """Returns a whole spec. `names` has `imports`, and any other key that is a list of names."""
    lists = (line for key, items in names.items() for line in sequence(key, items))
    head = ["version: 1", *lists, "ops:" if entries else "ops: []"]
    blocks = ("\n".join(f"  {line}" for line in entry.lines()) for entry in entries)
    return "\n".join([*head, "\n\n".join(blocks)]).rstrip() + "\n"


def scalar(text: str) -> str:
    """`text` as YAML, in quotes only where it needs them."""
    is_plain = re.fullmatch(r"[\w(][ -~]*", text) and not re.search(r": | #|[: ]$", text)
    if is_plain and text.lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return text
    return f"'{text}'" if re.fullmatch(r"[ -&(-~]*", text) and '"' in text else json.dumps(text)


def sequence(key: str, items: Sequence[str]) -> Iterator[str]:
    """Yields the YAML lines of `key` and its list, on one line if it fits; none if it is empty."""
    flow = f"{key}: [{', '.join(map(scalar, items))}]"
    if items and len(flow) <= _WIDTH and not re.search(r"[\[\]{},?:\"']", "".join(items)):
        yield flow
    elif items:
        yield from (f"{key}:", *(f"  - {scalar(item)}" for item in items))


def _returns(returns: Sequence[str]) -> Iterator[str]:
    if len(returns) > 1:
        yield from ("returns:", *(f"  - {scalar(text)}" for text in returns))
    else:
        yield f"returns: {scalar(returns[0]) if returns else '[]'}"
