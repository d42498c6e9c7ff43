"""A probe as a Python program that shows the real result and the fake one."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch

from codegen.evidence.capture import Capture
from codegen.observe import values
from codegen.observe.capture import modules

#: A tensor of floats or bytes with more elements is written as ones, to keep the script short.
_LISTED = 200


def import_lines(capture: Capture, also: str = "") -> list[str]:
    """Returns the lines of Python that import the op's module, and the module `also`."""
    lines, installed = [], (os.path.realpath(sys.prefix), os.path.realpath(sys.base_prefix))
    for name, folder in modules.homes(capture, also).items():
        if name == "__main__":
            lines.append(f"# Define {capture.key} here, as your program does.")
            continue
        if folder and not folder.startswith(tuple(os.path.join(p, "lib") for p in installed)):
            lines.append(f"sys.path.insert(0, {folder!r})")
        is_plain = all(part.isidentifier() for part in name.split("."))
        lines.append(f"import {name}" if is_plain else f"__import__({name!r})")
    return list(dict.fromkeys(lines))


def program(
    capture: Capture,
    is_class: bool,
    arguments: Sequence[Any],
    imports: Sequence[str],
    symbolic: bool,
) -> str:
    """Returns a script that calls the op on `arguments`, real and then fake, and prints both."""
    schema = capture.schema
    callee = (
        capture.function
        or f"torch.ops.{schema.namespace}.{schema.name}.{schema.overload or 'default'}"
    )
    callee += ".apply" if is_class else ""
    given = (
        f"{a.name}={n}_" if a.keyword_only else f"{n}_"
        for a, n in zip(schema.arguments, schema.rule_names)
    )
    names = ", ".join(f"{name}_" for name in schema.rule_names)
    by_name = f"lambda {names}: {callee}({', '.join(given)})"
    lines = [
        "import sys, torch",
        "from torch._subclasses.fake_tensor import FakeTensorMode",
        "from torch.fx.experimental.symbolic_shapes import ShapeEnv",
        "from torch.utils._pytree import tree_map_only",
        *imports,
        "",
        "args = [",
        *(f"    {_source(value)},  # {name}" for name, value in zip(schema.rule_names, arguments)),
        "]",
        f"call = {by_name if any(a.keyword_only for a in schema.arguments) else callee}",
        "show = lambda out: tree_map_only(torch.Tensor, lambda t: (t.dtype, t.shape, t.stride()), out)",
        f"mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes={not symbolic})",
        "fake_args = tree_map_only(torch.Tensor, mode.from_tensor, args)",
        'print("real:", show(call(*args)))',
        "with mode:",
        '    print("fake:", show(call(*fake_args)))',
    ]
    lines += (
        ['print("shape guards:", [guard.expr for guard in mode.shape_env.guards])']
        if symbolic
        else []
    )
    return "\n".join(lines)


def _source(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, float) and "n" in repr(value):
        return f'float("{value}")'
    if not isinstance(value, torch.Tensor):
        return f'torch.device("{value}")' if isinstance(value, torch.device) else repr(value)
    shape, is_bits = tuple(value.shape), value.element_size() == 1 and value.dtype is not torch.bool
    data = value.view(torch.uint8) if is_bits else value
    data = data[tuple(slice(None) if step else slice(1) for step in value.stride())]
    options = f"dtype={data.dtype}" + ("" if value.is_cpu else f', device="{value.device}"')
    if data.numel() == 0 or (data.numel() > _LISTED and (data.is_floating_point() or is_bits)):
        text = f"torch.ones({tuple(data.shape)}, {options})"
    else:
        rounded = data.double().round(decimals=3) if data.is_floating_point() else data
        text = f"torch.tensor({_source(rounded.tolist())}, {options})"
    if not value.is_contiguous():
        text = (
            f"torch.empty_strided({tuple(data.shape)}, {value.stride()}, {options}).copy_({text})"
        )
        text += f".expand({shape})" if data.shape != value.shape else ""
    text += f".view({value.dtype})" if data.dtype != value.dtype else ""
    return text if values.is_plain(value) else "..."
