"""Makes edits in the text of a Python file, and leaves the rest of it as it is."""

from collections.abc import Mapping, Sequence
from typing import Any

import libcst as cst
from libcst import matchers
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from codegen.files.source import Location
from codegen.observe.trace.edits import Edit, Kind
from codegen.repair.extraction import Replacements, extracted

#: With no argument, each of these methods gives a tensor of one value.
_REDUCTIONS = ("max", "min", "sum", "argmax", "argmin", "count_nonzero", "prod")
#: Expressions that take a `.` with no parentheses round them.
_ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)


def rewritten(source: bytes, edits: Sequence[Edit]) -> bytes:
    """Returns the file with those of the edits that can be made. Its encoding and line ends stay."""
    try:
        wrapper = MetadataWrapper(cst.parse_module(source))
    except (cst.ParserSyntaxError, UnicodeError):
        return source
    module, places = wrapper.module, wrapper.resolve(PositionProvider)
    numbers: dict[cst.CSTNode, Kind] = {}
    for edit in edits:
        numbers |= dict.fromkeys(_numbers(edit, places), edit.kind)
    # A move shifts the lines that other edits name, so it has a round of its own.
    moves = (extracted(module, places, e.location) for e in edits if e.kind is Kind.MOVE)
    replacements = {} if numbers else next(filter(None, moves), {})
    return module.visit(_Editor(numbers, replacements)).bytes


def _numbers(edit: Edit, places: Mapping[cst.CSTNode, CodeRange]) -> list[cst.CSTNode]:
    """Returns the expressions at the edit's location that make a tensor's number concrete."""
    inside = [node for node, place in places.items() if _is_within(place, edit.location)]
    if edit.kind is Kind.ARGUMENT:
        holders = (cst.Arg, cst.Element, cst.Index)
        values = [node.value for node in inside if isinstance(node, holders)]
        slices = (node for node in inside if isinstance(node, cst.Slice))
        values += (bound for each in slices for bound in (each.lower, each.upper) if bound)
        return [value for value in values if _is_one_integer(value, edit.names)]
    name = "len" if edit.kind is Kind.LENGTH else "int"
    pattern = matchers.Call(matchers.Name(name), [matchers.Arg(keyword=None, star="")])
    calls = [node for node in inside if matchers.matches(node, pattern)]
    exact = [call for call in calls if places[call].start.column == edit.location.column - 1]
    return [] if edit.kind is Kind.MOVE else exact or calls


def _is_within(place: CodeRange, location: Location) -> bool:
    start = location.column - 1
    return place.start.line == location.line and 0 <= place.start.column - start < location.length


def _is_one_integer(node: cst.CSTNode, names: Sequence[str]) -> bool:
    methods = matchers.OneOf(*map(matchers.Name, _REDUCTIONS))
    is_reduction = matchers.matches(node, matchers.Call(matchers.Attribute(attr=methods), []))
    return is_reduction or (isinstance(node, cst.Name) and node.value in names)


class _Editor(cst.CSTTransformer):
    def __init__(self, numbers: Mapping[cst.CSTNode, Kind], replacements: Replacements) -> None:
        self._numbers, self._replacements = numbers, replacements

    def on_leave(self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT) -> Any:
        """Returns the node's replacement, or the node itself if no edit is for it."""
        if original_node in self._replacements:
            return self._replacements[original_node](updated_node)
        if (kind := self._numbers.get(original_node)) is None:
            return updated_node
        node: Any = updated_node
        tensor = node if kind is Kind.ARGUMENT else node.args[0].value
        text = cst.Module([]).code_for_node(tensor)
        text = text if isinstance(tensor, _ATOMS) or tensor.lpar else f"({text})"
        suffix = {Kind.LENGTH: "shape[0]", Kind.TRUNCATED: "long().item()"}.get(kind, "item()")
        return cst.parse_expression(f"{text}.{suffix}")
