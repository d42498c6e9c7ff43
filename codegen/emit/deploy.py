"""Wrapper ops and guards in C++, for a process that has no Python."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from codegen.emit import cpp
from codegen.emit.plan import Plan
from codegen.files.escaping import cpp_comment, cpp_string
from codegen.files.manager import FileManager


@dataclass(frozen=True)
class DeployShim:
    """One op's C++: the function that its guards run or a comment, and what to register."""

    identifier: str
    rule: str
    registrations: Sequence[str] = ()


def write_sources(
    files: FileManager,
    plans: Sequence[Plan],
    name: str,
    shards: int,
    rule_of: Callable[[Plan], str],
) -> None:
    """Writes `cpp/deploy/`: wrapper ops and guards in `shards` files, and their runtime."""
    base = {"namespace": cpp.namespace(name)}
    files.write_sharded(
        "cpp/deploy/Shims.cpp",
        [plan for plan in plans if plan.wrap or plan.guard or plan.effect],
        key_fn=lambda plan: plan.op.name,
        env_callable=lambda plan: {"shims": [shim(plan, rule_of)]},
        num_shards=shards,
        sharded_keys=("shims",),
        base_env=base,
        template="cpp/deploy/Shims.cpp.jinja",
    )
    for filename in ("Deploy.h", "Deploy.cpp"):
        files.write_with_template(
            f"cpp/deploy/{filename}", f"cpp/deploy/{filename}.jinja", base.copy
        )


def shim(plan: Plan, rule_of: Callable[[Plan], str]) -> DeployShim:
    """Returns the C++ of an op's wrapper ops and guards, with a comment for what needs Python."""
    op, wrapper = plan.op, f"fakegen::{plan.identifier}"
    heading = f"// {cpp_comment(str(op.schema))}"
    if plan.wrap and plan.wrap.function:
        return DeployShim(
            plan.identifier, f"{heading}\n// It needs Python: it is a Python function."
        )
    if plan.wrap and (plan.wrap.autocast or plan.wrap.uniform):
        return DeployShim(
            plan.identifier, f"{heading}\n// It needs Python: its wrapper op does more than call."
        )
    left_out, registrations = _list(plan.returned_arguments), []
    if plan.wrap:
        fields = (cpp_string(wrapper + plan.wrapper_signature), cpp_string(op.name), left_out)
        flags = (str(flag).lower() for flag in (plan.replays_random, plan.wrap.copy))
        registrations.append(_struct("Wrapper", *fields, *flags, "{}"))
    if plan.is_ordered and plan.written_positions:
        schema = cpp_string(f"{wrapper}__once{plan.once_signature}")
        called = (cpp_string(wrapper), "{}") if plan.wrap else (cpp_string(op.name), left_out)
        written = _list(plan.written_positions)
        registrations.append(_struct("Wrapper", schema, *called, "false", "false", written))
    if not plan.guard:
        return DeployShim(plan.identifier, heading, registrations)
    if op.python and not op.has_rule:
        note = "// Its guard needs Python: its rule is a Python function."
        return DeployShim(plan.identifier, f"{heading}\n{note}", registrations)
    schemas = [f"{wrapper}__check_arguments({plan.guard_arguments}) -> ()"]
    if plan.checks_results or plan.checks_writes:
        parameters = ", ".join(filter(None, (plan.guard_arguments, plan.guard_results)))
        schemas.append(f"{wrapper}__check_results({parameters}) -> ()")
    names = (cpp_string(op.name), cpp_string(wrapper if plan.wrap else op.name))
    rest = f"{plan.identifier}, {_list(plan.guarded_positions)}, {left_out}"
    registrations += [_struct("Guard", cpp_string(schema), *names, rest) for schema in schemas]
    return DeployShim(plan.identifier, cpp.guard_function(plan, rule_of), registrations)


def _list(numbers: Iterable[int]) -> str:
    return f"{{{', '.join(map(str, numbers))}}}"


def _struct(name: str, first: str, *rest: str) -> str:
    return f"{name}{{{first},\n{' ' * (len(name) + 9)}{', '.join(rest)}}}"
