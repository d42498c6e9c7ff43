"""Every use of torch's private API, so that a new torch breaks one module, with one message."""

import contextlib
import ctypes
import functools
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any
from unittest import mock

import torch

from codegen.evidence.comparison import ANY
from codegen.process import accelerators
from codegen.process.versions import blaming_the_version, mismatch
from codegen.runtime import _torch
from codegen.runtime._state import NAME, State, shared
from codegen.runtime._torch import find_op as find_op
from codegen.runtime._torch import hidden_from_dynamo, replacing
from codegen.runtime._torch import storage_of as storage_of
from codegen.spec.model import Wrap
from codegen.spec.schema_parser import parse_schema


def _find(name: str, *attributes: str) -> Any:
    """`module` or `module:object`, which must have `attributes`."""
    try:
        found = pkgutil.resolve_name(name if ":" in name else f"{name}:")
    except (ImportError, AttributeError):
        raise mismatch(f"has no {name.replace(':', '.')}") from None
    _require(found, name.replace(":", "."), *attributes)
    return found


def _require(owner: Any, name: str, *attributes: str) -> None:
    for attribute in attributes:
        if not hasattr(owner, attribute):
            raise mismatch(f"has no {name}.{attribute}")


# All are looked up now: later, an error could be taken for a fault of the user's model.
_C = _find(
    "torch._C",
    *("_dispatch_has_kernel_for_dispatch_key", "_dispatch_dump", "_jit_resolve_packet"),
    *("_functorch", "DisableTorchFunction", "_dispatch_keys", "_current_autograd_node"),
)
_CondOp = _find("torch._higher_order_ops.cond:CondOp")
_OpOverload = _find("torch._ops:OpOverload")
_ScriptOverload = _find("torch._ops:TorchBindOpOverload")
_autograd = _find("torch.autograd", "_engine_run_backward")
_Packet = _find("torch._ops:OpOverloadPacket")
_Library = _find("torch.library:Library", "_destroy")
_SymNode = _find("torch.fx.experimental.sym_node:SymNode", "guard_int")
_FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor")
_FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor")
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

