"""Every use of torch's private API."""

import contextlib
import functools
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import torch

from ._state import on_removal, shared

#: The oldest and the newest release that this package is tested with.
TESTED = "2.13 and 2.14"
Function = TypeVar("Function", bound=Callable[..., Any])


def _mismatch(error: Exception) -> ImportError:
    return ImportError(
        f"this package uses private APIs of torch {TESTED}, and one has changed in "
        f"torch {torch.__version__} ({error}). Generate it again with a newer "
        "torch-fakegen, or install a tested torch."
    )


try:
    import torch._library.custom_ops
    import torch._library.effects
    import torch._library.fake_class_registry
    import torch._library.fake_impl
    import torch._library.simple_registry
    from torch._subclasses import fake_tensor
    from torch.utils import _python_dispatch, _pytree

    _C: Any = torch._C
    _library: Any = torch._library
    _registry = _library.simple_registry.singleton
    _custom_ops = _library.custom_ops.OPDEFS
    _force_keys = _C._ForceDispatchKeyGuard
    _dispatch_modes = _C._len_torch_dispatch_stack
    has_kernel: Callable[[str, str], bool] = _C._dispatch_has_kernel_for_dispatch_key
    parse_schema = _C.parse_schema
    resolve_overload = _C._jit_resolve_packet
    set_context = _library.fake_impl.set_ctx_getter
    _frames = _C._dynamo.eval_frame
    _skip = _frames._FrameAction.SKIP
    below_autograd = _C._AutoDispatchBelowAutograd
    _exclude_keys, _key_set = _C._ExcludeDispatchKeyGuard, _C.DispatchKeySet
    _compile_context = torch._guards.CompileContext.try_get
    _function_modes: Any = torch.overrides._get_current_function_mode_stack
    _without_functions = _C.DisableTorchFunction
    _settings: Any = torch.compiler.config
    _modes: Any = _python_dispatch
    pytree: Any = _pytree
    check: Any = torch._check
    _SymInt: Any = torch.SymInt
    _Library: Any = torch.library.Library
    _keys, _fake_key = _C.DispatchKey, _C._TorchDispatchModeKey.FAKE
    _proxy_key = _C._TorchDispatchModeKey.PROXY
    _excluded_keys = _C._dispatch_tls_local_exclude_set
    _included_keys = _C._dispatch_tls_local_include_set
    _dispatch_mode = _C._get_dispatch_mode
    _register_fake = _library.fake_impl.FakeImplHolder.register
    _storage_address: Any = torch.UntypedStorage._cdata
    _update_program: Any = torch.export.ExportedProgram._update
    has_side_effect = torch.fx.node.has_side_effect
except (ImportError, AttributeError) as error:
    raise _mismatch(error) from None


def _checked(function: Function) -> Function:
    """For a function that uses what cannot be looked up until it runs."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (AttributeError, ImportError, TypeError) as error:
            *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals is globals():
                raise _mismatch(error) from None
            raise

    return cast(Function, call)


@_checked
def library(namespace: str) -> Any:
    """A registration lasts as long as its Library."""
    libraries = shared().libraries
    if namespace not in libraries:
        libraries[namespace] = _Library(namespace, "FRAGMENT")
        on_removal(libraries[namespace]._destroy)
    return libraries[namespace]


def find_packet(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    return getattr(getattr(torch.ops, namespace), rest.partition(".")[0], None)


def find_op(name: str) -> Any:
    return getattr(find_packet(name), name.partition(".")[2] or "default", None)


@_checked
def schema_of(op: Any) -> Any:
    return op._schema


def define(name: str, signature: str, tags: tuple[torch.Tag, ...] = ()) -> Any:
    """The op `name`, defined now unless another package or the C++ library did that."""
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
    """Replacing a kernel is the point, so torch's warning about it is noise."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
        yield


def implement(name: str, kernel: Callable[..., Any], key: str) -> None:
    library(name.partition("::")[0]).impl(name, kernel, key, allow_override=True)


@_checked
def register_fake(name: str, fake: Callable[..., Any]) -> None:
    """`torch.library.register_fake` refuses ops that name a Python module of their own."""
    holder = _registry.find(name).fake_impl
    owner = library(name.partition("::")[0])
    handle = _register_fake(holder, fake, __package__, owner, allow_override=True)
    on_removal(handle.destroy)


