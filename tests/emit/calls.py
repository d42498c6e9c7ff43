"""Calls a fake on each kind of input, and reduces its results to plain values."""

import re

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from codegen.spec.metadata import TensorMeta
from tests.emit.oracle import REFUSED

KINDS = ("meta", "static", "symbolic", "unbacked")


def plain(value, known=None):
    """Sizes, dtype and the strides that matter. `known` gives each symbol's value."""
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        value = TensorMeta(plain(value.shape, known), plain(value.stride(), known), dtype)
    if isinstance(value, TensorMeta):
        strides = [s for s, n in zip(value.strides, value.shape) if n > 1 and value.numel]
        return value.dtype, list(value.shape), strides
    if isinstance(value, (list, tuple)):
        return [plain(item, known) for item in value]
    if isinstance(value, (torch.SymInt, torch.SymBool)):
        number = sympy.sympify(value.node.expr.xreplace(known))
        return int(number) if isinstance(value, torch.SymInt) else bool(number)
    return value


def as_metadata(value):
    if isinstance(value, torch.Tensor):
        return TensorMeta(tuple(value.shape), value.stride(), as_metadata(value.dtype))
    if isinstance(value, list):
        return tuple(map(as_metadata, value))
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


def call(op, kind, arguments, may_guard=False):
    """The results, or REFUSED. Fails if the fake pins a size, or branches on an unbacked one."""
    env, known = ShapeEnv(duck_shape=False), {}
    mode = FakeTensorMode(shape_env=env)

    def size(n):
        if n < 2 or kind in ("meta", "static"):
            return n
        if kind == "symbolic":
            symbol = mode.from_tensor(torch.empty(n), static_shapes=False).shape[0]
        else:
            symbol = env.create_unbacked_symint()
            torch._check(symbol >= 0)
        known[symbol.node.expr] = sympy.Integer(n)
        return symbol

    def tensor(real):
        if kind == "meta":
            return torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device="meta")
        if kind == "unbacked":
            with mode:
                return torch.empty([size(n) for n in real.shape], dtype=real.dtype)
        return mode.from_tensor(real, static_shapes=kind == "static")

    args, kwargs = [], {}
    with env.ignore_fresh_unbacked_symbols():
        for argument, (name, value) in zip(op._schema.arguments, arguments.items()):
            if re.search(rf"SymInt\S* {name}\b", str(op._schema)):
                value = pytree.tree_map_only(int, size, value)
            value = pytree.tree_map_only(torch.Tensor, tensor, value)
            if argument.kwarg_only:
                kwargs[name] = value
            else:
                args.append(value)
        try:
            with torch.no_grad() if kind == "meta" else mode:
                results = op(*args, **kwargs)
        except RuntimeError as error:
            assert op._schema.name in str(error) and "[FG5" in str(error), str(error)[:300]
            return REFUSED
    pinned = {symbol: value for symbol, value in env.replacements.items() if value.is_number}
    assert may_guard or not pinned, f"pinned {pinned}"
    sizes = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
    return plain(results, {**sizes, **known})
