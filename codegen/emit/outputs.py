"""A spec in, every output named to a FileManager."""

import functools

from codegen.diagnostics.policy import Policy
from codegen.emit import cpp, deploy, python, standalone
from codegen.emit.plan import make_plans
from codegen.files.manager import FileManager
from codegen.spec.model import Spec


def write_all(
    files: FileManager, spec: Spec, policy: Policy, name: str, shards: int | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Names each output to `files`. With no `shards`, that is one standalone module.

    Returns what such a module leaves out, and the calls that its author must replace.
    """
    plans = make_plans(spec, policy)
    if shards is None:
        standalone.write_module(files, spec, plans, name)
        return tuple(standalone.left_out(spec, plans)), tuple(
            standalone.calls_to_replace(plans, name)
        )
    # A Meta kernel and a C++ guard hold the same function.
    rule_of = functools.cache(cpp.rule_function)
    cpp.write_sources(files, plans, name, shards, rule_of)
    deploy.write_sources(files, plans, name, shards, rule_of)
    python.write_package(files, spec, plans, name, shards)
    files.write_outputs(f"{name.upper()}_OUTPUTS", "outputs.cmake")
    return (), ()
