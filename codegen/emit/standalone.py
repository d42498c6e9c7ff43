"""One plain module of fakes and of ops for functions, for a library to ship as its own."""

import re
import symtable
from collections.abc import Iterator, Sequence

from codegen.emit import linking, python, standalone_ops
from codegen.emit.linking import Module
from codegen.emit.plan import Plan
from codegen.emit.python_writer import PythonWriter
from codegen.files.escaping import python_string
from codegen.files.manager import FileManager
from codegen.spec import tree
from codegen.spec.model import Spec

#: By failure rule, the change to a library that makes a wrapper op unnecessary.
_CHANGES = {
    "catch-all-reads-data": "register its kernel for each backend, not as a composite one",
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


def calls_to_replace(plans: Sequence[Plan], name: str) -> Iterator[str]:
    """A line for each function that the module `name` defines an op for."""
    for plan, op in _function_ops(plans).items():
        yield f"{plan.wrap and plan.wrap.function}: call {name}.{op} in its place"


def left_out(spec: Spec, plans: Sequence[Plan]) -> Iterator[str]:
    """What a plain fake cannot repair, each with the change that would let it."""
    ops = _function_ops(plans)
    for plan in (plan for plan in plans if plan not in ops):
        changes = [_CHANGES[flag] for flag in plan.op.flagged if flag in _CHANGES]
        if plan.wrap and plan.wrap.function:
            change = f"register it as the custom op {plan.wrap.schema}"
            yield f"{plan.wrap.function}, which {standalone_ops.obstacle(plan)}: {change}"
        elif plan.wrap or plan.effect:
            general = f"define it as {plan.op.fake_schema}, with a kernel for each backend"
            yield f"{plan.op.name}: {'; '.join(changes) or general}"
        elif plan.op.corrects is not None:
            parts = " and ".join(plan.op.corrects) or "errors"
            yield (
                f"{plan.op.name}: correct the {parts} of its own fake as the rule does, "
                "or delete the entry's `corrects` to replace that fake"
            )
        elif plan.fake and not (plan.op.has_rule or plan.op.python):
            yield f"{plan.op.name}: give its entry a rule"
    yield from (f"{shim}: `{key}` needs the generated package" for key, shim in spec.shims)


def _function_ops(plans: Sequence[Plan]) -> dict[Plan, str]:
    """The wrapped functions that the module defines an op for, each with its name there."""
    wrapped = (plan for plan in plans if plan.wrap and plan.wrap.function)
    return standalone_ops.public_names([p for p in wrapped if not standalone_ops.obstacle(p)])


def write_module(files: FileManager, spec: Spec, plans: Sequence[Plan], name: str) -> None:
    """Writes the one file of `--standalone`, with each entry that needs no generated package."""
    plain = [p for p in plans if p.fake and not p.wrap and (p.op.has_rule or p.op.python)]
    plain = [plan for plan in plain if plan.op.corrects is None]

    def text() -> str:
        library = python.rule_library(_Writer(), docs=False)
        library = library.updated(linking.runtime_module("_plain"))
        fakes = [_fake(plan, library) for plan in plain]
        ops = _function_ops(plans)
        fakes += (standalone_ops.definitions(plan, public) for plan, public in ops.items())
        used = set[str]().union(*(_globals_in(text) for text in fakes))
        used = linking.reach(library, used)
        module = Module(_header([*plain, *ops], used), library.imports, library.definitions)
        imports = [f"import {each}  # noqa: F401" for each in spec.imports]
        return "\n\n".join([linking.text_of(module, used, imports), *(f"{f}\n" for f in fakes)])

    files.write(f"{name}.py", text)


def _globals_in(code: str) -> set[str]:
    """The names that the code reads, apart from each function's own variables."""
    found, pending = set[str](), [symtable.symtable(code, "<standalone>", "exec")]
    while pending:
        table = pending.pop()
        found |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        pending += table.get_children()
    return found


def _header(plans: Sequence[Plan], used: set[str]) -> str:
    """The docstring, with the oldest torch that the module works on."""
    if any(plan.wrap for plan in plans):
        return '"""Custom ops for functions, and fake kernels. They need torch 2.9 or newer."""'
    reason = ""
    if "guard_or_false" in used:
        reason = "a rule reads the order of strides"
    elif any(set(plan.op.flagged) - {"missing-fake-kernel"} for plan in plans):
        reason = "some replace a fake"
    needs = f"2.8 or newer, because {reason}" if reason else "2.6 or newer"
    return f'"""Fake kernels. They need torch {needs}."""'


def _may_have_fake(plan: Plan) -> bool:
    return not (plan.op.define and not plan.op.dispatch)


def _fake(plan: Plan, library: Module) -> str:
    schema, name = plan.op.schema, python_string(plan.op.name)
    function = python.function(plan, _Writer(f"{plan.op.name}: "))
    used = linking.reach(library, python.Function(function).uses - {"dynamic"})
    helpers = (library.definitions[each].text for each in used & library.definitions.keys())
    if any(
        re.search("_check|raise |broadcast_shapes|empty_permuted", helper) for helper in helpers
    ):
        function = f"@naming({name})\n{python.function(plan, _Writer())}"
    if _may_have_fake(plan):
        return f"@torch.library.register_fake({name}, **REPLACE)\n{function}"
    signature = python_string(schema.definition.removeprefix(schema.op))
    definition = f"torch.library.define({name}, {signature})"
    return f"{definition}\n\n\n@torch.library.register_fake({name})\n{function}"
