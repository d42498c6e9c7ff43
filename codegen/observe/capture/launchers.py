"""Finds, in a library's source, the functions that launch Triton kernels and are no ops.

Nothing is imported. A name stands for the definitions of that name in its own module, or below
the module that it is imported from, and else anywhere in the package.
"""

import ast
import functools
import importlib.util
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.diagnostics.stacks import place

#: A function that is given to one of these, or decorated with one, is part of an op.
_REGISTRATION = re.compile(r"(custom_op|triton_op|impl|register_kernel|register_autograd)\b")
#: Other compilers have a `jit` too.
_JIT = ("jit", "triton.jit", "gluon.jit")
#: Outside the audited modules, only such files are parsed. A large library has thousands.
_RELEVANT = re.compile(rb"triton|custom_op|torch\.library")


@dataclass(frozen=True, eq=False)
class _Definition:
    """A module's function or `autograd.Function`, or a method of any other class."""

    module: str
    name: str
    path: Path
    node: ast.FunctionDef | ast.ClassDef
    #: Whether its text has `](`, as a launch does. That spares most functions a walk.
    may_launch: bool

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        return _names(self.node)

    @property
    def decorators(self) -> list[str]:
        return [_callee(decorator) for decorator in self.node.decorator_list]

    @property
    def is_kernel(self) -> bool:
        written = (ast.unparse(each).partition("(")[0] for each in self.node.decorator_list)
        return "jit" in self.decorators and any(each in _JIT for each in written)

    @property
    def has_launch(self) -> bool:
        """Whether it has a call of the form `kernel[grid](...)`."""
        calls = (node for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return self.may_launch and any(isinstance(call.func, ast.Subscript) for call in calls)


class _Source:
    """The definitions of some files, and which of them use which."""

    def __init__(self, files: Iterable[tuple[str, Path, str]]) -> None:
        self.definitions: list[_Definition] = []
        self._named: dict[str, list[_Definition]] = defaultdict(list)
        self._origins: dict[tuple[str, str], str] = {}
        registered = []
        for module, path, text in files:
            try:
                tree, lines = ast.parse(text), text.split("\n")
            except (SyntaxError, ValueError):  # a template, or code for another Python
                continue
            for each in (node for node in tree.body if isinstance(node, ast.ImportFrom)):
                self._origins |= {(module, a.name): each.module or "" for a in each.names}
            for name, node in _definitions(tree.body):
                may_launch = any("](" in line for line in lines[node.lineno - 1 : node.end_lineno])
                self.definitions.append(found := _Definition(module, name, path, node, may_launch))
                self._named[name].append(found)
            for call in ast.walk(tree) if _REGISTRATION.search(text) else ():
                if isinstance(call, ast.Call) and _REGISTRATION.search(_callee(call)):
                    registered.append((module, _names(*call.args, *call.keywords)))
        self.ops = {d for d in self.definitions if any(map(_REGISTRATION.search, d.decorators))}
        self.ops.update(*(self.resolved(module, names) for module, names in registered))

    def resolved(self, module: str, names: Iterable[str]) -> Iterator[_Definition]:
        """Yields the definitions that these names may refer to in `module`."""
        for name in names:
            found, origin = self._named.get(name, []), self._origins.get((module, name))
            own = [each for each in found if each.module == module]
            yield from own or [d for d in found if f".{origin}." in f".{d.module}."] or found

    def reached(self, roots: Iterable[_Definition]) -> set[_Definition]:
        """Returns `roots`, and all the definitions that they use."""
        seen, pending = set[_Definition](), list(roots)
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += self.resolved(each.module, each.mentions)
        return seen

    def kernels_of(self, function: _Definition) -> set[str]:
        """Returns the names of the kernels that the function itself launches."""
        if function.is_kernel or not function.has_launch:
            return set()
        used = self.resolved(function.module, function.mentions)
        return {each.name for each in used if each.is_kernel}


def findings(modules: Sequence[str]) -> list[Finding]:
    """Returns a note for each launcher of these modules that no op reaches.

    An `autograd.Function` stands for the launchers that it uses, because it would be the op.
    """
    source = _Source(_files(modules))
    inside_ops = source.reached(source.ops)
    launchers = {d: k for d in source.definitions if (k := source.kernels_of(d))}
    classes = (d for d in source.definitions if isinstance(d.node, ast.ClassDef))
    used = {each: source.reached([each]) & launchers.keys() for each in classes}
    covered = set[_Definition]().union(*used.values())
    used |= {each: {each} for each in launchers if each not in covered}
    found = []
    for each in source.definitions:
        if used.get(each) and each not in inside_ops and _is_among(each.module, modules):
            first, *others = sorted({name for one in used[each] for name in launchers[one]})
            found.append(
                rule("unregistered-launcher").finding(
                    place(str(each.path), each.node.lineno),
                    function=f"{each.module}.{each.name}",
                    called=f"{first} and {len(others)} more" if others else first,
                )
            )
    return found


def _is_among(module: str, modules: Sequence[str]) -> bool:
    return any(f"{module}.".startswith(f"{each}.") for each in modules)


def _files(modules: Sequence[str]) -> Iterator[tuple[str, Path, str]]:
    """Yields (module, path, text) from the modules' whole top-level packages.

    A kernel or an op may be defined anywhere in those.
    """
    for package in dict.fromkeys(module.partition(".")[0] for module in modules):
        texts = [(module, path, path.read_bytes()) for module, path in _paths(package)]
        if not any(b"triton" in text for _, _, text in texts):
            continue
        for module, path, text in texts:
            if _is_among(module, modules) or _RELEVANT.search(text):
                yield module, path, text.decode("utf-8-sig", "replace")


def _paths(package: str) -> Iterator[tuple[str, Path]]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return
    if spec and spec.submodule_search_locations:
        for folder in map(Path, spec.submodule_search_locations):
            for path in filter(Path.is_file, sorted(folder.rglob("*.py"))):
                name = ".".join([package, *path.relative_to(folder).with_suffix("").parts])
                yield name.removesuffix(".__init__"), path
    elif spec and spec.origin and spec.origin.endswith(".py"):
        yield package, Path(spec.origin)


def _definitions(body: Iterable[ast.AST]) -> Iterator[tuple[str, ast.FunctionDef | ast.ClassDef]]:
    for node in body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            if any(_callee(base).endswith("Function") for base in node.bases):
                yield node.name, node
            else:
                yield from ((f"{node.name}.{name}", each) for name, each in _definitions(node.body))
        elif isinstance(node, (ast.If, ast.Try, ast.ExceptHandler)):
            yield from _definitions(ast.iter_child_nodes(node))


def _callee(node: ast.AST) -> str:
    """Returns the last name of `a.b`, `a.b(...)` or `a.b(...)(...)`."""
    while isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _names(*roots: ast.AST) -> frozenset[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return frozenset(_callee(n) for n in nodes if isinstance(n, (ast.Name, ast.Attribute)))
