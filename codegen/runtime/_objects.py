"""Live objects, such as an index or a module. An op takes a key in the place of one."""

import contextlib
import gc
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from . import _torch
from ._references import unfrozen
from ._state import shared

#: Separates a key's class name from its random half, which no other process gives to another object.
_MARK = "#live-"
#: Follows a module's key, before a letter for the mode of each submodule: `t` in training, else `e`.
_MODES = "/"


def _class_name(value: object) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _known_key(value: object) -> str:
    for key, known in shared().objects.items():
        if known is value:
            return key
    return _new_key(value)


def _new_key(value: object) -> str:
    key = f"{_class_name(value)}{_MARK}{secrets.token_hex(6)}"
    shared().objects[key] = value
    return key


def _key_at(address: int) -> str:
    """Returns the key of the object whose `id` is `address`.

    Dynamo passes an id as a constant, and guards on it. It cannot pass the object.
    """
    known = (value for value in shared().objects.values() if id(value) == address)
    found = next(known, None)
    if found is None:
        with unfrozen():
            tracked = gc.get_objects()
        everything = (*tracked, *gc.get_referents(*tracked))
        found = next(value for value in everything if id(value) == address)
    return _known_key(found)


def key_of(value: object) -> str:
    """Returns the key of an object, which from now on lives as long as the process.

    A module's is followed by its modes. Dynamo must be able to trace this, and guards on those.
    """
    is_dynamo = torch.compiler.is_dynamo_compiling()
    key = _key_at(id(value)) if is_dynamo else _known_key(value)
    if not isinstance(value, torch.nn.Module):
        return key
    return key + _MODES + "".join(["t" if m.training else "e" for m in value.modules()])


def _is_key(value: object) -> bool:
    return isinstance(value, str) and _MARK in value


@contextlib.contextmanager
def in_traced_modes(arguments: Iterable[Any]) -> Iterator[None]:
    """Puts each live module among an op's arguments in the modes that it was traced in."""
    with contextlib.ExitStack() as undo:
        for key in filter(_is_key, arguments):
            modes = key.partition(_MODES)[2]
            for module, mode in zip(object_of(key).modules() if modes else (), modes):
                if module.training != (mode == "t"):
                    undo.callback(setattr, module, "training", module.training)
                    module.training = mode == "t"
        yield


def object_of(key: str) -> Any:
    """Returns the object that has this key. Raises if it was left behind in another process."""
    key = key.partition(_MODES)[0]
    if key not in shared().objects:
        raise RuntimeError(
            f"this program calls a live {key.partition(_MARK)[0]}, which is not saved with it. "
            f"Make one as the model did, and call {__package__}.supply(program, [it]) "
            "before program.module()"
        )
    return shared().objects[key]


def _graph_modules(program: ExportedProgram) -> list[fx.GraphModule]:
    return [m for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]


def _keys_in(program: ExportedProgram) -> list[str]:
    """Returns the keys of the program's live objects, in the order of their first calls."""
    nodes = (node for module in _graph_modules(program) for node in module.graph.nodes)
    given = [(node.args, node.kwargs) for node in nodes]
    leaves = _torch.pytree.tree_leaves(given)
    return list(dict.fromkeys(v.partition(_MODES)[0] for v in leaves if _is_key(v)))


def _listed(keys: Sequence[str]) -> str:
    return f"[{', '.join(key.partition(_MARK)[0] for key in keys)}]"


def supply(program: ExportedProgram, objects: Sequence[object]) -> None:
    """Gives a loaded program the live objects that it calls, in the order of their first calls."""
    keys = _keys_in(program)
    given = f"[{', '.join(map(_class_name, objects))}]"
    if given != _listed(keys):
        raise ValueError(f"the program needs {_listed(keys)}, and was given {given}")
    # Other copies of the program have the same keys, so this one gets new ones.
    renamed = dict(zip(keys, map(_new_key, objects)))

    def rename(text: str) -> str:
        key, mark, modes = text.partition(_MODES)
        return renamed.get(key, key) + mark + modes

    for module in _graph_modules(program):
        for node in module.graph.nodes:
            node.args, node.kwargs = _torch.pytree.tree_map_only(
                str, rename, (node.args, node.kwargs)
            )
        module.recompile()


def announcing_needs(load: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `load`, made to warn of a program whose live objects this process lacks."""

    def run(*args: Any, **kwargs: Any) -> Any:
        keys = _keys_in(program := load(*args, **kwargs))
        if not all(key in shared().objects for key in keys):
            warnings.warn(
                "this program calls live objects, which are not saved with it. Make them as "
                f"the model did, and call {__package__}.supply(program, {_listed(keys)})",
                stacklevel=3,
            )
        return program

    return run


def prepare_dynamo() -> None:
    """Makes Dynamo call `_key_at` while it traces, and keep the key as a constant."""
    compiler: Any = torch.compiler
    compiler.assume_constant_result(_key_at)
