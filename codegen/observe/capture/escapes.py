"""Finds functions in which tensors leave torch, or are read on the way to an op.

No torch mode sees these, so Python's profiling hook follows the calls.
"""

import contextlib
import dis
import functools
import importlib.machinery
import inspect
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch

from codegen.evidence.capture import TRITON
from codegen.observe import private, python_state, stacks, values
from codegen.observe.capture import launches
from codegen.observe.capture.held import Held
from codegen.observe.capture.signatures import is_array
from codegen.observe.capture.visits import FunctionCall, named, named_closure
from codegen.runtime._methods import Variables
from codegen.runtime._references import replaced

_LEAVES = {"numpy": "NumPy", "data_ptr": "a raw pointer", "__dlpack__": "DLPack"}
#: Stands for the way out of torch, in a function that is opaque because it branches on data.
_BRANCH = "a branch on data"
_READS = ("item", "tolist", "__int__", "__float__", "__bool__", "__index__")


#: Is given a finished visit, the rule that it may break, and its result. Returns why not, if so.
Report = Callable[[FunctionCall, str, Any], str]


class Escapes:
    """Follows the calls of a run. The functions in `branching` become ops whatever they do."""

    def __init__(
        self,
        report: Report,
        refuse: Callable[[str, str, Any], None],
        is_paused: Callable[[], bool],
        model: Any,
        held: Held,
        branching: Collection[str],
    ) -> None:
        self._held, self._branching = held, branching
        #: By id, the arrays that have come out of functions which are ops.
        self._arrays: dict[int, Any] = {}
        self._report, self._refuse, self._is_paused = report, refuse, is_paused
        #: Methods are followed only inside a model, whose own `forward` is no boundary.
        self._model = model
        self._visits: list[FunctionCall] = []
        self._trains = torch.is_grad_enabled()
        self._names: dict[Any, tuple[Any, str]] = {}
        self._thread, self._busy = threading.get_ident(), False

    @property
    def enclosing(self) -> tuple[str, ...]:
        """The names of the followed functions that are running, outermost first."""
        return tuple(visit.name for visit in self._visits)

    def note_op(self, name: str) -> None:
        """Notes a call of the op `name` on the running functions that may have to be wrapped."""
        reader = next((v for v in reversed(self._visits) if v.has_read), None)
        if reader is not None and self._is_active():
            reader.op = reader.op or name
        # Dynamo keeps the backward of an `autograd.Function`, so only a model to export is at risk.
        owner = next((v for v in self._visits if v.is_trained), None)
        if owner is not None and self._model is not None and self._is_active():
            owner.op = owner.op or name
            with self._working():
                self._keep_arguments([owner])

    def _is_active(self) -> bool:
        return not self._busy and threading.get_ident() == self._thread and not self._is_paused()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Installs the profiling hook and the patches that follow calls, for the block."""
        with contextlib.ExitStack() as stack:
            for method, where in (_LEAVES | dict.fromkeys(_READS, "")).items():
                hook = functools.partial(self._hook, where)
                stack.enter_context(private.patch(torch.Tensor, method, hook))
            loader = importlib.machinery.ExtensionFileLoader

            def on_load(original: Any) -> Any:
                def exec_module(loader: Any, module: ModuleType) -> None:
                    original(loader, module)
                    stack.enter_context(self._shimming([module]))

                return exec_module

            stack.enter_context(private.patch(loader, "exec_module", on_load))
            extensions = [
                module
                for module in list(sys.modules.values())
                if isinstance(getattr(module, "__dict__", {}).get("__loader__"), loader)
            ]
            stack.enter_context(self._shimming(extensions))
            stack.callback(sys.setprofile, sys.getprofile())
            sys.setprofile(self._profile)
            yield

    def _hook(self, where: str, original: Any) -> Any:
        @functools.wraps(original)
        def method(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if self._is_active() and _comes_from_user_code():
                if where:
                    self._leave(where)
                elif self._visits:
                    self._visits[-1].has_read = True
            return original(tensor, *args, **kwargs)

        return method

    def _shimming(self, modules: list[ModuleType]) -> contextlib.AbstractContextManager[None]:
        """Wraps the tensor functions of these extension modules, to see their arguments.

        The profiling hook is not told a pybind function's arguments.
        """
        found = {id(f): (name, f) for module in modules for name, f in _tensor_functions(module)}
        return replaced([(f, self._shim(name, f)) for name, f in found.values()])

    def _shim(self, name: str, function: Any) -> Any:
        held = (function,)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not self._is_active():
                return held[0](*args, **kwargs)
            visit = FunctionCall(held[0], name, args, kwargs)
            self._visits.append(visit)
            try:
                self._leave(f"the extension function {name}")
                result = held[0](*args, **kwargs)
            finally:
                self._visits.remove(visit)
            self._finish(visit, result)
            return result

        return call

    def _leave(self, where: str) -> None:
        """Notes on the innermost function that a tensor leaves torch by way of `where`.

        An enclosing autograd.Function is chosen instead, because it holds the backward.
        """
        whole = [visit for visit in self._visits if isinstance(visit.function, type)]
        owner = next(reversed(whole or self._visits), None)
        with self._working():
            if owner is None:
                return
            owner.escape, owner.stack = owner.escape or where, owner.stack or stacks.capture()
            self._keep_arguments(self._visits)

    def _keep_arguments(self, visits: list[FunctionCall]) -> None:
        for visit in visits:
            if visit.before is None and visit.function is not None:
                visit.before = values.copy_of([*visit.args, *visit.kwargs.values()])
                visit.generators = python_state.generators()

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    def _profile(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call":
            if not stacks.is_machinery(frame.f_code.co_filename) and self._is_active():
                self._enter(frame)
            elif launches.is_launch(frame) and self._is_active():
                self._leave(TRITON)
        elif event == "return" and self._visits and self._visits[-1].frame is frame:
            visit = self._visits.pop()
            # The hook is told of an exception as a return of None.
            if argument is not None or frame.f_code.co_code[frame.f_lasti] in _RETURNS:
                self._finish(visit, argument)

    def _enter(self, frame: FrameType) -> None:
        """Starts a visit for the function in `frame`, if it takes a tensor or a tracked array."""
        code = frame.f_code
        if not code.co_argcount + code.co_kwonlyargcount and not code.co_flags & inspect.CO_VARARGS:
            return
        closure = self._held.closures.get(code)
        is_nameless = "<" in code.co_name and closure is None
        if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE) or is_nameless:
            return
        given, names = frame.f_locals, code.co_varnames
        count, keywords = code.co_argcount, code.co_kwonlyargcount
        args = [given.get(name) for name in names[:count]]
        args += given.get(names[count + keywords], ()) if code.co_flags & inspect.CO_VARARGS else ()
        kwargs = {name: given.get(name) for name in names[count : count + keywords]}
        takes_array = any(id(value) in self._arrays for value in (*args, *kwargs.values()))
        takes_tensor = values.tensors_in([*args, *kwargs.values()])
        if (takes_array or takes_tensor) and not any(map(launches.is_kernel, args[:1])):
            key = (code, type(args[0]) if args else None)
            if key not in self._names:
                found = named(frame, has_methods=self._model is not None)
                self._names[key] = named_closure(closure) if closure and not found[0] else found
            function, name = self._names[key]
            if getattr(function, "__self__", None) is Variables:
                args.insert(0, variables := Variables())
                vars(variables).update((each, given.get(each)) for each in code.co_freevars)
            if args and args[0] is self._model and code.co_name == "forward":
                function = None
            is_context = isinstance(args[0], torch.autograd.function.FunctionCtx) if args else False
            has_context = is_context and isinstance(function, type)
            visit = FunctionCall(function, name, tuple(args[has_context:]), kwargs, frame)
            if isinstance(function, type):
                # Its context has edges only if gradients were on where it was applied.
                needs_grad = any(t.requires_grad for t in values.tensors_in(args))
                visit.is_trained = (
                    bool(getattr(args[0], "next_functions", ()))
                    if has_context
                    else needs_grad and self._trains
                )
            if inspect.ismethod(function):
                visit.attributes = private.attributes(args[0])
            self._visits.append(visit)
            if takes_array or name in self._branching:
                self._leave(_LEAVES["numpy"] if takes_array else _BRANCH)

    def _finish(self, visit: FunctionCall, result: Any) -> None:
        """Reports a function that must become an op. If it cannot, its caller is tried next."""
        outer = self._visits[-1] if self._visits else None
        if outer is not None and visit.has_read and not visit.op:
            outer.has_read = True
        if not visit.escape and (not visit.op or inspect.ismethod(visit.function)):
            return
        with self._working():
            fault = "wrapper-reads-data" if visit.has_read else "lost-gradient"
            fault = "not-an-op" if visit.escape else fault
            fault = "branches-on-data" if visit.escape == _BRANCH else fault
            reason = self._report(visit, fault, result)
            if not reason:
                self._pass_on_arrays(visit, result, outer)
            if not reason or not visit.escape:
                return
            visit.refusals.append((visit.name, reason, visit.stack or stacks.capture()))
            is_method = visit.args and isinstance(visit.args[0], torch.nn.Module)
            if is_method and (outer is None or self._model is None):
                # A function that no spec can name is mentioned only if there is no other.
                refusals = visit.refusals[:-1] if visit.function is None else visit.refusals
                (name, why, stack), *others = refusals or visit.refusals
                outermost = [f"nor can {n}: {w}" for n, w, _ in others[-1:]]
                self._refuse(name, "; ".join([why, *outermost]), stack)
            elif outer is not None:
                # The caller may have a signature that a schema can hold.
                outer.escape = outer.escape or visit.escape
                outer.refusals += visit.refusals

    def _pass_on_arrays(self, visit: FunctionCall, result: Any, outer: FunctionCall | None) -> None:
        """Marks the caller of a function that returns NumPy arrays as leaving torch too.

        A `forward` with parameters is the model's own work, and stays in the trace.
        """
        arrays = list(filter(is_array, result if type(result) is tuple else [result]))
        if not arrays or outer is None:
            return
        is_forward = inspect.ismethod(outer.function) and outer.function.__name__ == "forward"
        has_layers = is_forward and isinstance(outer.args[0], torch.nn.Module)
        if outer.function is None or (has_layers and any(True for _ in outer.args[0].parameters())):
            self._arrays |= {id(array): array for array in arrays}
        else:
            outer.escape = outer.escape or visit.escape


_RETURNS = {code for name, code in dis.opmap.items() if name.startswith("RETURN_")}


def _tensor_functions(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yields the native functions whose docstrings say that they take a tensor, by dotted name."""
    if module.__name__.partition(".")[0] in ("torch", "functorch", "numpy", "triton"):
        return
    for name, value in list(vars(module).items()):
        if inspect.isbuiltin(value):
            signatures = value.__doc__ or ""
            if "Tensor" in signatures.partition("->")[0] + signatures.partition("Overloaded")[2]:
                yield f"{module.__name__}.{name}", value
        elif type(value) is ModuleType and value.__name__ == f"{module.__name__}.{name}":
            yield from _tensor_functions(value)


def _comes_from_user_code() -> bool:
    """Returns whether the user's code, or NumPy's conversion, called the patched method.

    Torch's own Python calls these methods too, as when it prints a tensor.
    """
    code = sys._getframe(2).f_code
    return code.co_name in ("__array__", "from_dlpack") or not stacks.is_machinery(code.co_filename)
