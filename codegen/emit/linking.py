"""Takes from the runtime's modules only the definitions that generated code reaches.

Statements go too. `absent` holds the expressions that are false or empty for a whole spec, such as
`entry.wrapper`, and an `if` or a `for` on one of those is left out with all that only it uses.

A runtime module keeps its name in a package, except for the `_TORCH_PARTS`.
"""

import ast
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from codegen.files.resources import PACKAGE

_WIDTH = 88
#: These are written into a package's `_torch`. Every package needs the first two, and whether it
#: needs the last is known only from its rules' code, which is written after its files are chosen.
_TORCH_PARTS = ("_torch_checks", "_torch_decomposition", "_torch_rules")


class Import(NamedTuple):
    """`from source import name`, or `import name` if there is no source."""

    source: str
    name: str


@dataclass(frozen=True)
class Definition:
    """A top-level statement, with the comments above it."""

    text: str
    #: The names that it reads, and `name.attribute` for each attribute of a name.
    uses: frozenset[str]
    is_assignment: bool


@dataclass(frozen=True)
class Module:
    """A parsed module: its docstring, and its imports and definitions by the name they bind."""

    docstring: str
    imports: Mapping[str, Import]
    definitions: Mapping[str, Definition]

    def updated(self, other: "Module") -> "Module":
        """Returns this module with the names of `other` added. Those replace its own."""
        imports = {n: i for n, i in self.imports.items() if n not in other.definitions}
        definitions = {n: d for n, d in self.definitions.items() if n not in other.imports}
        return replace(
            self,
            imports={**imports, **other.imports},
            definitions={**definitions, **other.definitions},
        )


def parse(source: str) -> Module:
    """Splits source into a Module. Raises ValueError on a statement that defines no name."""
    lines, docstring = source.split("\n"), ""
    imports: dict[str, Import] = {}
    definitions: dict[str, Definition] = {}
    end = 0
    for node in ast.parse(source).body:
        start, end = end, node.end_lineno or 0
        text = "\n".join(lines[start:end]).strip("\n")
        match node:
            case ast.Expr():
                docstring = text
            case ast.Import(names=names):
                imports |= {alias.name: Import("", alias.name) for alias in names}
            case ast.ImportFrom(module=module, names=names, level=level):
                origin = "." * level + (module or "")
                imports |= {alias.name: Import(origin, alias.name) for alias in names}
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                definitions[name] = Definition(text, _uses(node), False)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                definitions[name] = Definition(text, _uses(node), True)
            case _:
                raise ValueError(f"the runtime may only import and define, not: {text}")
    return Module(docstring, imports, definitions)


def _uses(statement: ast.AST) -> frozenset[str]:
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    dotted = (f"{a.value.id}.{a.attr}" for a in attributes if isinstance(a.value, ast.Name))
    # A class's fields and methods' parameters may share a name with what its other methods use.
    shadowed = local if isinstance(statement, ast.FunctionDef) else set()
    return frozenset({name.id for name in names} - shadowed | set(dotted))


@functools.cache
def runtime_module(name: str, absent: frozenset[str] = frozenset()) -> Module:
    """Returns a module of the runtime, without the statements that need what is `absent`."""
    module = _read(name, absent)
    if name == "_torch":
        for part_name in _TORCH_PARTS:
            part = _read(part_name, absent)
            imports = {n: each for n, each in part.imports.items() if each.source != "._torch"}
            module = module.updated(replace(part, imports=imports))
    return module


def _read(name: str, absent: frozenset[str]) -> Module:
    """Parses one file of the runtime, without dead statements and with `_torch` for its parts."""
    source = (PACKAGE / "runtime" / f"{name}.py").read_text(encoding="utf-8")
    source = re.sub(rf"\b({'|'.join(_TORCH_PARTS)})\b", "_torch", source)
    dead = [node for node in ast.walk(ast.parse(source)) if _is_dead(node, absent)]
    numbers = {n for node in dead for n in range(node.lineno, node.end_lineno + 1)}  # type: ignore[attr-defined]
    lines = enumerate(source.split("\n"), start=1)
    return parse("\n".join(line for number, line in lines if number not in numbers))


