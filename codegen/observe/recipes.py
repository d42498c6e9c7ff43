"""Makes a program's ops, or its model, again in a new process, where a fork of it will not do."""

import contextlib
import importlib
import inspect
import io
import os
import pickle
import sys
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from codegen.diagnostics.stacks import first_line
from codegen.evidence.capture import Capture, Recipe
from codegen.observe import custom_ops, packages, private
from codegen.observe.cases import programs
from codegen.process import simulation
from codegen.process.jobs import Failed
from codegen.runtime._names import find_function

_MAIN = "__main__"
#: A new process is not watched, and may be asked to simulate another device.
_NOT_CARRIED = (programs.FOLDER, simulation.VARIABLE)
_PLAIN = (bool, int, float, str, types.NoneType)
#: An int of this size may be an address, which means nothing in another process.
_LOWEST_ADDRESS = 2**32


def recipe_for(homes: Mapping[str, str]) -> Recipe:
    """Returns a recipe with this process's settings, which imports the modules in `homes`."""
    path = [*map(os.path.abspath, sys.path), *filter(None, homes.values())]
    return Recipe(
        tuple(name for name in homes if name != _MAIN),
        tuple(sorted(torch.ops.loaded_libraries)),
        tuple(dict.fromkeys(path)),
        os.getcwd(),
        {name: value for name, value in os.environ.items() if name not in _NOT_CARRIED},
        str(torch.get_default_dtype()).removeprefix("torch."),
        torch.is_grad_enabled(),
        tuple(packages.hidden()),
        settings=_settings({name.partition(".")[0] for name in homes} - {_MAIN}),
    )


def _settings(libraries: set[str]) -> dict[str, dict[str, object]]:
    """Returns the public variables of these packages, which the program may have changed."""

    def carried(value: object) -> object:
        is_address = type(value) is int and abs(value) >= _LOWEST_ADDRESS
        return value if type(value) in _PLAIN and not is_address else ...

    loaded = (
        (name, m) for name, m in list(sys.modules.items()) if name.partition(".")[0] in libraries
    )
    return {
        name: {
            key: carried(v) for key, v in list(getattr(m, "__dict__", {}).items()) if key[0] != "_"
        }
        for name, m in loaded
    }


def _apply(settings: Mapping[str, Mapping[str, object]]) -> None:
    for name, wanted in settings.items():
        own = getattr(sys.modules.get(name), "__dict__", {})
        # If the program has set up an object that is still None here, its flags would be untrue.
        is_lazy = any(value is ... and own.get(key, ...) is None for key, value in wanted.items())
        for key, value in wanted.items():
            is_setting = value is not ... and key in own and type(own[key]) in _PLAIN
            if is_setting and not (is_lazy and isinstance(value, bool)):
                own[key] = value


def with_definitions(capture: Capture, _: object) -> Recipe:
    """Returns `capture`'s recipe, with the code that the script defines for it pickled in.

    It runs as a job in the watched process.
    """
    function = capture.function and find_function(capture.function)
    owner = capture.function and find_function(capture.function.rpartition(".")[0])
    held = (function, owner if isinstance(owner, type) else None)
    with contextlib.suppress(Exception):  # the modules alone may still do
        names = [] if capture.function else [capture.name]
        return capture.recipe._replace(pickled=pickled(held, names))
    return capture.recipe


def pickled(value: Any, ops: Iterable[str]) -> bytes:
    """Pickles `value` with the code of `__main__` that it needs, and the ops' definitions."""
    names = list(ops)
    definitions = [op for op in map(custom_ops.find, names) if op and _is_mains(op)]
    defined = {custom_ops.parts_of(op).name for op in definitions}
    fakes = {name: private.python_fake(name) for name in names if name not in defined}
    # A single op's fake is always pickled. Of many, only the script's are: imports bring the rest.
    own = {
        n: f
        for n, f in fakes.items()
        if f and (len(names) == 1 or getattr(f, "__module__", "") == _MAIN)
    }
    pickler = _Pickler(stream := io.BytesIO())
    pickler.dump((definitions, own, value))
    # All of a module's functions share one dict of globals, in which this one sees the others.
    anchor = types.FunctionType((lambda: None).__code__, vars(sys.modules[_MAIN]))
    pickler.dump((anchor, list(pickler.named)))
    return stream.getvalue()


