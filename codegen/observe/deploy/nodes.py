"""Makes a custom ONNX node of each op that has no reference.

The op is first replaced by a *node op*: one that writes nothing, and returns a flat list of tensors.
Its fake is the op's own, so the node gets the rule's shapes. `torch.onnx.ops.symbolic` would not
do, because it must be told each size, and so can return none that the data decides.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from codegen.files.hashing import digest
from codegen.runtime import _torch, _torch_decomposition
from codegen.runtime._entry import NAMESPACE, listed, packed
from codegen.runtime._state import shared
from codegen.runtime._tensors import tensors_in, with_copies, written_by
from codegen.runtime._torch import pytree

#: The key in a node's `metadata_props` that names its op.
OP_KEY = "pkg.torch_fakegen.op"
_PREFIX = f"{NAMESPACE}::onnx_node_"
#: The types of arguments and results that a node can have, alone or in a list or an optional.
_TYPES = re.compile(
    r"(Tensor|SymInt|int|float|bool|SymBool|Scalar|str|ScalarType|Device|Layout|MemoryFormat)"
    r"\??(\[\d*\])?\??"
)
_NUMBERS = {
    torch.bool: (bool, torch.SymBool),
    torch.int64: (int, torch.SymInt),
    torch.float32: (float, torch.SymFloat),
}


class CustomNodes:
    """Collects the `custom_translation_table` for the ops that it has been asked to replace."""

    def __init__(self) -> None:
        self.translations: dict[Any, Any] = {}

    def replacement(self, op: Any) -> Callable[..., Any] | None:
        """Returns the function to trace in the place of `op`. A guard's does nothing."""
        if op.name().startswith(_PREFIX) or op.namespace in ("onnx", "onnx_symbolic"):
            return None
        if any(op in guards[2:] for guards in shared().guards.values()):
            return lambda *args, **kwargs: None
        main = _torch.find_op(op.name().removesuffix("__pure"))
        if obstacle := _obstacle(main):
            raise ValueError(
                f"ONNX cannot hold {original_name(main)}: {obstacle}. "
                "Name a `reference` in its entry, or take the call out of the model"
            )
        node_op = _node_op(main)
        self.translations[node_op] = _translation(main)

        def call(*args: Any, **kwargs: Any) -> Any:
            return _call(main, node_op, op is main, args, kwargs)

        return call


def original_name(op: Any) -> str:
    """Returns the op's name or, for a wrapper op, the name of its entry."""
    name = re.sub(r"__(pure|once)$", "", op.name()) if op.namespace == NAMESPACE else op.name()
    return next((entry for entry, each in shared().twins.items() if each.name() == name), name)


def _obstacle(op: Any) -> str:
    """Says why no node can stand for the op, if none can."""
    schema, is_ours = _torch.schema_of(op), op.namespace == NAMESPACE
    for argument, type in zip(schema.arguments, _argument_types(op)):
        if not _TYPES.fullmatch(type):
            return f"its argument `{argument.name}` is a {type}"
    if is_ours and op not in shared().twins.values():
        return "the program is already functionalised, or its package is not imported"
    if _torch.has_effects(op.name()) or not (schema.returns or written_by(op)):
        return "it keeps state, or has another effect"
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "it draws from torch's generator"
    if any(result.alias_info and not result.alias_info.is_write for result in schema.returns):
        return "it returns a view of an argument"
    return ""


def _argument_types(op: Any) -> list[str]:
    """Returns each argument's type as a schema spells it, without its alias set."""
    text = str(_torch.schema_of(op)).partition("(")[2].rpartition(") ->")[0]
    text = re.sub(r'="(?:[^"\\]|\\.)*"|=\[[^\]]*\]|\([\w$*]+[^()]*\)|!', "", text)
    return [part.split()[0] for part in text.split(", ") if part.strip(" *")]


def _node_op(op: Any) -> Any:
    """Defines the node op of `op`. It takes the count of its outputs, and then each argument."""
    types = enumerate(_argument_types(op))
    parameters = ["int outputs", *(f"{type} argument{at}" for at, type in types)]
    name = _PREFIX + digest(op.name())[:12]

    def kernel(_: int, *values: Any) -> list[Tensor]:
        return [_as_tensor(value) for value in _outputs(op, values)[0] if value is not None]

    if _torch.find_op(name) is None:
        _torch.define(name, f"({', '.join(parameters)}) -> Tensor[]")
        _torch.implement(name, kernel, "CompositeExplicitAutograd")
        _torch.implement(name, torch.library.fallthrough_kernel, "Autograd")
        _torch.register_fake(name, kernel)
    return _torch.find_op(name)


