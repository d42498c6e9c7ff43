"""Runs a kernel along one route, and records its path."""

import contextlib
import ctypes
import functools
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from codegen.diagnostics.stacks import first_line, is_raised_on_purpose
from codegen.evidence.paths import UNKNOWN, Path, TakenBranch, Term
from codegen.evidence.probes import Slot, is_list
from codegen.observe import custom_ops, private, values
from codegen.observe.reading import symbols
from codegen.observe.reading.functions import constants_in
from codegen.observe.reading.shadows import shadow
from codegen.spec.metadata import TensorMeta, dense_strides

#: Calls a kernel with one value per argument, and gives one per result.
Caller = Callable[[Sequence[Any]], list[Any]]

#: A kernel that loops over a size has no formula, and would take long to say so.
MAX_STEPS, MAX_BRANCHES = 400, 100
#: Each module that a run finds to need the shadows costs one more run.
_RETRIES = 4
#: ATen compares sizes with 0, 1 and 2 in nearly every op, and with the limits of an int64.
_OWN_BOUNDS = range(3, 2**40)
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_CONVERSIONS = {"__bool__": bool, "__int__": int, "__index__": int, "__float__": float}


class _TooLong(BaseException):
    """Ends a run that has passed a limit. It is no Exception, so that no kernel catches it."""


class _Run(TorchFunctionMode):
    """Takes the given `sides` of the kernel's first branches, and then those that the sizes take."""

    def __init__(self, sides: Sequence[bool]) -> None:
        super().__init__()
        self._sides, self._data, self._is_in_torch = sides, 0, False
        self.branches: dict[Term, bool] = {}
        self.demands: dict[Term, None] = {}
        self.constants: dict[object, None] = {}
        self.steps, self.has_new_shadows, self.has_pointers = 0, False, False
        #: A size that becomes a number just before a launch is taken to be one of its arguments.
        self._is_specialised = self._may_be_specialised = False

    @property
    def is_specialised(self) -> bool:
        return self._is_specialised or self._may_be_specialised

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "data_ptr":
            self.has_pointers = True
            return 0
        if getattr(func, "__self__", None) is torch.Tensor.nbytes:  # torch's needs plain sizes
            return args[0].numel() * args[0].element_size()
        if name in _CONVERSIONS:
            return _CONVERSIONS[name](self.__torch_function__(torch.Tensor.item, types, args))
        was_in_torch, self._is_in_torch = self._is_in_torch, True
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self._is_in_torch = was_in_torch
        if values.tensors_in(result):
            self._is_specialised, self.steps = self.is_specialised, self.steps + 1
        if self.steps > MAX_STEPS:
            raise _TooLong
        return result

    def skip_launch(self) -> None:
        self._may_be_specialised = False

    def decide(self, test: Term, value: bool) -> bool:
        if self._is_in_torch and not _is_bound(test):
            if value and test.operator == "==":
                self.demands[test] = None
            return value
        if not self._is_in_torch:
            self._shadow_caller()
        if test == UNKNOWN:
            self._is_specialised = True
            return value
        if len(self.branches) > MAX_BRANCHES:
            raise _TooLong
        at = len(self.branches)
        return self.branches.setdefault(test, self._sides[at] if at < len(self._sides) else value)

    def demand(self, test: Term, value: bool) -> bool:
        if not self._is_in_torch:
            return self.decide(test, value)
        self.demands[test] = None
        return value or test.has("data")

    def specialise(self, term: Term) -> None:
        if self._is_in_torch:
            # A value that fills a tensor changes no size.
            self._is_specialised |= not term.has("data")
        else:
            self._may_be_specialised = True
            self._shadow_caller()

    def read_data(self) -> Term:
        self._data += 1
        return Term("data", label=self._data)

    def _shadow_caller(self) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        self.shadow(next(filter(_is_kernels, frames), None))

    def shadow(self, frame: types.FrameType | None) -> None:
        if frame:
            self.has_new_shadows |= shadow(frame.f_globals)

    def note_constants(self, frame: types.FrameType, event: str, _: Any) -> None:
        """Collects the constants of each kernel function that is called. It is a profile hook."""
        if event == "call" and not self._is_in_torch and _is_kernels(frame):
            is_torchs = frame.f_globals.get("__name__", "").startswith(("torch._", "torch.utils"))
            self.constants |= {} if is_torchs else dict.fromkeys(constants_in(frame))


def _is_bound(test: Term) -> bool:
    is_order = test.operator in ("<", "<=", ">", ">=") and not test.has("data")
    return is_order and any(p.operator == "int" and p.label in _OWN_BOUNDS for p in test.parts)


def _is_kernels(frame: types.FrameType) -> bool:
    """Returns whether a frame is the kernel's: not this tool's, nor torch's around a SymInt."""
    file = frame.f_code.co_filename
    is_own = file.startswith(_OWN_FOLDER) and f"{os.sep}examples{os.sep}" not in file
    return not (is_own or file in (*symbols.TORCH_FILES, functools.__file__))


