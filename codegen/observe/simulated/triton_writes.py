"""Which arguments a Triton kernel stores to, read off its IR. That needs no driver and no compiler.

torch has such an analysis too. It loads Triton's driver, which builds a C module, and on any op
that it does not know it takes every argument for written.
"""

import ast
import functools
import importlib
import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codegen.process import simulation

#: These write through their first operand.
_STORES = re.compile(r"store|atomic_(cas|rmw)|descriptor_(reduce|scatter)")
#: These may write through any operand, unless they are marked as pure.
_OPAQUE = re.compile(r"inline_asm|extern_elementwise")
#: What these give is data, and not the pointer that it was read through.
_READS = re.compile(r"load|atomic|descriptor_gather")
_TERMINATORS = ("scf.yield", "scf.condition", "tt.return")
_WARP = 32

_known: dict[object, frozenset[str]] = {}


def written_parameters(kernel: Any, arguments: Mapping[str, Any]) -> frozenset[str]:
    """Returns the parameters that a launch may store through; empty if Triton makes no IR.

    IR takes a tenth of a second, so launches that take the same compile-time branches share it.
    """
    tested = _tested_names(kernel)
    key = (kernel, *(_kind(arguments[p.name], p, p.name in tested) for p in kernel.params))
    if key not in _known:
        try:
            with warnings.catch_warnings():  # they are about code that is never generated
                warnings.simplefilter("ignore")
                _known[key] = _analysed(kernel, arguments)
        except Exception:  # as for a compiled kernel, the first real calls are then checked
            return frozenset()
    return _known[key]


def _kind(value: Any, parameter: Any, is_tested: bool) -> object:
    """Returns the part of an argument that may decide which stores are in the IR."""
    if isinstance(value, tuple):
        return tuple(_kind(item, parameter, is_tested) for item in value)
    if type(value) in (int, float):
        # Triton makes a constant of an int that is 1.
        return is_tested and (value if parameter.is_constexpr else value == 1)
    return repr(value) if parameter.is_constexpr or type(value) is bool else type(value)


@functools.cache
def _tested_names(kernel: Any) -> frozenset[str]:
    """Returns the variables that the conditions of a kernel, or of its callees, depend on."""

    def names(*nodes: ast.AST) -> set[str]:
        return {n.id for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name)}

    tested, assignments = set[str](), []
    for node in ast.walk(kernel.parse()):
        match node:
            case ast.If(test=test) | ast.IfExp(test=test):
                tested |= names(test)
            case ast.For(iter=ast.Call(func=ast.Attribute(attr="static_range")) as steps):
                tested |= names(steps)
            case ast.Assign(targets=[target], value=value):
                assignments.append((names(target), names(value)))
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                assignments.append((names(target), names(value)))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                callee = kernel.fn.__globals__.get(name)
                if isinstance(callee, type(kernel)) and callee is not kernel:
                    given = [*zip(callee.arg_names, args), *((k.arg, k.value) for k in keywords)]
                    tested |= names(*(v for n, v in given if n in _tested_names(callee)))
    for targets, sources in reversed(assignments):
        tested |= sources if targets & tested else set()
    return frozenset(tested)


def _analysed(kernel: Any, arguments: Mapping[str, Any]) -> frozenset[str]:
    native = importlib.import_module("triton._C.libtriton")
    compiler = importlib.import_module("triton.compiler.compiler")
    jit = importlib.import_module("triton.runtime.jit")
    capability = int(simulation.device().split()[0].removeprefix("sm_"))
    target = compiler.GPUTarget("cuda", capability, _WARP)
    backend, context = compiler.make_backend(target), native.ir.context()
    bind = jit.create_function_from_signature(kernel.signature, kernel.params, backend)
    options, types, constants, attributes = kernel._pack_args(backend, {}, *bind(**arguments))
    native.ir.load_dialects(context)
    backend.load_dialects(context)
    module = compiler.ASTSource(kernel, types, constants, attributes).make_ir(
        target,
        options,
        backend.get_codegen_implementation(options),
        backend.get_module_map(),
        context,
    )
    # A helper that is called with two pointers would otherwise mix them up.
    passes = native.ir.pass_manager(context)
    native.passes.common.add_inliner(passes)
    # Some releases of Triton take a name for the run, as a second argument.
    run_name = ["inline"] if "arg1" in passes.run.__doc__ else []
    passes.run(module, *run_name)
    owners = [name for name, type in types.items() for _ in range(_width(type))]
    flow = _Flow()
    module.walk(flow.add)
    written, parameters = flow.written(), flow.parameters[module.get_entry_func_name()]
    return frozenset(name for name, at in zip(owners, parameters, strict=True) if at in written)