def _is_dead(node: ast.AST, absent: frozenset[str]) -> bool:
    """Whether a statement tests or loops over what is absent, or holds only such statements."""
    match node:
        case ast.If(test=ast.BoolOp(op=ast.And(), values=needed), orelse=[]):
            pass
        case ast.If(test=test, orelse=[]) | ast.For(iter=test, orelse=[]):
            needed = [test]
        case ast.With():
            needed = []
        case _:
            return False
    lacks = any(ast.unparse(each) in absent for each in needed)
    return lacks or all(_is_dead(statement, absent) for statement in node.body)


def link(
    roots: Iterable[tuple[str, str]], own: Mapping[str, Module], absent: frozenset[str]
) -> dict[str, str]:
    """The text of each module that `roots` reach, by name. A root is a module and a name in it.

    A module of `own` takes the place of the runtime's.
    """
    reached: dict[str, set[str]] = {}
    pending = list(roots)
    while pending:
        home, name = pending.pop()
        module = own.get(home) or runtime_module(home, absent)
        names = reached.setdefault(home, set())
        if name in names:
            continue
        names.add(name)
        first, _, attribute = name.partition(".")
        source = module.imports[first].source if first in module.imports else ""
        if name in module.definitions:
            pending += ((home, used) for used in module.definitions[name].uses)
        elif source == "." and attribute:
            pending.append((first, attribute))
        elif source.startswith("._") and not attribute:
            pending.append((source[1:], name))
    return {
        home: text_of(own.get(home) or runtime_module(home, absent), names)
        for home, names in sorted(reached.items())
    }


def reach(module: Module, roots: Iterable[str]) -> set[str]:
    """`roots`, and the names that they use through the module's definitions."""
    names, pending = set[str](), list(roots)
    while pending:
        if (name := pending.pop()) not in names:
            names.add(name)
            pending += module.definitions[name].uses if name in module.definitions else ()
    return names


def text_of(module: Module, names: set[str], more_imports: Sequence[str] = ()) -> str:
    """The module with only these names, spaced as black would."""
    imports = import_lines(each for name, each in module.imports.items() if name in names)
    text = "\n\n".join(filter(None, (module.docstring, imports, "\n".join(more_imports))))
    previous = None
    for name, definition in module.definitions.items():
        if name in names:
            is_tight = definition.is_assignment and (not previous or previous.is_assignment)
            if not is_tight:
                blank_lines = 2
            else:
                blank_lines = 0 if previous else 1
            text += "\n" * (blank_lines + 1) + definition.text
            previous = definition
    return text + "\n"


def import_lines(imports: Iterable[Import]) -> str:
    """Returns the import statements, grouped and sorted as isort would."""

    def section(each: Import) -> int:
        top = (each.source or each.name).partition(".")[0]
        return 0 if top in sys.stdlib_module_names else 1 if top else 2

    def order(each: Import) -> tuple[object, ...]:
        kind = 0 if each.name.isupper() else 1 if each.name[0].isupper() else 2
        return section(each), each.source, kind, each.name.lower()

    sections = itertools.groupby(sorted(set(imports), key=order), section)
    return "\n\n".join("\n".join(_statements(group)) for _, group in sections)


def _statements(imports: Iterable[Import]) -> Iterator[str]:
    for source, group in itertools.groupby(imports, lambda each: each.source):
        names = [each.name for each in group]
        if not source:
            yield from (f"import {name}" for name in names)
        elif len(line := f"from {source} import {', '.join(names)}") <= _WIDTH:
            yield line
        else:
            yield "\n".join([f"from {source} import (", *(f"    {n}," for n in names), ")"])
