"""True values from a small Triton launch, which Triton's own interpreter computes on the CPU."""

import contextlib
import importlib
import inspect
import math
import time
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch

from codegen.observe import private, values

#: The interpreter takes some milliseconds for each program of the grid, and more for long loops.
_MAX_PROGRAMS, _MAX_ELEMENTS = 512, 2**18
#: CPU seconds for a whole process. A test suite has thousands of small launches.
_SECONDS = 10.0
#: NumPy has no such floats, so the interpreter does arithmetic on their bits.
_MISREAD = ("bfloat", "float8", "float4")


class Interpreter:
    """Runs launches until it has used up its time."""

    def __init__(self) -> None:
        self._seconds_left = _SECONDS

    def run(self, kernel: Any, grid: Sequence[int], arguments: Mapping[str, Any]) -> bool:
        """Interprets a launch if it is small enough. Returns whether the kernel ran to its end."""
        tensors = values.tensors_in([*arguments.values()])
        if (
            self._seconds_left <= 0
            or math.prod(grid) > _MAX_PROGRAMS
            or any(t.numel() > _MAX_ELEMENTS for t in tensors)
            or any(word in str(t.dtype) for t in tensors for word in _MISREAD)
        ):
            return False
        started = time.process_time()
        try:
            with np.errstate(all="ignore"):  # masked lanes overflow and divide by zero
                _interpret(kernel, tuple(grid), {k: _on_host(v) for k, v in arguments.items()})
        except Exception:  # it lacks inline assembly and most of libdevice
            return False
        finally:
            self._seconds_left -= time.process_time() - started
        return True


def _on_host(value: Any) -> Any:
    return private.on_cpu(value) if isinstance(value, torch.Tensor) and value.is_cuda else value


def _interpret(kernel: Any, grid: tuple[int, ...], arguments: Mapping[str, Any]) -> None:
    """Runs a kernel in Triton's interpreter, although it was decorated for the compiler."""
    interpreter = importlib.import_module("triton.runtime.interpreter")
    scalar, functions = interpreter.interpreter_semantic.to_tensor, dict[Any, Any]()

    def interpreted(function: Any) -> Any:
        # Its own hash reads Triton's builtins, which are replaced by now.
        if (source := function.fn) not in functions:
            # The interpreter changes the language and the globals, which making IR needs as they were.
            stack.callback(interpreter._patch_lang(source).restore)
            copy = types.FunctionType(source.__code__, _as_compiled(source.__globals__, scalar))
            functions[source] = interpreter.FunctionRewriter(copy).rewrite_ast()
        return functions[source]

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return interpreted(function)(*args, **kwargs)

    def as_method(function: Any, owner: Any, _: Any = None) -> Any:
        return function if owner is None else lambda *a, **k: function(owner, *a, **k)

    with contextlib.ExitStack() as stack:
        kind = importlib.import_module("triton.runtime").JITFunction
        stack.enter_context(mock.patch.object(kind, "__call__", call))
        stack.enter_context(mock.patch.object(kind, "__get__", as_method, create=True))
        launch = interpreter.GridExecutor(interpreted(kernel), kernel.arg_names, grid)
        variables = (p.name for p in kernel.params if not p.is_constexpr)
        floats = {n: scalar(arguments[n]) for n in variables if type(arguments[n]) is float}
        launch(**{**arguments, **floats})


def _as_compiled(namespace: Mapping[str, Any], scalar: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns a kernel's globals, with `tl.math` for libdevice and tensors as loop counters."""
    math_module = importlib.import_module("triton.language.math")
    borrowed = {
        name: _late(math_module, value.__name__)
        for name, value in namespace.items()
        if inspect.isfunction(value) and value.__module__.endswith(".libdevice")
    }
    return {"range": lambda *bounds: map(scalar, range(*bounds)), **namespace, **borrowed}


def _late(module: Any, name: str) -> Any:
    """Returns a function that looks up `module.name` when called, after Triton has patched it."""
    return lambda *args, **kwargs: getattr(module, name)(*args, **kwargs)