def _width(type: Any) -> int:
    """Returns how many parameters of the IR an argument becomes.

    A descriptor brings sizes and strides.
    """
    if isinstance(type, tuple):
        return sum(map(_width, type))
    if type.startswith("tensordesc"):
        return 1 + 2 * len(type.partition("[")[2].partition("]")[0].split(","))
    return int(type != "constexpr")


class _Flow:
    """The values that each value of a module is computed from. It is given inner ops first."""

    def __init__(self) -> None:
        self.parameters: dict[str, list[int]] = {}
        self._sources: dict[int, list[int]] = defaultdict(list)
        self._stored: list[int] = []
        #: By region: the arguments of each of its blocks, and what each terminator hands on.
        self._blocks: dict[int, dict[int, list[int]]] = defaultdict(dict)
        self._handed: dict[int, list[list[int]]] = defaultdict(list)
        self._jumps: dict[int, list[int]] = defaultdict(list)
        self._returned: dict[str, list[list[int]]] = {}
        self._calls: list[tuple[str, list[int], list[int]]] = []

    def add(self, op: Any) -> None:
        """Records the data flow through one op of the IR."""
        name, block = op.get_name(), op.get_block()
        if block is None:
            return
        operands = [op.get_operand(i).id() for i in range(op.get_num_operands())]
        results = [op.get_result(i).id() for i in range(op.get_num_results())]
        home, count = block.get_parent().id(), block.get_num_arguments()
        if block.id() not in self._blocks[home]:
            self._blocks[home][block.id()] = [block.get_argument(i).id() for i in range(count)]
        if _STORES.search(name):
            self._stored += operands[:1]
        elif _OPAQUE.search(name) and not op.get_bool_attr("pure"):
            self._stored += operands
        if op.get_num_regions():
            self._add_regions(op, operands, results)
        elif name in _TERMINATORS:
            self._handed[home].append(operands)
        elif name.startswith("cf."):
            self._jumps[home] += operands
        elif name == "tt.call":
            self._calls.append((op.get_flat_symbol_ref_attr("callee"), operands, results))
        elif not _READS.search(name):
            for result in results:
                self._sources[result] += operands

    def _add_regions(self, op: Any, operands: list[int], results: list[int]) -> None:
        regions = [op.get_region(i).id() for i in range(op.get_num_regions())]
        blocks = [block for region in regions for block in self._blocks[region].values()]
        handed = [values for region in regions for values in self._handed[region]]
        for region in regions:
            for argument in itertools.chain(*[*self._blocks[region].values()][1:]):
                self._sources[argument] += self._jumps[region]
        if op.get_name() == "tt.func":
            name = op.get_str_attr("sym_name")
            self.parameters[name], self._returned[name] = (blocks or [[]])[0], handed
        else:
            self._link([operands, *handed], [results, *blocks])

    def _link(self, given: Sequence[list[int]], taken: Sequence[list[int]]) -> None:
        """Connects the values that a loop or a branch carries, which are last in each list."""
        for sources, targets in itertools.product(given, taken):
            for source, target in zip(reversed(sources), reversed(targets)):
                self._sources[target].append(source)

    def written(self) -> set[int]:
        """Returns the values from which the address of any store is computed."""
        for callee, operands, results in self._calls:
            self._link([operands], [self.parameters[callee]])
            self._link(self._returned[callee], [results])
        return set(self._reached(self._stored))

    def _reached(self, roots: Sequence[int]) -> Iterator[int]:
        pending = list(roots)
        while pending:
            yield (value := pending.pop())
            pending += self._sources.pop(value, ())
