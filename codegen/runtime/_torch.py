"""Every use of torch's private API."""

import contextlib
import functools
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch

from ._state import on_removal, shared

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
    import torch._library.fake_impl
    import torch._library.simple_registry
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.utils import _pytree

    _C: Any = torch._C
    _library: Any = torch._library
    _registry = _library.simple_registry.singleton
    _custom_ops = _library.custom_ops.OPDEFS
    _force_keys = _C._ForceDispatchKeyGuard
    _dispatch_modes = _C._len_torch_dispatch_stack
    _has_kernel = _C._dispatch_has_kernel_for_dispatch_key
    parse_schema = _C.parse_schema
    resolve_overload = _C._jit_resolve_packet
    set_context = _library.fake_impl.set_ctx_getter
    _script_builtins: Any = torch.jit._builtins._get_builtin_table
    pytree: Any = _pytree
    check: Any = torch._check
    _SymInt: Any = torch.SymInt
    _Library: Any = torch.library.Library
    _keys, _fake_key = _C.DispatchKey, _C._TorchDispatchModeKey.FAKE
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
def has_fake(name: str) -> bool:
    # Every `custom_op` has a fake, if only one that raises.
    kernels = _registry.find(name).fake_impl.kernels
    if name in _custom_ops and len(kernels) == 1:
        return _custom_ops[name]._abstract_fn is not None
    return bool(kernels or _has_kernel(name, "Meta"))


def is_catch_all(name: str) -> bool:
    return bool(_has_kernel(name, "CompositeImplicitAutograd"))


@_checked
def reroute(op: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    """Send the calls of an op or a packet through `make(what it called before)`.

    Changing the object in place keeps its schema and reaches every reference to it.
    """
    route = make(op._op)
    on_removal(setattr, op, "_op", op._op)
    op._op = route
    # TorchScript finds an op by the function that it calls.
    _script_builtins()[id(route)] = name
    on_removal(_script_builtins().pop, id(route))


def is_traced(arguments: Any) -> bool:
    if torch.compiler.is_compiling() or _dispatch_modes():
        return True
    return any(
        isinstance(value, torch.Tensor)
        and (value.is_meta or isinstance(value, FakeTensor))
        for argument in arguments
        for value in (argument if isinstance(argument, (list, tuple)) else (argument,))
    )


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """A kernel runs with the autograd keys excluded; this brings them back."""
    excluded = _excluded_keys()
    for key in ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView"):
        excluded = excluded.remove(getattr(_keys, key))
    with _force_keys(_included_keys(), excluded):
        yield


def storage_of(tensor: torch.Tensor) -> int:
    return int(_storage_address.__get__(tensor.untyped_storage()))


def fake_mode() -> Any:
    return FakeTensorMode()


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
