"""The lookup of torch's private API, and the uses of it that any package may need.

Those of one feature are in a `_torch_*` module. A name is looked up at first use, so its
loss costs only that feature. Where releases differ, the choice goes by what torch has.
"""

import contextlib
import functools
import pkgutil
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


def find_op(name: str) -> Any:
    """Returns the op `namespace::name[.overload]`, or None if it is not defined."""
    namespace, _, rest = name.partition("::")
    local, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, namespace), local, None)
    return getattr(packet, overload or "default", None)


@_checked
def schema_of(op: Any) -> Any:
    """Returns the op's FunctionSchema."""
    return op._schema


def parse_schema(text: str) -> Any:
    """Returns the FunctionSchema that `text` spells."""
    return _private("_C.parse_schema")(text)


def has_kernel(name: str, key: str) -> bool:
    """Whether the op has a kernel that is registered for this very dispatch key."""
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
    """Registers the op's kernel for a dispatch key, in the place of any other."""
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
    """Tells FX that the op has a side effect, so that no call is removed as dead."""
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
    """Whether functionalisation threads an effect token through the op's calls."""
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


@_checked
def is_compiling() -> bool:
    """Whether this trace is `torch.compile`'s, whose graph is never saved as a program."""
    context = _private("_guards.CompileContext").try_get()
    has_frame = context is not None and context.compile_id is not None
    return has_frame and not torch.compiler.is_exporting()


def _is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is a `torch.<module>.<name>`. False if that is not imported."""
    return isinstance(value, getattr(sys.modules.get(f"torch.{module}"), name, ()))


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


def keep_alive(tensor: torch.Tensor) -> None:
    """Traces an assertion of the tensor's dtype, which no pass of export removes."""
    torch.ops.aten._assert_tensor_metadata.default(tensor, dtype=tensor.dtype)


@_checked
def skip_frames(function: Callable[..., Any], callees: str) -> None:
    """Makes Dynamo skip the function, and treat what it calls as `callees` says."""
    frames = _private("_C._dynamo.eval_frame")
    actions = (frames._FrameAction.SKIP, getattr(frames._FrameAction, callees))
    strategy = frames._FrameExecStrategy(*actions)
    frames.set_code_exec_strategy(function.__code__, strategy)


@_checked
def unrouted(op: Any) -> Callable[..., Any]:
    """Returns the op's entry to the dispatcher, which bypasses any routing."""
    return cast(Callable[..., Any], op._op)


def excluding(key: str) -> Any:
    """Returns a context manager in which the dispatcher skips this key."""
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
