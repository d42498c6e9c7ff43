"""Every use of torch's private API, so that a new torch breaks one module, with one message."""

from __future__ import annotations

import contextlib
import functools
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from codegen.files.errors import FakegenError
from codegen.observe.stacks import first_line
from codegen.process import accelerators
from codegen.spec.schema import Schema
from codegen.spec.schema_parser import parse_schema

TESTED = ("2.13", "2.14")


def _mismatch(what: str) -> FakegenError:
    return FakegenError(
        f"torch {torch.__version__} {what}. torch-fakegen uses private APIs of torch "
        f"{' and '.join(TESTED)}: install one of those, or upgrade torch-fakegen"
    )


def _find(name: str, *attributes: str) -> Any:
    """`module` or `module:object`, which must have `attributes`."""
    try:
        found = pkgutil.resolve_name(name if ":" in name else f"{name}:")
    except (ImportError, AttributeError):
        raise _mismatch(f"has no {name.replace(':', '.')}") from None
    _require(found, name.replace(":", "."), *attributes)
    return found


def _require(owner: Any, name: str, *attributes: str) -> None:
    for attribute in attributes:
        if not hasattr(owner, attribute):
            raise _mismatch(f"has no {name}.{attribute}")


# All are looked up now: later, an error could be taken for a fault of the user's model.
_C = _find(
    "torch._C",
    *("_dispatch_has_kernel_for_dispatch_key", "_dispatch_dump", "_jit_resolve_packet"),
    *("_functorch", "DisableTorchFunction"),
)
_CondOp = _find("torch._higher_order_ops.cond:CondOp")
_OpOverload = _find("torch._ops:OpOverload")
_Packet = _find("torch._ops:OpOverloadPacket")
_Library = _find("torch.library:Library", "_destroy")
_SymNode = _find("torch.fx.experimental.sym_node:SymNode", "guard_int")
_FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor")
_FakeMode = _find(
    "torch._subclasses.fake_tensor:FakeTensorMode", "_maybe_infer_fake_kernel_from_pytree_out"
)
_ShapeEnv = _find(
    "torch.fx.experimental.symbolic_shapes:ShapeEnv",
    *("_log_create_unbacked_symbol", "_log_real_tensor_propagation", "_log_guard"),
)
_NoKernel = _find("torch._subclasses.fake_tensor:UnsupportedOperatorException")
_NEEDS_DATA = (
    _find("torch.fx.experimental.symbolic_shapes:GuardOnDataDependentSymNode"),
    _find("torch._subclasses.fake_tensor:DataDependentOutputException"),
)
_config = _find("torch._functorch.config", "fake_tensor_propagate_real_tensors")
_custom_ops = _find("torch._library.custom_ops:OPDEFS")
_dims = _find("torch.export.dynamic_shapes", "_combine_args", "_tree_map_with_path")
_interned = _find("torch._logging.structured:INTERN_TABLE")
_library = _find("torch.library", "_del_library")
_modes = _find("torch.utils._python_dispatch", "TorchDispatchMode", "_disable_current_modes")
_registry = _find("torch._library.simple_registry:singleton")
_utils = _find(
    "torch._library.utils", "check_aliasing_constraint", "has_fake_kernel", "MutationChecker"
)
_has_kernel = _C._dispatch_has_kernel_for_dispatch_key
PythonPrinter = _find("torch.utils._sympy.printers:PythonPrinter")
allow_in_graph = _find("torch._dynamo:allow_in_graph")
pytree = _find("torch.utils._pytree")

_BUILT_IN = {
    *("aten", "prim", "prims", "profiler", "higher_order", "export", "inductor", "rngprims"),
    *("mkldnn", "mkl", "onednn", "quantized", "_quantized", "debugprims", "fakegen"),
}