def _outputs(op: Any, values: Sequence[Any]) -> tuple[list[Any], Any]:
    """Calls `op` on copies. Returns its new results and then what it wrote, flat, and their tree."""
    schema, copies = _torch.schema_of(op), with_copies(values, written_by(op))
    pairs = list(zip(schema.arguments, copies))
    args = [value for argument, value in pairs if not argument.kwarg_only]
    kwargs = {argument.name: value for argument, value in pairs if argument.kwarg_only}
    results = zip(schema.returns, listed(op, _torch.unrouted(op)(*args, **kwargs)))
    new = [None if result.alias_info else value for result, value in results]
    leaves, tree = pytree.tree_flatten([new, [copies[at] for at in written_by(op)]])
    return leaves, tree


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    dtype = next(dtype for dtype, types in _NUMBERS.items() if isinstance(value, types))
    if isinstance(value, (bool, int, float)):
        return torch.tensor(value, dtype=dtype)
    # The node's output stands for this size, so torch must not look for it among the results.
    pending = value.node.shape_env.pending_fresh_unbacked_symbols
    pending[:] = [symbol for symbol in pending if symbol != value.node.expr]
    return torch.empty((), dtype=dtype)


def _call(op: Any, node_op: Any, writes: bool, args: Any, kwargs: Any) -> Any:
    """Traces `node_op` as `op` is called. Without `writes`, the arguments stay as they are."""
    schema = _torch.schema_of(op)
    rest = schema.arguments[len(args) :]
    values = [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]
    examples, tree = _torch_decomposition.untraced(functools.partial(_outputs, op), values)
    outputs = iter(node_op(sum(example is not None for example in examples), *values))

    def like(example: Any) -> Any:
        output = None if example is None else next(outputs)
        if output is None or isinstance(example, Tensor):
            return output
        return example if isinstance(example, (bool, int, float)) else output.item()

    results, written = pytree.tree_unflatten(list(map(like, examples)), tree)
    targets = tensors_in([values[at] for at in written_by(op)])
    for target, value in zip(targets if writes else (), tensors_in(written)):
        target.copy_(value)
    aliases = {
        frozenset(argument.alias_info.before_set): value
        for argument, value in zip(schema.arguments, values)
        if argument.alias_info
    }
    return packed(
        [
            aliases[frozenset(result.alias_info.before_set)] if result.alias_info else value
            for result, value in zip(schema.returns, results)
        ]
    )


def _translation(op: Any) -> Callable[..., Any]:
    """Returns the function that torch's exporter calls to make the node of one call."""
    from onnxscript import ir

    original = original_name(op)
    domain, _, name = original.partition("::")
    arguments = list(zip(_torch.schema_of(op).arguments, _argument_types(op)))

    def translate(count: int, *values: Any) -> Any:
        tensors, sizes, attributes = list[Any](), list[Any](), list[Any]()
        for (argument, type), value in zip(arguments, values):
            items = value if isinstance(value, (list, tuple)) else [value]
            if type.startswith("Tensor"):
                tensors += items
                if items is value:
                    attributes.append(ir.AttrInt64(f"{argument.name}_count", len(items)))
            elif any(isinstance(item, ir.Value) for item in items):
                sizes.append(_vector(items) if items is value else value)
            else:
                attributes += _attribute(argument.name, type, value)
        node = ir.Node(
            domain,
            name.replace(".", "_"),
            [*tensors, *sizes],
            attributes,
            num_outputs=count,
            version=1,
            metadata_props={OP_KEY: original},
        )
        _torch_decomposition.record_onnx_node(node)
        return node.outputs

    return translate


def _vector(sizes: Sequence[Any]) -> Any:
    """Returns one ONNX tensor of sizes, some of which are known only at run time."""
    from onnxscript import opset18

    onnx: Any = opset18
    parts = (
        onnx.Constant(value_ints=[size]) if isinstance(size, int) else onnx.Reshape(size, [1])
        for size in sizes
    )
    return onnx.Concat(*parts, axis=0)


def _attribute(name: str, type: str, value: Any) -> Iterator[Any]:
    """Yields a constant argument as an attribute, unless it is None."""
    from onnxscript import ir

    is_list = isinstance(value, (list, tuple))
    items = list(value) if is_list else [value]
    if type.startswith("float") or any(isinstance(item, float) for item in items):
        kind, one, many = cast(Any, (float, ir.AttrFloat32, ir.AttrFloat32s))
    elif type.startswith("str") or any(isinstance(item, str) for item in items):
        kind, one, many = str, ir.AttrString, ir.AttrStrings
    else:
        kind, one, many = int, ir.AttrInt64, ir.AttrInt64s
    if value is not None:
        yield many(name, list(map(kind, items))) if is_list else one(name, kind(value))