@_checked
def keep_in_order(name: str) -> None:
    """Tracing then threads a token through the op's calls, and drops none."""
    ordered = _library.effects.EffectType.ORDERED
    on_removal(_registry.find(name).effect.register(ordered).destroy)
    has_side_effect(find_op(name))


@_checked
def has_own_fake(name: str) -> bool:
    """One in Python. Every `custom_op` has one, if only one that raises."""
    kernels = _registry.find(name).fake_impl.kernels
    if name in _custom_ops and len(kernels) == 1:
        return _custom_ops[name]._abstract_fn is not None
    return bool(kernels)


def has_fake(name: str) -> bool:
    return has_own_fake(name) or (name not in _custom_ops and has_kernel(name, "Meta"))


@_checked
def has_effects(name: str) -> bool:
    return _registry.find(name).effect.effect is not None


@_checked
def add_to_cache_key(digest: str) -> None:
    """A setting counts only in the thread that made it, so the default changes too."""
    entry, tag = _settings._config["cache_key_tag"], _settings.cache_key_tag
    if digest not in tag:
        on_removal(setattr, entry, "env_value_default", entry.env_value_default)
        on_removal(setattr, _settings, "cache_key_tag", tag)
        entry.env_value_default = _settings.cache_key_tag = tag + digest


def is_tracing() -> bool:
    """In this thread. Any other dispatch mode, such as a FLOP counter, is eager."""
    return bool(_dispatch_mode(_fake_key) or _dispatch_mode(_proxy_key))


def is_checking_aliases() -> bool:
    """In a compiled program's first run, a mode holds each custom op to its schema."""
    mode = _modes._get_current_dispatch_mode()
    return type(mode).__name__ == "_AnalyzeCustomOpInputOutputMode"


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, fake_tensor.FakeTensor)


def refusal(message: str) -> RuntimeError:
    """Dynamo breaks its graph at this error, and runs the op, as where there is no fake."""
    kind: Any = (
        fake_tensor.UnsupportedOperatorException if _compile_context() else RuntimeError
    )
    return cast(RuntimeError, kind(message))


@_checked
def reroute(
    op: Any, applies: Callable[[Any, Any], bool], twin: Callable[..., Any]
) -> None:
    """Gives an op or a packet a subclass, whose calls in a trace go to `twin`.

    Its hash, its attributes and its dispatch tables stay as they were.
    """
    if "routes" not in vars(base := type(op)):
        routes: list[Any] = []
        is_plain = base.__call__.__qualname__ in (
            "OpOverload.__call__",
            "OpOverloadPacket.__call__",
        )
        is_plain &= not vars(op).get("_has_torchbind_op_overload")

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_plain and not _dispatch_modes():
                return self._op(*args, **kwargs)
            for is_wanted, route in routes if is_tracing() else ():
                if is_wanted(args, kwargs):
                    return route(*args, **kwargs)
            return base.__call__(self, *args, **kwargs)

        _frames.set_code_exec_strategy(
            call.__code__,
            _frames._FrameExecStrategy(_skip, _frames._FrameAction.DEFAULT),
        )
        on_removal(setattr, op, "__class__", base)
        op.__class__ = type(
            base.__name__, (base,), {"__call__": call, "routes": routes}
        )
    type(op).routes.append((applies, twin))
    on_removal(type(op).routes.pop)


@_checked
def unrouted(op: Any) -> Callable[..., Any]:
    return cast(Callable[..., Any], op._op)