@functools.cache
def preload() -> None:
    """Does once what each child would spend a second on, and checks what only instances have."""
    with mock.patch.dict(os.environ, accelerators.GENTLE_CHECK), blaming_the_version():
        mode = fake_mode()
        tensor = mode.from_tensor(torch.empty(3, 4, device="cpu"), static_shapes=False)
        with mode:
            tensor.new_empty((tensor.numel() // 2, tensor.shape[0] + 1))
    _require(tensor, "FakeTensor", "real_tensor")
    _require(torch.ops.aten.add, "OpOverloadPacket", "_qualified_op_name")
    _require(torch.ops.aten.add.Tensor, "OpOverload", "_name", "_schema")
    _require(torch.empty(0, device="cpu").untyped_storage(), "UntypedStorage", "_cdata")
    _require(
        mode.shape_env,
        "ShapeEnv",
        *("backed_var_to_val", "real_tensor_prop_unbacked_vals", "is_unbacked_symint"),
        *("var_to_range", "var_to_sources"),
    )


@contextlib.contextmanager
def blaming_the_version() -> Iterator[None]:
    """On an untested torch, an error of this tool most likely means that something has changed."""
    try:
        yield
    except (FakegenError, OSError):
        raise
    except Exception as error:
        if ".".join(torch.__version__.split(".")[:2]) in TESTED:
            raise
        at = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{first_line(error)}, at {os.path.basename(at.filename)}:{at.lineno}"
        raise _mismatch(f"does not behave as expected ({cause})") from None


def patch(
    owner: Any, name: str, make: Callable[[Any], Any]
) -> contextlib.AbstractContextManager[Any]:
    """Replaces `owner.name` by `make(the original)`."""
    return mock.patch.object(owner, name, make(getattr(owner, name)))


# Ops


def find_op(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base, None), overload or "default", None)


def schema_text(op: Any) -> str:
    """torch prints the default `[1, 1]` as `1` even where that does not parse back."""
    text = str(op._schema)
    for argument in op._schema.arguments:
        if isinstance(default := argument.default_value, list) and default:
            short = rf"(\[\]\?? {re.escape(argument.name)}=)-?\d+(?=[,)])"
            text = re.sub(short, rf"\g<1>{default}", text)
    return text


def name_of(op: Any) -> str:
    return str(op._name)


def is_catch_all(name: str) -> bool:
    return bool(_has_kernel(name, "CompositeImplicitAutograd"))


def has_fake(name: str) -> bool:
    kernels = _registry.find(name).fake_impl.kernels
    custom_op = _custom_ops.get(name)
    # Every `custom_op` has a fake, if only one that raises.
    if custom_op is not None and len(kernels) == 1:
        return custom_op._abstract_fn is not None
    return bool(kernels or _has_kernel(name, "Meta"))


def has_twin(name: str) -> bool:
    """Whether a generated package has wrapped this op or function."""
    return name in getattr(sys.modules.get("_fakegen"), "originals", ())


def twin_schema(name: str) -> Schema | None:
    twin = getattr(sys.modules.get("_fakegen"), "twins", {}).get(name)
    return twin and parse_schema(schema_text(twin))


def may_run_on_meta(name: str) -> bool:
    """Whether a kernel for all backends could stand in for a fake."""
    keys = (
        "CompositeExplicitAutograd",
        "CompositeExplicitAutogradNonFunctional",
        "CompositeImplicitAutograd",
    )
    return any(_has_kernel(name, key) for key in keys)


def has_python_kernel(name: str) -> bool:
    kernels = r"^(CPU|CUDA|Composite\w+)(\[alias\])?: registered at (.*\.py|/dev/null|<.*>):"
    return bool(re.search(kernels, _C._dispatch_dump(name), re.MULTILINE))


def replace_fake(name: str, fake: Callable[..., Any]) -> Any:
    """Lasts as long as the returned Library."""
    library = _Library(name.partition("::")[0], "FRAGMENT")
    holder = _registry.find(name).fake_impl
    holder.register(fake, __name__, library, allow_override=True)
    return library


def defining_file(name: str) -> str:
    custom_op = _custom_ops.get(name)
    if custom_op is not None:
        return str(getattr(getattr(custom_op._init_fn, "__code__", None), "co_filename", ""))
    found = re.search(r"debug: registered at (.*):\d+", _C._dispatch_dump(name))
    return found[1] if found else ""


Handler = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def intercepting(handler: Handler) -> Iterator[None]:
    """Sends each Python call of a custom op to `handler(op, call, args, kwargs)`.

    Unlike a torch mode this sees catch-all ops, every thread, and the arguments before the
    dispatcher has pinned them; and it leaves ATen's ops alone.
    """

    def overload_of(packet: Any, args: Any, kwargs: Any) -> Any:
        names = packet.overloads()
        if len(names) > 1:
            args, kwargs = pytree.tree_map_only(torch.SymInt, lambda _: 1, (args, kwargs))
            with contextlib.suppress(RuntimeError):
                return getattr(
                    packet, _C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
                )
            return None
        return getattr(packet, names[0])

    def through(original: Any) -> Any:
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_packet = isinstance(self, _Packet)
            name = self._qualified_op_name if is_packet else self._name
            if name.partition("::")[0] not in _BUILT_IN:
                op = overload_of(self, args, kwargs) if is_packet else self
                if op is not None:
                    return handler(op, original.__get__(self), args, kwargs)
            return original(self, *args, **kwargs)

        return call

    with patch(_Packet, "__call__", through), patch(_OpOverload, "__call__", through):
        yield


def python_source(function: Any) -> Any:
    """The Python function behind a scripted one. Anything else is returned as it is."""
    is_scripted = isinstance(function, torch.ScriptFunction)
    return getattr(function, "_torchdynamo_inline", function) if is_scripted else function


def surfacing() -> Any:
    """A mode under which ops that C++ or TorchScript calls pass through Python."""

    def dispatch(self: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return op(*args, **(kwargs or {}))

    return type("Surfacing", (_modes.TorchDispatchMode,), {"__torch_dispatch__": dispatch})()


@contextlib.contextmanager
def before_undefining(callback: Callable[[set[str]], None]) -> Iterator[None]:
    """Tells `callback` which ops a Library is about to take with it."""

    def on_destroy(original: Any) -> Any:
        def destroy(library: Any) -> Any:
            callback({*library._op_defs})
            return original(library)

        return destroy

    def on_collect(original: Any) -> Any:
        def collect(*args: Any) -> Any:
            callback({*args[3]})
            return original(*args)

        return collect

    with (
        patch(_Library, "_destroy", on_destroy),
        patch(_library, "_del_library", on_collect),
    ):
        yield


@contextlib.contextmanager
def eager_control_flow(on_cond: Callable[..., Any]) -> Iterator[None]:
    """Eager `torch.cond` and `torch.compile` trace, and would stop at an op with no fake."""

    def through(original: Any) -> Any:
        return lambda self, *args: on_cond(*args)

    stance: Any = torch.compiler.set_stance
    with stance("force_eager"), patch(_CondOp, "__call__", through):
        yield


# Tensors


def is_traced(tensor: torch.Tensor) -> bool:
    wrapped = _C._functorch.is_functorch_wrapped_tensor(tensor)
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return not plain or tensor.is_meta or wrapped or bool(torch._is_functional_tensor(tensor))


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def real_value(value: Any) -> Any:
    """What a traced value is for the example, or None if tracing has lost track of it."""
    if isinstance(value, _FakeTensor):
        return value.real_tensor
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        env = value.node.shape_env
        number = value.node.expr.xreplace(env.backed_var_to_val).xreplace(
            env.real_tensor_prop_unbacked_vals
        )
        return None if number.free_symbols else value.node.pytype(number)
    return value


def outside_modes() -> Any:
    stack = contextlib.ExitStack()
    stack.enter_context(_modes._disable_current_modes())
    stack.enter_context(_C.DisableTorchFunction())
    return stack


# Symbolic sizes


def fake_mode() -> Any:
    env = _ShapeEnv(duck_shape=False)
    return _FakeMode(shape_env=env, allow_fallback_kernels=False, allow_non_fake_inputs=True)


def is_missing_kernel(error: BaseException) -> bool:
    return isinstance(error, _NoKernel) or "There was no fake impl" in str(error)


def is_data_dependent(error: BaseException) -> bool:
    return isinstance(error, _NEEDS_DATA) or "Could not guard on data-dependent" in str(error)


def expression_of(value: Any) -> Any:
    """The sympy expression of a symbolic number, else None."""
    is_symbolic = isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool))
    return value.node.expr if is_symbolic and value.node.expr.free_symbols else None