class Tracer:
    """Runs a kernel on symbolic tensors.

    It patches the process for good, and a kernel's caches may keep its fake tensors.
    """

    def __init__(self) -> None:
        self._environment = symbols.Environment()
        self._mode, self._run = symbols.SymbolicMode(self._environment), _Run(())
        self._has_constants = False
        symbols.complete_sym_int()
        torch.compiler.set_stance("force_eager")

    def path(self, call: Caller, blank: Sequence[Any], sides: Sequence[bool]) -> Path:
        """Runs `call` with its first branches forced to `sides`, and returns the path.

        `blank` are the arguments, with metadata in place of tensors.
        """
        for _ in range(_RETRIES):
            path = self._attempt(call, blank, sides)
            if not self._run.has_new_shadows:
                break
        return path

    def _attempt(self, call: Caller, blank: Sequence[Any], sides: Sequence[bool]) -> Path:
        run = self._run = self._environment.listener = _Run(sides)
        with self._mode, run:
            arguments = [self._symbolic(value, at, -1) for at, value in enumerate(blank)]
        run.steps = 0
        try:
            with self._mode, run, self._skipping_launches(), self._noting_constants(blank):
                results = call(arguments)
        except (Exception, SystemExit, _TooLong) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            is_raised = _is_raised_by_kernel(error)
            run.shadow(frame if _is_kernels(frame) and is_raised else None)
            path = Path(error=first_line(error) or type(error).__name__, is_rejection=is_raised)
        else:
            path = Path(
                results=values.describe(results, symbols.value_of),
                formulas=values.describe(results, symbols.term_of),
            )
        return path._replace(
            branches=tuple(TakenBranch(*each) for each in run.branches.items()),
            demands=tuple(test for test in run.demands if not test.has("data", "unknown")),
            is_specialised=run.is_specialised,
            constants=tuple(run.constants),
            steps=run.steps,
        )

    def _symbolic(self, value: Any, position: int, item: int) -> Any:
        def symbol(dim: int, number: int) -> Any:
            return self._environment.number(Term("slot", label=Slot(position, item, dim)), number)

        if is_list(value) or isinstance(value, list):
            return [self._symbolic(each, position, at) for at, each in enumerate(value)]
        if not isinstance(value, TensorMeta):
            return symbol(-1, value) if type(value) is int else value
        sizes = [symbol(dim, size) for dim, size in enumerate(value.shape)]
        strides, step = list(value.strides), 1
        if value.has_strides(dense_strides(value.shape, value.dim_order())):
            for dim in reversed(value.dim_order()):
                strides[dim], step = step, step * sizes[dim]
        dtype = getattr(torch, value.dtype)
        return torch.empty_strided(sizes, strides, dtype=dtype, device=value.device)

    @contextlib.contextmanager
    def _noting_constants(self, blank: Sequence[Any]) -> Iterator[None]:
        """Collects the kernel's constants in the block.

        That is slow, so it is done only once, unless a string argument may lead to other code.
        """
        if self._has_constants and not any(isinstance(value, str) for value in blank):
            yield
            return
        self._has_constants = False
        sys.setprofile(self._run.note_constants)
        try:
            yield
        finally:
            sys.setprofile(None)
            self._has_constants = not self._run.has_new_shadows

    @contextlib.contextmanager
    def _skipping_launches(self) -> Iterator[None]:
        """Skips what only writes into tensors: Triton, C through ctypes, and ops with no result."""
        run = self._run

        def on_op(op: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            if symbols.returns_nothing(op):
                return run.skip_launch()
            name = private.name_of(op)
            definition = None if private.has_fake(name) else custom_ops.find(name)
            return (custom_ops.parts_of(definition).kernel if definition else call)(*args, **kwargs)

        def foreign(original: Any) -> Any:
            def call(function: Any, *args: Any) -> Any:
                if not run.has_pointers:
                    return original(function, *args)
                run.skip_launch()
                return self._environment.create_unbacked_symint()

            return call

        with contextlib.ExitStack() as stack:
            stack.enter_context(private.intercepting(on_op))
            for kind in vars(ctypes)["_CFuncPtr"].__subclasses__():
                stack.enter_context(_replaced(kind, "__call__", foreign(kind.__call__)))
            if triton := sys.modules.get("triton"):
                skipped = lambda *_: lambda *_, **__: run.skip_launch()  # noqa: E731
                stack.enter_context(_replaced(triton.KernelInterface, "__getitem__", skipped))
                power = lambda n: 1 << (n - 1).bit_length()  # noqa: E731
                stack.enter_context(_replaced(triton, "next_power_of_2", power))
            yield


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if before is None else setattr(owner, name, before)


def _is_raised_by_kernel(error: BaseException) -> bool:
    """Returns whether the kernel's own `raise`, `assert` or `torch._check` made the error."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    is_torchs = any(frame.f_code is _Run.__torch_function__.__code__ for frame in frames)
    return isinstance(error, Exception) and not is_torchs and is_raised_on_purpose(error)