@_checked
def hidden_from_dynamo(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, Dynamo would go on to trace an op's Python kernel."""

    def run(*values: Any, **named: Any) -> Any:
        return kernel(*values, **named)

    _frames.set_code_exec_strategy(
        run.__code__, _frames._FrameExecStrategy(_skip, _skip)
    )
    return run


@contextlib.contextmanager
def in_autocast(kind: str, dtype: torch.dtype | None) -> Iterator[None]:
    """Below a dispatch mode autocast is off, and a compiled program's first run has one."""
    with _modes._disable_current_modes(), torch.autocast(
        kind, dtype, dtype is not None
    ):
        yield


def autocast_dtype(kind: str) -> torch.dtype | None:
    """Strict export records a region without entering it."""
    is_dynamo = torch.compiler.is_dynamo_compiling()
    modes: Any = () if is_dynamo else _function_modes()
    nodes = [node for m in modes for node in getattr(m, "enter_autocast_nodes", ())]
    for device, dtype, is_on, *_ in (node.args for node in reversed(nodes)):
        if device == kind:
            return (dtype or torch.get_autocast_dtype(kind)) if is_on else None
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def excluding(key: str) -> Any:
    return _exclude_keys(_key_set(getattr(_keys, key)))


@_checked
def dtypes_after_autocast(name: str, args: Any, kwargs: Any) -> list[torch.dtype]:
    """Runs an op's autocast rule on empty tensors, and stops where it calls the op."""
    op, seen = find_op(name), list[Any]()

    def dispatch(_: Any, called: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if called is op:
            seen.extend(pytree.tree_leaves((args, kwargs)))
            raise InterruptedError
        return called(*args, **kwargs or {})

    def blank(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.empty(
                (0,) * value.ndim, dtype=value.dtype, device=value.device
            )
        return 1 if isinstance(value, torch.SymInt) else value

    spy = type("Spy", (_modes.TorchDispatchMode,), {"__torch_dispatch__": dispatch})
    # Without autograd, even a catch-all op reaches the mode whole.
    with _modes._disable_current_modes(), _without_functions(), torch.inference_mode():
        args, kwargs = pytree.tree_map(blank, (args, kwargs))
        with contextlib.suppress(InterruptedError), spy():
            op(*args, **kwargs)
    if not seen:
        raise NotImplementedError(f"the autocast rule of {name} does more than cast")
    return [value.dtype for value in seen if isinstance(value, torch.Tensor)]


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """A kernel runs with the autograd keys excluded; this brings them back."""
    excluded = _excluded_keys()
    for key in ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView"):
        excluded = excluded.remove(getattr(_keys, key))
    with _force_keys(_included_keys(), excluded):
        yield


def storage_of(tensor: torch.Tensor, lenders: Iterable[torch.Tensor] = ()) -> int:
    """A storage from `from_blob` or NumPy counts as the first of `lenders` that has its memory."""
    storage = tensor.untyped_storage()
    if not storage.resizable():
        start = storage.data_ptr()
        others = (lender.untyped_storage() for lender in lenders)
        around = (s for s in others if 0 <= start - s.data_ptr() < s.nbytes())
        storage = next(around, storage)
    return int(_storage_address.__get__(storage))


def fake_mode() -> Any:
    return fake_tensor.FakeTensorMode()


@_checked
def fake_tensor_maker() -> Any:
    return fake_tensor.FakeTensorMode.from_tensor


@_checked
def register_opaque_class(name: str) -> None:
    """A fake with no state for a torchbind class. torch keeps its ops' calls in order by itself."""
    registry, qualified = (
        _library.fake_class_registry,
        f"__torch__.torch.classes.{name}",
    )
    if registry.has_fake_class(qualified):
        return
    fake = type("Opaque", (), {"__obj_unflatten__": classmethod(lambda cls, _: cls())})
    registry.register_fake_class(name.replace(".", "::"), fake)
    on_removal(registry.deregister_fake_class, name.replace(".", "::"))
    # torch asks every object for its state, and few classes can give it.
    earlier = vars(torch.ScriptObject).get("__obj_flatten__")

    def flatten(self: Any) -> Any:
        if self._type().qualified_name() == qualified:
            return tuple
        return earlier.fget(self) if earlier else self.__getattr__("__obj_flatten__")

    cast(Any, torch.ScriptObject).__obj_flatten__ = property(flatten)


def allow_in_graph(function: Any) -> None:
    compiler: Any = torch.compiler
    compiler.allow_in_graph(function)


@_checked
def _ask(question: str, condition: Any) -> bool:
    # It imports sympy, which code that never traces need not pay for.
    from torch.fx.experimental import symbolic_shapes

    return bool(getattr(symbolic_shapes, question)(condition))


def is_known(condition: Any) -> bool:
    """Whether `condition` is true whatever the symbolic sizes are."""
    if isinstance(condition, bool):
        return condition
    return _ask("statically_known_true", condition)


def holds_or_false(condition: Any) -> bool:
    if isinstance(condition, bool):
        return condition
    return _ask("guard_or_false", condition)


def is_undecided(error: Exception) -> bool:
    return type(error).__name__ == "GuardOnDataDependentSymNode"


@_checked
def is_known_contiguous(tensor: torch.Tensor) -> bool:
    return bool(torch._prims_common.is_contiguous_or_false(tensor))


@contextlib.contextmanager
def deciding(decide: Callable[[Any, bool], bool]) -> Iterator[None]:
    """Asks `decide(condition, its value for large sizes)` where torch has no answer.

    What is checked on the way holds only for that path, so the program is not told.
    """
    env, decided = _dispatch_mode(_fake_key).shape_env, dict[Any, bool]()
    evaluate, defer = env.evaluate_sym_node, env.guard_or_defer_runtime_assert

    def is_backed(expression: Any) -> bool:
        return not any(map(env.is_unbacked_symint, expression.free_symbols))

    def answer(node: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return (
                decided[node.expr]
                if node.expr in decided
                else evaluate(node, *args, **kwargs)
            )
        except RuntimeError as error:
            if node.pytype is not bool or not is_undecided(error):
                raise
        large = dict.fromkeys(node.expr.free_symbols, 1009) | env.backed_var_to_val
        usual = bool(node.expr.xreplace(large))
        return decided.setdefault(
            node.expr, decide(cast(Any, torch).SymBool(node), usual)
        )

    env.evaluate_sym_node = answer
    env.guard_or_defer_runtime_assert = lambda test, *a, **k: not is_backed(
        test
    ) or defer(test, *a, **k)
    try:
        yield
    finally:
        del env.evaluate_sym_node, env.guard_or_defer_runtime_assert


@_checked
def if_then_else(test: Any, a: Any, b: Any) -> Any:
    a, b = (
        v.node if isinstance(v, torch.SymInt) else test.node.wrap_int(v) for v in (a, b)
    )
    return _SymInt(test.node.sym_ite(a, b))


def with_bindable_sizes(fake: Callable[..., Any]) -> Callable[..., Any]:
    """torch must be able to read each new unbacked size off a result.

    Where a rule returns only `dynamic() + 1`, or nothing of a size that it made, that size
    is given up, and each expression over it becomes a new size with the same range.
    """

    @_checked
    def run(*args: Any, **kwargs: Any) -> Any:
        env = getattr(_dispatch_mode(_fake_key), "shape_env", None)
        known = len(env.var_to_range) if env else 0
        results = fake(*args, **kwargs)
        if not env or len(env.var_to_range) == known:
            return results
        # When torch traces a program again, it does not list new sizes as pending.
        made = filter(env.is_unbacked_symint, list(env.var_to_range)[known:])
        leaves = pytree.tree_leaves(results)
        sizes = [
            s
            for v in leaves
            for s in (v.shape if isinstance(v, torch.Tensor) else (v,))
        ]
        bare = {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}
        lost = set(made) - bare
        pending = env.pending_fresh_unbacked_symbols
        pending[:] = [symbol for symbol in pending if symbol not in lost]
        renewed: dict[Any, Any] = {}

        def renew(size: Any) -> Any:
            if (
                not isinstance(size, torch.SymInt)
                or not lost & size.node.expr.free_symbols
            ):
                return size
            if size.node.expr not in renewed:
                lower = env.bound_sympy(size.node.expr).lower
                least = max(int(lower), 0) if lower.is_Integer else 0
                renewed[size.node.expr] = torch.library.get_ctx().new_dynamic_size(
                    min=least
                )
            return renewed[size.node.expr]

        def rebuild(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return renew(value)
            shape = [renew(size) for size in value.shape]
            if not any(new is size for new in renewed.values() for size in shape):
                return value
            order = value.dim_order()
            return torch.empty_permuted(
                shape, order, dtype=value.dtype, device=value.device
            )

        return pytree.tree_map(rebuild, results) if lost else results

    return run


@_checked
def with_graph(program: Any, graph_module: Any) -> Any:
    return _update_program(program, graph_module, program.graph_signature)
