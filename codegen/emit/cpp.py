"""The C++ Meta kernels, their registration, and an op author's own definitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from codegen.emit.cpp_signatures import declaration, reference
from codegen.emit.cpp_writer import CppWriter, cpp_type, spelling
from codegen.emit.plan import Plan, run_time_messages
from codegen.files.escaping import cpp_comment
from codegen.files.manager import FileManager
from codegen.spec import tree, types
from codegen.spec.builtin import Builtin
from codegen.spec.derived import DERIVED
from codegen.spec.lowering import derived_body

_WRITER = CppWriter()
_FIXED_FILES = ("Runtime.h", "Runtime.cpp", "Boxed.h", "Derived.h", "Derived.cpp")
#: The failure rules that say an op has a fake already, which is wrong.
_WRONG_FAKE = frozenset({"mismatched-fake-kernel", "fake-kernel-raises", "fake-pins-size"})


@dataclass(frozen=True)
class Helper:
    """A derived built-in as a C++ function, for `Derived.h` and `Derived.cpp`."""

    doc: str
    signature: str
    body: list[str]


def write_sources(
    files: FileManager,
    plans: Sequence[Plan],
    name: str,
    shards: int,
    rule_of: Callable[[Plan], str],
) -> None:
    """Writes the Meta kernels in `shards` files, their runtime and their registration.

    `name` is the package's name, and `rule_of` gives the C++ function of an op's rule.
    """
    base = {"namespace": namespace(name)}
    files.write_sharded(
        "cpp/Kernels.cpp",
        [plan for plan in plans if plan.fake],
        key_fn=lambda plan: plan.op.name,
        env_callable=lambda plan: {"kernels": [meta_kernel(plan, rule_of)]},
        num_shards=shards,
        sharded_keys=("kernels",),
        base_env=base,
        template="cpp/Kernels.cpp.jinja",
    )
    for filename in _FIXED_FILES:
        files.write_with_template(
            f"cpp/{filename}",
            f"cpp/{filename}.jinja",
            lambda: {**base, "helpers": map(_helper, DERIVED), "messages": run_time_messages()},
        )
    registered = [plan for plan in plans if plan.fake and not why_no_meta_kernel(plan)]
    for filename in ("Kernels.h", "RegisterMeta.cpp"):
        files.write_with_template(
            f"cpp/{filename}", f"cpp/{filename}.jinja", lambda: {**base, "plans": registered}
        )
    own = [plan for plan in plans if plan.op.define or plan.op.dispatch or plan.op.cpp]
    for filename in ("Library.h", "RegisterLibrary.cpp"):
        files.write_with_template(
            f"cpp/{filename}",
            f"cpp/{filename}.jinja",
            lambda: {**base, "plans": own, "declaration": declaration, "reference": reference},
        )


def namespace(name: str) -> str:
    """Returns a package's C++ namespace. Each has its own, so that two can be linked together."""
    return f"fakegen_{name}"


def why_no_meta_kernel(plan: Plan) -> str:
    """Returns why the op cannot have a C++ Meta kernel; empty if it can."""
    op = plan.op
    if plan.wrap:
        return "its wrapper op takes the fake, in Python"
    if op.cpp:
        return ""
    return "its rule is a Python function" if op.python and not op.has_rule else op.python_only


def rule_function(plan: Plan) -> str:
    """Returns the op's whole rule as a C++ function."""
    return _function(plan, plan.op.body)


def guard_function(plan: Plan, rule_of: Callable[[Plan], str]) -> str:
    """Returns the C++ function that a guard runs: the rule, without any inferred preconditions."""
    if plan.checks_arguments or not plan.op.has_checks:
        return rule_of(plan)
    body = plan.op.body
    return _function(plan, [s for s in body if not isinstance(s, tree.Check) or s.key == "assume"])


def meta_kernel(plan: Plan, rule_of: Callable[[Plan], str] = rule_function) -> str:
    """Returns the source of the op's Meta kernel, or a comment that says why it has none."""
    if reason := why_no_meta_kernel(plan):
        return f"// {cpp_comment(str(plan.op.schema))}\n// No Meta kernel: {reason}."
    if plan.op.cpp:
        declared = f"void own__{plan.identifier}(Call& call);"
        return f"{declared}\n{_function(plan, plan.op.checks, f'own__{plan.identifier}(call);')}"
    note = "// If the fake that this corrects is in Python, only the Python package replaces it.\n"
    corrects = not _WRONG_FAKE.isdisjoint(plan.op.flagged)
    return (note if corrects else "") + rule_of(plan)


def _function(plan: Plan, body: Sequence[tree.Statement], last: str = "") -> str:
    """`body` as a function that takes only the arguments that it uses off the stack."""
    schema, used = plan.op.fake_schema, tree.names_in(*body)
    lines = [
        f"const auto {_WRITER.name(name)} = "
        f"call.argument<{cpp_type(types.from_schema(argument.type))}>({position});"
        for position, (name, argument) in enumerate(zip(schema.rule_names, schema.arguments))
        if name in used
    ]
    lines += _WRITER.statements(body, are_results=True)
    if last or not plan.op.has_rule:
        lines.append(last or ("call.returns();" if schema.needs_no_fake else "call.no_rule();"))
    head = f"// {cpp_comment(str(schema))}\nvoid {plan.identifier}(Call& call) {{"
    return "\n".join([head, *(f"  {line}" for line in lines), "}"])


def _helper(builtin: Builtin) -> Helper:
    parameters = (f"const {cpp_type(p.type)}& {_WRITER.name(p.name)}" for p in builtin.parameters)
    signature = f"{cpp_type(builtin.result)} {spelling(builtin)}({', '.join(parameters)})"
    body = list(_WRITER.statements(derived_body(builtin), are_results=False))
    return Helper(builtin.doc, signature, body)