def follow(recipe: Recipe) -> Any:
    """Sets this process up as the recipe says, and returns its pickled value. Raises Failed."""
    try:
        os.chdir(recipe.folder)
        # A confined job's caches and temporary files stay in its scratch folder.
        own = {name: value for name, value in os.environ.items() if "fakegen-" in value}
        os.environ.update({**recipe.environment, **own})
        sys.path[:] = recipe.path
        torch.set_default_dtype(getattr(torch, recipe.default_dtype))
        torch.set_grad_enabled(recipe.is_grad_enabled)
        for name in recipe.hidden:
            packages.hide_package(name)
        _import(recipe)
        _apply(recipe.settings)
        if recipe.package:
            packages.Package(Path(recipe.package[0]), recipe.package[1]).load()
        return _unpickled(recipe.pickled) if recipe.pickled else None
    except Exception as error:
        raise Failed(f"does not import in a new process: {first_line(error)}") from None


def _import(recipe: Recipe) -> None:
    """Imports the recipe's modules and loads its shared libraries.

    The modules go first, because one usually loads its libraries in an order that matters.
    """
    with contextlib.suppress(Exception):
        for name in recipe.modules:
            importlib.import_module(name)
    for library in recipe.libraries:
        torch.ops.load_library(library)  # type: ignore[no-untyped-call]
    for name in recipe.modules:
        importlib.import_module(name)


def _unpickled(content: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(content))
    _, fakes, value = unpickler.load()
    anchor, named = unpickler.load()
    names = vars(sys.modules[_MAIN])
    names.update({each.__name__: each for each in named} | anchor.__globals__)
    for name, fake in fakes.items():
        if private.find_op(name) and fake_source(fake) != fake_source(private.python_fake(name)):
            torch.library.register_fake(name, fake, allow_override=True)
    return value


def fake_source(fake: Any) -> str:
    """Returns a fake's file and line, or else its name, which identify it in any process."""
    code = getattr(inspect.unwrap(getattr(fake, "func", fake)), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else getattr(fake, "__name__", "")


def _is_mains(op: Any) -> bool:
    return bool(custom_ops.parts_of(op).kernel.__module__ == _MAIN)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also pickles ops: by value a `custom_op` of the script, and any other by its name."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        #: The script's own classes and functions.
        self.named: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (type, types.FunctionType)):
            if getattr(sys.modules[_MAIN], value.__name__, None) is value:
                self.named.append(value)
        elif isinstance(value, custom_ops.Definition):
            parts = custom_ops.parts_of(value)
            if not _is_mains(value):
                return _imported_op, (parts.kernel.__module__, parts.name)
            if parts.has_other_kernels:
                raise pickle.PicklingError(f"{parts.name} has a kernel per device")
            first = (parts.name, parts.schema, parts.kernel, parts.tags)
            return _defined_op, first, parts, None, None, _complete_op
        elif found := custom_ops.reference_to(value):
            return found
        return super().reducer_override(value)


def _imported_op(module: str, name: str) -> Any:
    importlib.import_module(module)
    return custom_ops.find(name)


def _defined_op(name: str, schema: str, kernel: Any, tags: Any) -> Any:
    return custom_ops.find(name) or custom_ops.define(name, schema, kernel, tags)


def _complete_op(op: Any, parts: Any) -> None:
    """Registers an unpickled op's fake, backward and autocast rules.

    This follows the definition, because a fake or a backward may refer to the op.
    """
    if parts.fake:
        op.register_fake(parts.fake)
    if parts.backward:
        op.register_autograd(parts.backward, setup_context=parts.setup_context)
    for device, dtype in parts.autocast.items():
        op.register_autocast(device, dtype)