#: The example's value of each symbol, under a table's present name and its earlier one.
_BACKED = ("backed_var_to_val", "var_to_val")
_UNBACKED = ("real_tensor_prop_unbacked_vals", "unbacked_var_to_val")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
BUILT_IN = {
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
    _require(mode.shape_env, "ShapeEnv", "is_unbacked_symint", "var_to_range", "var_to_sources")
    _table(mode.shape_env, *_BACKED)
    _table(mode.shape_env, *_UNBACKED)


def _table(env: Any, *names: str) -> Any:
    """The first of these attributes that a ShapeEnv has."""
    for name in names:
        if hasattr(env, name):
            return getattr(env, name)
    raise mismatch(f"has no ShapeEnv.{names[0]}")


def patch(
    owner: Any, name: str, make: Callable[[Any], Any]
) -> contextlib.AbstractContextManager[Any]:
    """Replaces `owner.name` by `make(the original)`."""
    return mock.patch.object(owner, name, make(getattr(owner, name)))


# Ops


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
    """Every `custom_op` has a Meta kernel, if only one that raises."""
    return bool(python_fake(name)) or (name not in _custom_ops and _has_kernel(name, "Meta"))


def _state() -> State:
    return shared() if NAME in sys.modules else State()


def has_twin(name: str) -> bool:
    """Whether a generated package has wrapped this op or function."""
    return name in _state().originals


def twin_op(name: str) -> Any:
    return _state().twins.get(name)


def live_twin(name: str) -> Wrap | None:
    """The wrapper op that a generated package has registered, with its flags."""
    if (twin := twin_op(name)) is None:
        return None
    registered, kept = getattr(twin, "wrapper", None), (
        "random",
        "uniform",
        "copy",
        "exact_strides",
        "backward_writes",
    )
    flags: dict[str, Any] = {flag: getattr(registered, flag, False) for flag in kept}
    return Wrap(parse_schema(schema_text(twin)), **flags)


def undecided() -> set[str]:
    """The ops whose generated fakes have left a branch to a run-time check."""
    return _state().undecided


def has_autocast_rule(name: str) -> bool:
    return any(_has_kernel(name, f"Autocast{device}") for device in ("CPU", "CUDA"))


def may_run_on_meta(name: str) -> bool:
    """Whether a kernel for all backends could stand in for a fake."""
    keys = ("ExplicitAutograd", "ExplicitAutogradNonFunctional", "ImplicitAutograd")
    return any(_has_kernel(name, f"Composite{key}") for key in keys)


def has_python_kernel(name: str) -> bool:
    kernels = r"^(CPU|CUDA|Composite\w+)(\[alias\])?: registered at (.*\.py|/dev/null|<.*>):"
    return bool(re.search(kernels, _C._dispatch_dump(name), re.MULTILINE))


def script_class(value: Any) -> str:
    name = value._type().qualified_name() if isinstance(value, torch.ScriptObject) else ""
    return str(name.partition("__torch__.torch.classes.")[2])


def has_fake_class(name: str) -> bool:
    registry = _find("torch._library.fake_class_registry", "has_fake_class")
    return bool(registry.has_fake_class(f"__torch__.torch.classes.{name}"))


def attributes(instance: Any) -> dict[str, Any]:
    """All of an object's own attributes, without a module's bookkeeping."""
    own: dict[str, Any] = dict(getattr(instance, "__dict__", {}))
    if not isinstance(instance, torch.nn.Module):
        return own
    held: dict[str, Any] = own["_parameters"] | own["_buffers"] | own["_modules"]
    bookkeeping = vars(torch.nn.Module()).keys() - {"training"}
    return {n: v for n, v in own.items() if n not in bookkeeping} | held


def has_effects(name: str) -> bool:
    """Whether torch already keeps the op's calls, in order."""
    twin = twin_op(name)
    return _torch.has_effects(name_of(twin) if twin else name)


@contextlib.contextmanager
def replaced_fake(name: str, fake: Callable[..., Any]) -> Iterator[None]:
    library = _Library(name.partition("::")[0], "FRAGMENT")
    handle = _registry.find(name).fake_impl.register(fake, __name__, library, allow_override=True)
    try:
        yield
    finally:
        handle.destroy()
        library._destroy()


def definition(name: str) -> tuple[str, int]:
    """The file and the line that define an op."""
    if (
        code := getattr(getattr(_custom_ops.get(name), "_init_fn", None), "__code__", None)
    ) is not None:
        return code.co_filename, code.co_firstlineno
    found = re.search(r"debug: registered at (.*):(\d+)", _C._dispatch_dump(name))
    return (found[1], int(found[2])) if found else ("", 0)


def op_names() -> set[str]:
    return set(_find("torch._C", "_dispatch_get_all_op_names")._dispatch_get_all_op_names())


def devices_of(name: str) -> list[str]:
    """Of the CPU and CUDA, those on which the op may run."""
    own = [device for device in ("cpu", "cuda") if _has_kernel(name, device.upper())]
    # Beside a device's kernel, these only lead to that one.
    leads = not own and any(
        _has_kernel(name, k) for k in ("AutogradCPU", "Autograd", "BackendSelect")
    )
    return ["cpu", "cuda"] if leads or may_run_on_meta(name) else own


def python_fake(name: str) -> Any:
    kernels = _registry.find(name).fake_impl.kernels
    if name in _custom_ops and len(kernels) == 1:
        return _custom_ops[name]._abstract_fn
    fake: Any = kernels[-1].func if kernels else None
    is_wrapped = getattr(fake, "__qualname__", "").startswith("_check_pystubs_once")
    return inspect.getclosurevars(fake).nonlocals["func"] if is_wrapped else fake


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
            if name.partition("::")[0] not in BUILT_IN:
                op = overload_of(self, args, kwargs) if is_packet else self
                if op is not None:
                    return handler(op, original.__get__(self), args, kwargs)
            return original(self, *args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        # An op that has a twin has a class of its own.
        kinds = (_Packet, _OpOverload, _ScriptOverload)
        for owner in {
            *kinds,
            *(c for k in kinds for c in k.__subclasses__() if "routes" in vars(c)),
        }:
            stack.enter_context(patch(owner, "__call__", through))
        yield


def python_source(function: Any) -> Any:
    """The Python function behind a scripted one. Anything else is returned as it is."""
    is_scripted = isinstance(function, torch.ScriptFunction)
    return getattr(function, "_torchdynamo_inline", function) if is_scripted else function


class _Surfacing(_modes.TorchDispatchMode):  # type: ignore[name-defined, misc]
    supports_higher_order_operators = True

    def __init__(self, handler: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self.handler = handler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Without autograd, as in inference mode, a catch-all op gets here whole.
        if isinstance(op, _OpOverload) and op.namespace not in BUILT_IN and is_catch_all(op._name):
            with self:
                return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **(kwargs or {}))
        return self.handler(op, args, kwargs or {})


#: A mode that sends each op that C++ or TorchScript calls to `handler(op, args, kwargs)`.
surfacing = _Surfacing


def around_backward(make: Callable[[Any], Any]) -> contextlib.AbstractContextManager[Any]:
    return patch(_autograd, "_engine_run_backward", make)


def running_node() -> Any:
    """The node of the autograd graph whose backward this thread is in, if any."""
    return _C._current_autograd_node()


def note_makers(results: list[torch.Tensor], names: tuple[str, ...]) -> None:
    for node in filter(None, (result.grad_fn for result in results)):
        node.metadata.setdefault("fakegen", names)  # type: ignore[attr-defined]


def makers() -> tuple[str, ...]:
    """The ops and functions whose backward this thread is in."""
    node = running_node()
    owner = getattr(node, "_forward_cls", None)
    names = [f"{owner.__module__}.{owner.__name__}"] if owner else []
    return (*node.metadata.get("fakegen", ()), *names) if node else ()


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

    with patch(_Library, "_destroy", on_destroy), patch(_library, "_del_library", on_collect):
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
    is_functional = isinstance(tensor, _FunctionalTensor) or torch._is_functional_tensor(tensor)
    return isinstance(tensor, _FakeTensor) or tensor.is_meta or bool(is_functional)


def has_data(tensor: torch.Tensor) -> bool:
    """Whether a kernel gets this very tensor, and not one that a subclass or a transform unwraps."""
    is_wrapper = _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)
    return not (
        is_wrapper or _C._functorch.is_functorch_wrapped_tensor(tensor) or is_traced(tensor)
    )


def real_value(value: Any) -> Any:
    """What a traced value is for the example, or None if tracing has lost track of it."""
    if isinstance(value, SYMBOLIC):
        number = evaluated(value, _table(value.node.shape_env, *_UNBACKED))
        return None if number is ANY else number
    return value.real_tensor if isinstance(value, _FakeTensor) else value


outside_functions = _C.DisableTorchFunction


def outside_modes() -> Any:
    stack = contextlib.ExitStack()
    stack.enter_context(_modes._disable_current_modes())
    stack.enter_context(outside_functions())
    return stack


# The simulated device


def cuda_ops_with_cpu_kernels() -> list[str]:
    """ATen's, without their namespace."""
    names = (name for name in op_names() if name.startswith("aten::") and _has_kernel(name, "CUDA"))
    return [name.removeprefix("aten::") for name in names if "cpu" in devices_of(name)]


@functools.cache
def _aten() -> Any:
    return _Library("aten", "IMPL")


def replace_cuda_kernel(name: str, kernel: Callable[..., Any]) -> None:
    """`kernel` gets the original, and then the arguments."""
    original: Any = torch.library.get_kernel(f"aten::{name}", "CUDA")

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return kernel(functools.partial(original.call_boxed, keys), *args, **kwargs)

    with replacing():
        _aten().impl(name, hidden_from_dynamo(call), "CUDA", with_keyset=True, allow_override=True)


@functools.cache
def tensor_positions(op: Any) -> list[int]:
    """The arguments that must be given by position, and be a tensor."""
    arguments = enumerate(op._schema.arguments)
    return [at for at, a in arguments if str(a.type) == "Tensor" and not a.kwarg_only]


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, as the CPU's."""
    alias, storage = torch.empty(0, dtype=tensor.dtype, device="cpu"), tensor.untyped_storage()
    memory = _C._construct_storage_from_data_pointer(
        storage.data_ptr(), alias.device, storage.nbytes()
    )
    alias.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    _C._set_conj(alias, tensor.is_conj())
    _C._set_neg(alias, tensor.is_neg())
    return alias


def free_pinned_cache() -> None:
    _C._host_emptyCache()


def cuda_properties_address() -> int:
    """Of torch's own `cudaDeviceProp`."""
    find = ctypes.CDLL("libtorch_cuda.so")._ZN2at4cuda19getDevicePropertiesEa
    find.restype = ctypes.c_void_p
    return int(find(0))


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
    is_symbolic = isinstance(value, SYMBOLIC)
    return value.node.expr if is_symbolic and value.node.expr.free_symbols else None


def evaluated(value: Any, unbacked: dict[Any, int]) -> Any:
    """A symbolic number at the example's sizes, or ANY if it still has an unbacked part."""
    if not isinstance(value, SYMBOLIC):
        return value
    number = value.node.expr.xreplace({**_table(value.node.shape_env, *_BACKED), **unbacked})
    return ANY if getattr(number, "free_symbols", None) else value.node.pytype(number)


def unbacked_ranges(numbers: list[Any]) -> dict[Any, tuple[int, int | None]]:
    """The least and the most of each unbacked size in `numbers`."""
    found = {}
    for number in (n for n in numbers if isinstance(n, torch.SymInt)):
        env = number.node.shape_env
        for symbol in sorted(
            filter(env.is_unbacked_symint, number.node.expr.free_symbols), key=str
        ):
            least, most = (
                max(-(2**62), min(n, 2**62))
                for n in attrgetter("lower", "upper")(env.var_to_range[symbol])
            )
            found[symbol] = (int(least), int(most) if most < 2**62 else None)
    return found


def constants_in(mode: Any, numbers: list[Any]) -> list[int]:
    """The integers in `numbers`, and in the guards of `mode`."""
    expressions = [guard.expr for guard in mode.shape_env.guards]
    expressions += (n.node.expr for n in numbers if isinstance(n, torch.SymInt))
    atoms = (atom for expression in expressions for atom in expression.atoms())
    return [abs(int(atom)) for atom in atoms if atom.is_Integer] + [
        n for n in numbers if type(n) is int
    ]


def on_pin(callback: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """Calls back with the symbols of each size that `int()` or C++ turns into a number."""

    def through(original: Any) -> Any:
        def guard_int(node: Any, *args: Any) -> Any:
            callback(node.expr.free_symbols)
            return original(node, *args)

        return guard_int

    return patch(_SymNode, "guard_int", through)


# Tracing


def _name(source: Any) -> str:
    """A method in older releases, and a property in newer ones."""
    return str(source.name() if callable(source.name) else source.name)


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
            on_guard(expression, {symbol: _name(found[0]) for symbol, found in sources.items()})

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


def written_by(node: Any) -> list[Any]:
    """The arguments of a graph's node that its op declares to write."""
    declared = node.target._schema.arguments if isinstance(node.target, _OpOverload) else ()
    given = dict(zip((argument.name for argument in declared), node.args)) | node.kwargs
    return [given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write]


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


def dims_of(model: Any, args: Any, kwargs: Any, shapes: Any) -> list[tuple[Any, int, Any]]:
    """Each input tensor and dim that `shapes` has a spec for, with that spec."""
    inputs, found = _dims._combine_args(model, args, kwargs), list[tuple[Any, int, Any]]()
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection
        shapes = shapes.dynamic_shapes(model, args, kwargs)
    if isinstance(shapes, (tuple, list)):
        shapes = dict(zip(inputs, shapes))

    def leaf(path: Any, tensor: Any, spec: Any) -> None:
        if isinstance(spec, (dict, tuple, list)):
            dims = spec.items() if isinstance(spec, dict) else enumerate(spec)
            found.extend((tensor, dim, each) for dim, each in dims)

    _dims._tree_map_with_path(leaf, inputs, shapes, tree_name="inputs")
    return found


def draft_failures(program: Any) -> list[tuple[str, dict[str, Any]]] | None:
    report = getattr(program, "_report", None)
    return report and [(failure.failure_type.name, failure.data) for failure in report.failures]


def interned_files() -> dict[int, str]:
    """A report's own table of file names is empty on the second run in a process."""
    return {number: name for name, number in _interned.items()}
