"""What torch and the generated packages have registered for an op."""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from codegen.observe.private.lookup import _C, _custom_ops, _find, _has_kernel, _Library, _registry
from codegen.runtime import _torch
from codegen.runtime._state import NAME, State, shared
from codegen.spec.model import Wrap
from codegen.spec.schema_parser import parse_schema


def schema_text(op: Any) -> str:
    """Returns an op's schema as text that parses.

    torch prints the default `[1, 1]` as `1` even where that does not parse back.
    """
    text = str(op._schema)
    for argument in op._schema.arguments:
        if isinstance(default := argument.default_value, list) and default:
            short = rf"(\[\]\?? {re.escape(argument.name)}=)-?\d+(?=[,)])"
            text = re.sub(short, rf"\g<1>{default}", text)
    return text


def name_of(op: Any) -> str:
    """Returns an op's qualified name, with its overload."""
    return str(op._name)


def is_composite(name: str) -> bool:
    """Returns whether the op is a composite op (`CompositeImplicitAutograd`)."""
    return bool(_has_kernel(name, "CompositeImplicitAutograd"))


def has_fake(name: str) -> bool:
    """Returns whether the op has a Python fake or a Meta kernel.

    A `custom_op`'s Meta kernel does not count: each has one, if only one that raises.
    """
    return bool(python_fake(name)) or (name not in _custom_ops and _has_kernel(name, "Meta"))


def _state() -> State:
    return shared() if NAME in sys.modules else State()


def has_wrapper(name: str) -> bool:
    """Returns whether a generated package has wrapped this op or function."""
    return name in _state().originals


def wrapper_op(name: str) -> Any:
    """Returns the wrapper op that a generated package has registered for `name`, or None."""
    return _state().twins.get(name)


def registered_wrap(name: str) -> Wrap | None:
    """Returns the schema and flags of the wrapper op that is registered for `name`, or None."""
    if (op := wrapper_op(name)) is None:
        return None
    registered = getattr(op, "wrapper", None)
    kept = ("random", "uniform", "copy", "exact_strides", "backward_writes")
    flags: dict[str, Any] = {flag: getattr(registered, flag, False) for flag in kept}
    return Wrap(parse_schema(schema_text(op)), **flags)


def undecided() -> set[str]:
    """Returns the ops whose generated fakes have left a branch to a guard."""
    return _state().undecided


def has_autocast_rule(name: str) -> bool:
    """Returns whether the op has an autocast kernel for the CPU or CUDA."""
    return any(_has_kernel(name, f"Autocast{device}") for device in ("CPU", "CUDA"))


def may_run_on_meta(name: str) -> bool:
    """Returns whether the op has a kernel for all backends, which could serve as its fake."""
    keys = ("ExplicitAutograd", "ExplicitAutogradNonFunctional", "ImplicitAutograd")
    return any(_has_kernel(name, f"Composite{key}") for key in keys)


def has_python_kernel(name: str) -> bool:
    """Returns whether a CPU, CUDA or composite kernel of the op was registered from Python."""
    kernels = r"^(CPU|CUDA|Composite\w+)(\[alias\])?: registered at (.*\.py|/dev/null|<.*>):"
    return bool(re.search(kernels, _C._dispatch_dump(name), re.MULTILINE))


def has_effects(name: str) -> bool:
    """Returns whether torch already keeps the op's calls, in order."""
    wrapper = wrapper_op(name)
    return _torch.has_effects(name_of(wrapper) if wrapper else name)


@contextlib.contextmanager
def replaced_fake(name: str, fake: Callable[..., Any]) -> Iterator[None]:
    """Makes `fake` the op's fake for the length of the block."""
    library = _Library(name.partition("::")[0], "FRAGMENT")
    handle = _registry.find(name).fake_impl.register(
        fake, __package__, library, allow_override=True
    )
    try:
        yield
    finally:
        handle.destroy()
        library._destroy()


def definition(name: str) -> tuple[str, int]:
    """Returns the file and the line that define an op."""
    kernel = getattr(_custom_ops.get(name), "_init_fn", None)
    if (code := getattr(kernel, "__code__", None)) is not None:
        return code.co_filename, code.co_firstlineno
    found = re.search(r"debug: registered at (.*):(\d+)", _C._dispatch_dump(name))
    return (found[1], int(found[2])) if found else ("", 0)


def op_names() -> set[str]:
    """Returns the qualified name of every op in the dispatcher."""
    return set(_find("torch._C", "_dispatch_get_all_op_names")._dispatch_get_all_op_names())


def devices_of(name: str) -> list[str]:
    """Returns those of "cpu" and "cuda" on which the op may run."""
    own = [device for device in ("cpu", "cuda") if _has_kernel(name, device.upper())]
    # A kernel at one of these keys serves any device, unless the op has a device's own kernel.
    leads = not own and any(
        _has_kernel(name, k) for k in ("AutogradCPU", "Autograd", "BackendSelect")
    )
    return ["cpu", "cuda"] if leads or may_run_on_meta(name) else own


def python_fake(name: str) -> Any:
    """Returns the Python function that is the op's fake, or None."""
    kernels = _registry.find(name).fake_impl.kernels
    if name in _custom_ops and len(kernels) == 1:
        return _custom_ops[name]._abstract_fn
    fake: Any = kernels[-1].func if kernels else None
    is_wrapped = getattr(fake, "__qualname__", "").startswith("_check_pystubs_once")
    return inspect.getclosurevars(fake).nonlocals["func"] if is_wrapped else fake
