"""The measurements that run inside a process with torch. Each prints its seconds as JSON."""

import importlib
import json
import sys
import time
import timeit
from pathlib import Path

from benchmarks.workload import Library
from codegen import generate

SIGNATURE = "(Tensor x, SymInt k, bool with_indices=False) -> (Tensor, Tensor?)"
SPEC = f"""
version: 1
ops:
  - func: ours::pool{SIGNATURE}
    define: true
    flagged: [missing-fake-kernel]
    requires: [x.ndim >= 1, k > 0]
    let:
      shape: (*x.shape[:-1], ceil_div(x.shape[-1], k))
    returns:
      - x.new_empty(shape)
      - x.new_empty(shape, dtype=torch.int64) if with_indices else None
"""


def _import(spec):
    Path("pool.yaml").write_text(spec)
    generate("pool", "pool.yaml", format=False)
    sys.path.insert(0, "pool/python")
    importlib.import_module("fakes")


def _per_call(calls, number):
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    rounds = [[timer.timeit(number) / number for timer in timers] for _ in range(40)]
    return [min(times) for times in zip(*rounds)]


def fake():
    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode

    _import(SPEC)
    torch.library.define("direct::pool", SIGNATURE)

    @torch.library.register_fake("direct::pool")
    def _(x, k, with_indices=False):
        torch._check(x.ndim >= 1)
        torch._check(k > 0)
        shape = (*x.shape[:-1], (x.shape[-1] + k - 1) // k)
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64) if with_indices else None

    ours, direct = torch.ops.ours.pool.default, torch.ops.direct.pool.default
    with FakeTensorMode():
        x = torch.empty(8, 30)
        assert ours(x, 4, True)[1].shape == direct(x, 4, True)[1].shape
        return _per_call([lambda: ours(x, 4, True), lambda: direct(x, 4, True)], 50)


def guard():
    """Calls whose metadata the guard has seen, against empty ops of the same schemas."""
    import torch

    _import(SPEC)
    x, result = torch.empty(8, 30), torch.empty(8, 8)
    library, guards, empties = torch.library.Library("direct", "DEF"), [], []
    for name, values in (("arguments", (x, 4, False)), ("results", (x, 4, False, result, None))):
        op = getattr(torch.ops.fakegen, f"ours__pool__check_{name}").default
        library.define(f"{name}({str(op._schema).partition('(')[2]}")
        library.impl(name, lambda *values: None, "CompositeExplicitAutograd")
        empty = getattr(torch.ops.direct, name).default
        guards.append(lambda op=op, values=values: op(*values))
        empties.append(lambda op=empty, values=values: op(*values))
    return _per_call(guards + empties, 1000)


def _negating(*entries):
    """Ops whose kernel is as cheap as a kernel can be: one for each entry, and `plain`."""
    import torch

    library = torch.library.Library("lib", "DEF")
    for name in ("plain", *(name for name, _ in entries)):
        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, torch.neg, "CPU")
    library.define("empty(Tensor x, Tensor result) -> ()")
    library.impl("empty", lambda x, result: None, "CompositeExplicitAutograd")
    rule = "returns: torch.empty_like(x)"
    ops = (f"{{func: lib::{name}(Tensor x) -> Tensor, {keys}, {rule}}}" for name, keys in entries)
    _import(f"version: 1\nops: [{', '.join(ops)}]")
    return library, torch.ops.lib, torch.empty(8, 30)


def self_check():
    """What the op that a compiled graph calls costs beyond the original, and an empty op."""
    import torch

    _library, ops, x = _negating(("inferred", "inferred: {}"))
    checked = torch.ops.fakegen.lib__inferred__checked.default
    original, empty = ops.inferred.default, ops.empty.default
    calls = [lambda: checked(x), lambda: original(x), lambda: empty(x, x)]
    with_check, without, empty_call = _per_call(calls, 2000)
    return with_check - without, empty_call


def eager():
    """A wrapped op and one with an inferred rule, against one that the spec does not name."""
    _library, ops, x = _negating(("wrapped", "wrap: true"), ("inferred", "inferred: {}"))
    return _per_call([lambda: ops.wrapped(x), lambda: ops.inferred(x), lambda: ops.plain(x)], 2000)


def watching():
    """A training step of a small transformer layer with one custom op, whose call was seen before."""
    import torch

    from codegen.observe.capture.watcher import Watcher

    torch.set_num_threads(1)
    library = torch.library.Library("lib", "DEF")
    library.define("negated(Tensor x) -> Tensor")
    library.impl("negated", torch.neg, "CPU")
    layer, x = torch.nn.TransformerEncoderLayer(64, 4, 128), torch.randn(32, 8, 64)

    def step():
        layer(torch.ops.lib.negated(x)).sum().backward()

    plain, watched = [], []
    for _ in range(3):
        plain += _per_call([step], 2)
        with Watcher().watching():
            watched += _per_call([step], 2)
    return min(watched), min(plain)


def imports(count):
    started = time.process_time()
    import torch

    torch_seconds = time.process_time() - started
    library = torch.library.Library("bench", "DEF")
    for name, op in Library.of(int(count)).ops.items():
        library.define(name + op.signature)
    sys.path.insert(0, "ours/python")
    started = time.process_time()
    importlib.import_module("fakes")
    return time.process_time() - started, torch_seconds


if __name__ == "__main__":
    measures = {
        measure.__name__: measure for measure in (fake, guard, self_check, eager, watching, imports)
    }
    print(json.dumps(measures[sys.argv[1]](*sys.argv[2:])))
