"""The lookup of torch's private API, and the uses of it that any package may need.

Those of one feature are in a `_torch_*` module. A name is looked up at first use, so its
loss costs only that feature. Where releases differ, the choice goes by what torch has.
"""

import contextlib
import functools
import pickle
import pkgutil
import random
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch.utils import _pytree

from ._state import shared

Function = TypeVar("Function", bound=Callable[..., Any])
pytree: Any = _pytree


class Unsupported(ImportError):
    """This torch lacks something that a feature needs."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"a private API has changed in torch {torch.__version__} ({cause}). "
            "Generate this package again with a newer torch-fakegen"
        )


@functools.cache
def _private(name: str) -> Any:
    """Returns `torch.<name>`. Raises Unsupported if this torch lacks it."""
    try:
        return pkgutil.resolve_name(f"torch.{name}")
    except (ImportError, AttributeError):
        raise Unsupported(f"there is no torch.{name}") from None


def _checked(function: Function) -> Function:
    """Turns an AttributeError or TypeError in a `_torch*` module into Unsupported."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (AttributeError, TypeError) as error:
            *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
            if str(frame.f_globals.get("__name__")).startswith(__name__):
                raise Unsupported(error) from None
            raise

    return cast(Function, call)


def library(namespace: str) -> Any:
    """Returns the namespace's Library, which is kept so that its registrations last."""
    libraries = shared().libraries
    if namespace not in libraries:
        libraries[namespace] = _private("library.Library")(namespace, "FRAGMENT")
    return libraries[namespace]


