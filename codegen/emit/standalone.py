"""One plain module of fakes, for a library to ship as its own."""

import ast
import re
from collections.abc import Iterator, Sequence

from codegen.emit import python
from codegen.emit.plan import Plan
from codegen.emit.python_writer import PythonWriter, spelling
from codegen.files.escaping import python_string
from codegen.files.manager import FileManager
from codegen.spec import tree
from codegen.spec.model import Spec

#: The package's primitives are reused, with public names for what they take from its other modules.
_PUBLIC = {
    **{"_torch.is_known": "statically_known_true", "_torch.holds_or_false": "guard_or_false"},
    **{"_torch.if_then_else(test, ": "test.__sym_ite__(", "_symbolic.": "torch."},
    "Refusal": "RuntimeError",
}
_PLAIN = """
def dynamic(min: int = 0, max: int | None = None) -> int:
    size = torch.library.get_ctx().new_dynamic_size()
    torch._check(size >= min)
    torch._check(max is None or size <= max)
    return size

def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b if b > 0 else -(-a // b)

@contextlib.contextmanager
def naming(op: str) -> Any:
    try:
        yield
    except (RuntimeError, IndexError) as error:
        error.args = (f"{op}: {error}",)
        raise

def require(condition: bool, text: str) -> None:
    torch._check(condition, lambda: text)

def call_own(function: str, /, *args: object, **kwargs: object) -> Any:
    return pkgutil.resolve_name(function)(*args, **kwargs)
"""
_IMPORTS = (
    {
        **{module: f"import {module}" for module in ("contextlib", "functools", "math", "pkgutil")},
        **dict.fromkeys(("Callable", "Sequence"), "from collections.abc import "),
        **dict.fromkeys(("Any", "TypeVar"), "from typing import "),
    },
    {
        **{"torch": "import torch", "Tensor": "from torch import "},
        **dict.fromkeys(
            ("guard_or_false", "statically_known_true"),
            "from torch.fx.experimental.symbolic_shapes import ",
        ),
    },
)
#: By failure rule, the change to a library that makes a twin unnecessary.
_CHANGES = {
    "catch-all-reads-data": "register its kernel for each backend, not as a catch-all",
    "size-passed-as-int": "declare its sizes as SymInt",
    "undeclared-mutation": "declare its writes with Tensor(a!)",
    "undeclared-alias": "return a copy, not an argument or a view of one",
    "unaligned-result": "return a tensor that starts at the start of its storage",
    "lost-gradient": "register its backward with torch.library.register_autograd",
    "autocast-dependent": "register an autocast rule, or turn autocast off in its kernel",
    "unsteady-result": "give its result one rank and layout, also when it is empty",
    "hidden-effect": "make it return or write a tensor that the caller uses",
}


class _Writer(PythonWriter):
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def check(self, statement: tree.Check) -> str:
        verb = "was inferred only where" if statement.key == "domain" else "needs"
        message = python_string(f"{self._prefix}{verb} {statement.text}")
        return f"torch._check({self.text(statement.condition)}, lambda: {message})"

    def no_case(self) -> str:
        return f"raise NotImplementedError({python_string(f'{self._prefix}no case matches')})"


def left_out(spec: Spec, plans: Sequence[Plan]) -> Iterator[str]:
    """What a plain fake cannot repair, each with the change that would let it."""
    for plan in plans:
        changes = [_CHANGES[flag] for flag in plan.op.flagged if flag in _CHANGES]
        if plan.wrap and plan.wrap.function:
            yield f"{plan.wrap.function}: register it as the custom op {plan.wrap.schema}"
        elif plan.wrap or plan.effect:
            twin = f"define it as {plan.op.fake_schema}, with a kernel for each backend"
            yield f"{plan.op.name}: {'; '.join(changes) or twin}"
        elif plan.fake and not (plan.op.has_rule or plan.op.python):
            yield f"{plan.op.name}: give its entry a rule"
    yield from (f"{name}: `{key}` needs the generated package" for key, name in spec.shims)


def write_module(files: FileManager, spec: Spec, plans: Sequence[Plan], name: str) -> None:
    library = _definitions(python.runtime_files()["_primitives.py"])
    library |= {
        spelling(builtin): python.helper(builtin, _Writer(), "") for builtin in python.HELPERS
    }
    library |= _definitions(_PLAIN)
    plain = (p for p in plans if p.fake and not p.wrap and (p.op.has_rule or p.op.python))
    fakes = [_fake(plan, library) for plan in plain]
    used = _names(fakes, library)
    groups = [
        *(_imports(group, used) for group in _IMPORTS),
        [f"import {m}  # noqa: F401" for m in spec.imports],
    ]
    head = "\n\n".join(['"""Fake kernels."""', *("\n".join(group) for group in groups if group)])
    helpers = [code for each, code in library.items() if each in used]
    files.write(f"{name}.py", lambda: "\n\n\n".join([head, *helpers, *fakes]) + "\n")


def _names(codes: Sequence[str], library: dict[str, str]) -> set[str]:
    """Those that `codes` use, themselves or through the `library`."""
    used, pending = set[str](), list(codes)
    while pending:
        new = {n.id for n in ast.walk(ast.parse(pending.pop())) if isinstance(n, ast.Name)} - used
        used |= new
        pending += (library[each] for each in new if each in library)
    return used


def _fake(plan: Plan, library: dict[str, str]) -> str:
    schema, name = plan.op.schema, python_string(plan.op.name)
    signature = python_string(schema.definition.removeprefix(schema.op))
    defined = (
        [f"torch.library.define({name}, {signature})\n\n"]
        if plan.op.define and not plan.op.dispatch
        else []
    )
    function = python.function(plan, _Writer(f"{plan.op.name}: "))
    helpers = (library.get(each, "") for each in _names([function], library) - {"dynamic"})
    if any(re.search("_check|raise |broadcast_shapes", helper) for helper in helpers):
        function = f"@naming({name})\n{python.function(plan, _Writer())}"
    return "\n".join([*defined, f"@torch.library.register_fake({name})", function])


def _definitions(source: str) -> dict[str, str]:
    for private, public in _PUBLIC.items():
        source = source.replace(private, public)
    found, lines = {}, source.splitlines()
    for node in ast.parse(source).body:
        if not isinstance(node, (ast.Import, ast.ImportFrom, ast.Expr)):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            name = getattr(node, "name", None) or re.findall(r"\w+", lines[first - 1])[0]
            found[name] = "\n".join(lines[first - 1 : node.end_lineno])
    return found


def _imports(group: dict[str, str], used: set[str]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for name, line in group.items():
        if name in used:
            lines.setdefault(line, []).extend([name] * line.endswith(" "))
    return [line + ", ".join(names) for line, names in lines.items()]