def evaluated(value: Any, unbacked: dict[Any, int]) -> Any:
    """A symbolic number at the example's sizes, or None if it still has an unbacked part."""
    if not isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return value
    number = value.node.expr.xreplace(unbacked)
    number = (
        number.xreplace(value.node.shape_env.backed_var_to_val)
        if hasattr(number, "xreplace")
        else number
    )
    return None if getattr(number, "free_symbols", None) else value.node.pytype(number)


def unbacked_range(value: Any) -> tuple[Any, Any, Any] | None:
    """(symbol, least, most), if `value` is a bare unbacked size."""
    symbol = expression_of(value)
    if (
        symbol is None
        or not symbol.is_Symbol
        or not value.node.shape_env.is_unbacked_symint(symbol)
    ):
        return None
    bounds = value.node.shape_env.var_to_range[symbol]
    return symbol, bounds.lower, bounds.upper


def on_pin(callback: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """Calls back with each expression that `int()` or C++ turns into a number."""

    def through(original: Any) -> Any:
        def guard_int(node: Any, *args: Any) -> Any:
            if node.expr.free_symbols:
                callback(node.expr)
            return original(node, *args)

        return guard_int

    return patch(_SymNode, "guard_int", through)


# Tracing


@contextlib.contextmanager
def listening(
    on_symbol: Callable[[Any], None],
    on_assumption: Callable[[Any, Any], None],
    on_guard: Callable[[Any, dict[Any, str]], None],
) -> Iterator[None]:
    """Hears of unbacked symbols, assumed values and guards from ShapeEnv itself.

    Draft export reads them from a logger, which any logging configuration can turn off.
    """

    def guard(env: Any, prefix: str, expression: Any, *args: Any, **kwargs: Any) -> None:
        sources = {s: env.var_to_sources.get(s) for s in expression.free_symbols}
        if all(sources.values()):
            on_guard(expression, {symbol: str(found[0].name) for symbol, found in sources.items()})

    def symbol(env: Any, prefix: str, made: Any, *args: Any, **kwargs: Any) -> None:
        on_symbol(made)

    def assumption(env: Any, expression: Any, value: Any) -> None:
        on_assumption(expression, value)

    with (
        patch(_ShapeEnv, "_log_create_unbacked_symbol", lambda _: symbol),
        patch(_ShapeEnv, "_log_real_tensor_propagation", lambda _: assumption),
        patch(_ShapeEnv, "_log_guard", lambda _: guard),
    ):
        yield


@contextlib.contextmanager
def drafting() -> Iterator[None]:
    """Draft export's way of tracing: real tensors run beside the fakes, and settle each branch.

    Its checks of kernels are left out, because they crash on what they find.
    """
    with (
        _config.patch(fake_tensor_propagate_real_tensors=True),
        patch(_FakeMode, "_maybe_infer_fake_kernel_from_pytree_out", lambda _: lambda *a: a[4]),
        patch(_utils, "check_aliasing_constraint", lambda _: lambda *a, **k: None),
        # torch would overlook a generated fake on a `custom_op`, and make up one of its own.
        patch(_utils, "has_fake_kernel", lambda has: lambda op: has(op) or has_fake(op._name)),
        patch(_utils, "MutationChecker", lambda _: lambda *a: mock.Mock()),
    ):
        yield


def is_drafting() -> bool:
    return bool(_config.fake_tensor_propagate_real_tensors)


def map_dims(
    model: Any, args: Any, kwargs: Any, shapes: Any, change: Callable[[str, Any], Any]
) -> Any:
    """`shapes` by argument name, with `change(input's path and dim, spec)` for each dim's spec."""
    inputs = _dims._combine_args(model, args, kwargs)
    if isinstance(shapes, (tuple, list)):
        shapes = dict(zip(inputs, shapes))

    def leaf(path: Any, tensor: Any, spec: Any) -> Any:
        if not isinstance(spec, (dict, tuple, list)):
            return spec
        dims = spec.items() if isinstance(spec, dict) else enumerate(spec)
        return {d: change(f"{pytree.keystr(path)}.shape[{d}]", each) for d, each in dims}

    return _dims._tree_map_with_path(leaf, inputs, shapes, tree_name="inputs")


def draft_failures(program: Any) -> list[tuple[str, dict[str, Any]]] | None:
    report = getattr(program, "_report", None)
    return report and [(failure.failure_type.name, failure.data) for failure in report.failures]


def interned_files() -> dict[int, str]:
    """A report's own table of file names is empty on the second run in a process."""
    return {number: name for name, number in _interned.items()}
