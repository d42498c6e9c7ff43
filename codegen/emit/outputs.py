"""A spec in, every output named to a FileManager."""

import functools

from codegen.diagnostics.policy import Policy
from codegen.emit import cpp, deploy, python, standalone
from codegen.emit.plan import make_plans
from codegen.files.manager import FileManager
from codegen.spec.model import Spec


def write_all(
    files: FileManager, spec: Spec, policy: Policy, name: str, shards: int | None
) -> list[str]:
    """With no `shards`, a standalone module. Returns what that leaves out."""
    plans = make_plans(spec, policy)
    if shards is None:
        standalone.write_module(files, spec, plans, name)
        return list(standalone.left_out(spec, plans, name))
    # A Meta kernel and a C++ guard hold the same function.
    rule_of = functools.cache(cpp.rule_function)
    cpp.write_sources(files, plans, name, shards, rule_of)
    deploy.write_sources(files, plans, name, shards, rule_of)
    python.write_package(files, spec, plans, name, shards)
    files.write_outputs(f"{name.upper()}_OUTPUTS", "outputs.cmake")
    return []