def find_packet(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    return getattr(getattr(torch.ops, namespace), rest.partition(".")[0], None)


def find_op(name: str) -> Any:
    """Returns the op `namespace::name[.overload]`, or None if it is not defined."""
    return getattr(find_packet(name), name.partition(".")[2] or "default", None)


@_checked
def schema_of(op: Any) -> Any:
    return op._schema


def parse_schema(text: str) -> Any:
    return _private("_C.parse_schema")(text)


def has_kernel(name: str, key: str) -> bool:
    return bool(_private("_C._dispatch_has_kernel_for_dispatch_key")(name, key))


def define(name: str, signature: str, tags: tuple[torch.Tag, ...] = ()) -> Any:
    """Defines and returns the op `name`. If it exists, it must have this signature."""
    if find_op(name) is None:
        namespace, _, local = name.partition("::")
        library(namespace).define(local + signature, tags=tags)
    elif str(schema_of(find_op(name))) != str(parse_schema(name + signature)):
        raise ImportError(
            f"{name} was defined from another spec, as {schema_of(find_op(name))}; "
            "generate both packages from one spec"
        )
    return find_op(name)


@contextlib.contextmanager
def replacing() -> Iterator[None]:
    """Silences torch's warning that a registered kernel is being replaced."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
        yield


def implement(name: str, kernel: Callable[..., Any], key: str) -> None:
    library(name.partition("::")[0]).impl(name, kernel, key, allow_override=True)


def _registered(name: str) -> Any:
    return _private("_library.simple_registry.singleton").find(name)


@_checked
def register_fake(name: str, fake: Callable[..., Any]) -> None:
    """Registers a fake, also for an op that `torch.library.register_fake` refuses."""
    owner = library(name.partition("::")[0])
    _registered(name).fake_impl.register(fake, __package__, owner, allow_override=True)


@_checked
def has_own_fake(name: str) -> bool:
    """Whether the op has a fake in Python. A `custom_op`'s default does not count."""
    kernels = _registered(name).fake_impl.kernels
    definition = _private("_library.custom_ops.OPDEFS").get(name)
    if definition and len(kernels) == 1:
        return definition._abstract_fn is not None
    return bool(kernels)


def has_fake(name: str) -> bool:
    """Whether the op has a fake in Python, or a Meta kernel."""
    is_custom_op = name in _private("_library.custom_ops.OPDEFS")
    return has_own_fake(name) or (not is_custom_op and has_kernel(name, "Meta"))


def has_side_effect(op: Any) -> None:
    _private("fx.node.has_side_effect")(op)


@_checked
def keep_in_order(name: str) -> None:
    """Makes functionalisation thread a token through the op's calls, if it writes nothing."""
    ordered = _private("_higher_order_ops.effects._EffectType").ORDERED
    if hasattr(_registered(name), "effect"):
        _registered(name).effect.register(ordered)
    else:
        _private("_higher_order_ops.effects.SIDE_EFFECTS")[find_op(name)] = ordered
    has_side_effect(find_op(name))


@_checked
def has_effects(name: str) -> bool:
    if hasattr(_registered(name), "effect"):
        return _registered(name).effect.effect is not None
    op = find_op(name)
    takes_object = isinstance(op, _private("_ops.TorchBindOpOverload"))
    return takes_object or op in _private("_higher_order_ops.effects.SIDE_EFFECTS")


@_checked
def add_to_cache_key(digest: str) -> None:
    """Adds `digest` to torch.compile's cache key, and to its default for other threads."""
    settings = _private("compiler.config")
    entry, tag = settings._config["cache_key_tag"], settings.cache_key_tag
    if digest not in tag:
        entry.env_value_default = settings.cache_key_tag = tag + digest


def _mode(key: str) -> Any:
    keys = _private("_C._TorchDispatchModeKey")
    return _private("_C._get_dispatch_mode")(getattr(keys, key))


def is_tracing() -> bool:
    """Whether this thread is in a fake or proxy mode. Any other mode counts as eager."""
    if not _private("_C._len_torch_dispatch_stack")():
        return False
    return bool(_mode("FAKE") or _mode("PROXY"))


@_checked
def is_compiling() -> bool:
    """Whether this trace is `torch.compile`'s, whose graph is never saved as a program."""
    context = _private("_guards.CompileContext").try_get()
    has_frame = context is not None and context.compile_id is not None
    return has_frame and not torch.compiler.is_exporting()


def _is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is a `torch.<module>.<name>`. False if that is not imported."""
    return isinstance(value, getattr(sys.modules.get(f"torch.{module}"), name, ()))


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether it is a FakeTensor."""
    return isinstance(tensor, _private("_subclasses.fake_tensor.FakeTensor"))


def refusal(message: str) -> RuntimeError:
    """Returns the error for a fake to raise. Dynamo breaks its graph at it, and runs the op."""
    kind: Any = RuntimeError
    with contextlib.suppress(Unsupported):
        if _private("_guards.CompileContext.try_get")():
            kind = _private("_subclasses.fake_tensor.UnsupportedOperatorException")
    return cast(RuntimeError, kind(message))


def substitute(op: Any, purpose: str, replacement: Callable[..., Any] | None) -> None:
    """Makes functionalisation trace `replacement` where the op is called; None ends that.

    It lies below autograd, and costs an eager call nothing. An op has one per purpose,
    and is traced itself if each returns NotImplemented.
    """

    def rule(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> Any:
        for _, each in sorted(vars(op)["replacements"].items()):
            with mode:
                if each and (results := each(*args, **kwargs)) is not NotImplemented:
                    return results
        return mode.__torch_dispatch__(op, types, args, kwargs)

    if replacement and "replacements" not in vars(op):
        kind = _private("_subclasses.functional_tensor.FunctionalTensorMode")
        torch.library.register_torch_dispatch(op, kind, rule, lib=library(op.namespace))
        op.replacements = {}
    vars(op).get("replacements", {})[purpose] = replacement


def is_lowered(op: Any) -> bool:
    """Whether Inductor has code of its own for the op, and will not call its kernel."""
    tables: Any = sys.modules.get("torch._inductor.lowering")
    if not tables:
        return False
    is_own = op in tables.lowerings and op not in tables.fallbacks
    return is_own or op in tables.decompositions


@_checked
def after_export(op: Any, callback: Callable[[Any], None] | None) -> None:
    """Gives `callback` the results of each call that export records; None ends that."""
    vars(op).pop("_get_dispatch", None)
    if callback is None:
        return
    find_handler, recording = op._get_dispatch, _private("_C.DispatchKey").PreDispatch

    def find(key: Any) -> Any:
        handler = find_handler(key)

        def record(*args: Any, **kwargs: Any) -> Any:
            callback(results := handler(*args, **kwargs))
            return results

        is_recording = key == recording and callable(handler)
        return record if is_recording and torch.compiler.is_exporting() else handler

    op._get_dispatch = find


@functools.cache
def _asserts_sizes() -> bool:
    """Whether `_assert_tensor_metadata` takes sizes in a trace. Older fakes refuse any."""
    fakes = _private("_subclasses.fake_impls.op_implementations_dict")
    op = torch.ops.aten._assert_tensor_metadata.default
    with _private("utils._python_dispatch._disable_current_modes")():
        with _private("_C.DisableTorchFunction")(), excluding("PreDispatch"):
            try:
                fakes[op](None, op, torch.empty(2), [2])
            except (AssertionError, RuntimeError):
                return False
    return True


def keep_alive(tensor: torch.Tensor) -> None:
    """Traces an assertion of the tensor's dtype, which no pass of export removes."""
    torch.ops.aten._assert_tensor_metadata.default(tensor, dtype=tensor.dtype)


@_checked
def assert_metadata(tensor: torch.Tensor) -> None:
    """Traces torch's own assertions that the real tensor has this one's dtype and sizes."""
    holds, shape = torch.ops.aten._assert_tensor_metadata.default, list(tensor.shape)
    if _asserts_sizes():
        holds(tensor, shape, dtype=tensor.dtype)
    elif _private("fx.experimental.symbolic_shapes.free_unbacked_symbols")(tensor):
        keep_alive(tensor)
    else:
        # A split raises on any other size, and the assertion keeps it in the graph.
        with _mode("FAKE").shape_env.suppress_guards():
            for dim, size in enumerate(shape):
                (tensor,) = torch.ops.aten.split_with_sizes.default(tensor, [size], dim)
            keep_alive(tensor)


@_checked
def skip_frames(function: Callable[..., Any], callees: str) -> None:
    """Makes Dynamo skip the function, and treat what it calls as `callees` says."""
    frames = _private("_C._dynamo.eval_frame")
    actions = (frames._FrameAction.SKIP, getattr(frames._FrameAction, callees))
    strategy = frames._FrameExecStrategy(*actions)
    frames.set_code_exec_strategy(function.__code__, strategy)


@_checked
def unrouted(op: Any) -> Callable[..., Any]:
    return cast(Callable[..., Any], op._op)


def hidden_from_dynamo(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `kernel`, wrapped so that Dynamo traces neither it nor what it calls.

    After a graph break, Dynamo would go on to trace an op's Python kernel.
    """

    def run(*values: Any, **named: Any) -> Any:
        return kernel(*values, **named)

    skip_frames(run, callees="SKIP")
    return run


def excluding(key: str) -> Any:
    keys = _private("_C.DispatchKeySet")(getattr(_private("_C.DispatchKey"), key))
    return _private("_C._ExcludeDispatchKeyGuard")(keys)


@_checked
def storage_of(tensor: torch.Tensor, lenders: Iterable[torch.Tensor] = ()) -> int:
    """Returns a number that identifies the tensor's storage.

    A storage from `from_blob` or NumPy counts as the first of `lenders` that has its
    memory.
    """
    storage = tensor.untyped_storage()
    if not storage.resizable():
        start = storage.data_ptr()
        others = (lender.untyped_storage() for lender in lenders)
        around = (s for s in others if 0 <= start - s.data_ptr() < s.nbytes())
        storage = next(around, storage)
    return int(storage._cdata)


def fake_mode() -> Any:
    return _private("_subclasses.fake_tensor.FakeTensorMode")()


def set_context(context: Callable[[], Any]) -> Any:
    """Returns a context manager in which `torch.library.get_ctx` gives `context()`.

    It applies to every thread.
    """
    return _private("_library.fake_impl.set_ctx_getter")(context)


def check(condition: Any) -> None:
    """Calls `torch._check`, which defers a condition on an unbacked size to run time."""
    _private("_check")(condition)


def statically_known_true(condition: Any) -> bool:
    """Whether `condition` is true whatever the symbolic sizes are."""
    if isinstance(condition, bool):
        return condition  # torch's imports sympy, which eager code need not pay for
    ask = _private("fx.experimental.symbolic_shapes.statically_known_true")
    return bool(ask(condition))


def guard_or_false(condition: Any) -> bool:
    """Returns the condition's value, with a shape guard. False if the data decides it."""
    if isinstance(condition, bool):
        return condition
    return bool(_private("fx.experimental.symbolic_shapes.guard_or_false")(condition))


# Any rule may call this, and a package's files are chosen before its rules are written.
# So it cannot be in `_torch_sizes`.
@_checked
def if_then_else(test: Any, a: Any, b: Any) -> Any:
    """Returns `a if test else b` for integers, with no shape guard."""
    # By arithmetic, because export fails on most piecewise expressions.
    node = test.node
    if all(atom.is_integer for atom in node.expr.atoms()):
        hint = None if node.hint is None else int(node.hint)
        bit = node.shape_env.create_symintnode(_indicator(node.expr), hint=hint)
        chosen = a * bit + b * (1 - bit)
        # torch must still see the least value, or it guards on that.
        sides = (v.node.expr if isinstance(v, torch.SymInt) else v for v in (a, b))
        least = min(_lower_bound(node.shape_env, side) for side in sides)
        return chosen if least < 0 else _private("sym_max")(chosen, least)
    a, b = (v.node if isinstance(v, torch.SymInt) else node.wrap_int(v) for v in (a, b))
    return _private("SymInt")(node.sym_ite(a, b))


def _lower_bound(env: Any, number: Any) -> int:
    """Returns the least value of an int or a sympy expression; -1 if it has none."""
    if isinstance(number, int):
        return number
    lower = env.bound_sympy(number).lower
    return int(lower) if lower.is_Integer else -1


def _indicator(condition: Any) -> Any:
    """Returns a sympy expression that is 1 where a condition on integers holds, and else 0."""
    import sympy  # type: ignore[import-untyped, unused-ignore]

    least, most = (
        _private(f"utils._sympy.functions.{name}") for name in ("Min", "Max")
    )
    zero, one = sympy.Integer(0), sympy.Integer(1)
    if condition in (sympy.true, sympy.false):
        return one if condition else zero
    if isinstance(condition, (sympy.And, sympy.Or)):
        join = least if isinstance(condition, sympy.And) else most
        return join(*map(_indicator, condition.args))
    if isinstance(condition, (sympy.Not, sympy.Ne)):
        return 1 - _indicator(~condition)
    if not (
        condition.is_Relational and all(side.is_integer for side in condition.args)
    ):
        raise RuntimeError(f"{condition} is no comparison of integers")
    if isinstance(condition, sympy.Eq):
        gap = condition.lhs - condition.rhs
        return 1 - least(most(gap, -gap), one)
    is_strict = condition.rel_op in ("<", ">")
    return least(most(condition.gts - condition.lts + int(not is_strict), zero), one)


@_checked
def with_graph(program: Any, graph_module: Any) -> Any:
    return program._update(graph_module, program.graph_signature)


def functionalized_op(node: Any) -> Any:
    """Returns the op that a node calls, also from inside `auto_functionalized`."""
    module = "_higher_order_ops.auto_functionalize"
    kinds = ("AutoFunctionalized", "AutoFunctionalizedV2")
    is_wrapped = any(_is_instance(node.target, module, kind) for kind in kinds)
    return node.args[0] if is_wrapped else node.target


def python_body(op: Any, composite: bool = True) -> Any:
    """Returns a function that runs the op's Python or `composite` kernel, if it has one."""
    dump = _private("_C._dispatch_dump")(op.name())
    line = r"^(CPU|CUDA|Composite\w+)\S*: registered at (?:.*\.py|/dev/null|<.*>):"
    keys = re.findall(line, dump, re.MULTILINE)
    if composite and has_kernel(op.name(), "CompositeImplicitAutograd"):
        keys.append("CompositeImplicitAutograd")  # export has already traced through it

    def body(*args: Any, **kwargs: Any) -> Any:
        values = pytree.tree_leaves((args, kwargs))
        other = "CPU" if any(getattr(v, "is_cuda", False) for v in values) else "CUDA"
        key = getattr(_private("_C.DispatchKey"), [k for k in keys if k != other][0])
        with _private("_C.DisableTorchFunction")():
            return op._op_dk(key, *args, **kwargs)

    return body if keys else None


def trace_safely(function: Any, args: Any, kwargs: Any) -> Any:
    """Calls `function` in a trace. Raises where that would not hold for every call."""

    # A reason is kept, because `function` may catch the error.
    reasons: list[str] = []

    def refuse(reason: str) -> None:
        reasons.append(reason)
        raise RuntimeError(reason)

    def watch(frame: Any, event: str, called: Any) -> None:
        home = event == "c_call" and (called.__module__ or "").partition(".")[0]
        if home and home not in ("torch", "numpy", "optree", *sys.stdlib_module_names):
            refuse(f"it calls native code, {home}.{called.__name__}")

    def decide(node: Any, *_: Any, fallback_value: Any = None, **__: Any) -> Any:
        known = node.shape_env._maybe_evaluate_static(node.expr)
        if known is None and fallback_value is None:
            refuse(f"it needs the value of {node.expr}, which is dynamic")
        return fallback_value if known is None else known

    def generators() -> bytes:
        numpy = sys.modules.get("numpy.random")
        return pickle.dumps((random.getstate(), numpy and numpy.get_state()))

    env, states, profile = _mode("FAKE").shape_env, generators(), sys.getprofile()
    env.evaluate_sym_node = decide
    sys.setprofile(watch)
    try:
        results = function(*args, **kwargs)
    finally:
        sys.setprofile(profile)
        del env.evaluate_sym_node
    if generators() != states:
        reasons.append("it draws from the generator of NumPy or Python")
    if reasons:
        raise RuntimeError(reasons[0])
    return results


def traced_again(program: Any) -> Any:
    """Runs `run_decompositions({})`, which by itself loses the new constants that it finds."""
    module = _private("export._trace")
    trace = module._export_to_aten_ir

    def trace_and_keep(*args: Any, **kwargs: Any) -> Any:
        traced = trace(*args, **kwargs)
        program._constants = traced.constants | program.constants
        return traced

    module._export_to_aten_ir = trace_and_keep
    try:
        return program.run_decompositions({})
    finally:
        module._export_to_aten_ir = trace


@_checked
def untraced(function: Callable[[Any], Any], values: Any) -> Any:
    """Returns `function(values)` on plain fake tensors, and leaves no mark on the trace."""
    fakes = pytree.tree_map(
        _private("_functorch._aot_autograd.functional_utils.from_fun"), values
    )
    with (
        _private("fx.experimental.proxy_tensor.disable_proxy_modes_tracing")(),
        _private("_subclasses.functional_tensor.disable_functional_mode")(),
        _mode("FAKE").shape_env.ignore_fresh_unbacked_symbols(),
    ):
        return function(fakes)


@_checked
def record_onnx_node(node: Any) -> None:
    """Adds a node to the graph that torch's ONNX exporter is building."""
    _private("onnx._internal.exporter._core").current_tracer.nodes.append(node)
