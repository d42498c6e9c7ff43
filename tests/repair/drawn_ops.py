"""Draws ops that break rows of the contract in combination, each registered in one of torch's ways.

`check(folder, seeds)` runs `fix` on a model that calls them. Each op must then be named by a
finding, or agree with eager under export and under Inductor.
"""

import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

#: For each row of the contract, the ways to break it. Most ops keep most rows.
FAKES = ("right", "missing", "wrong dtype", "wrong size")
RESULTS = ("twice", "cached", "view", "offset")
WRITES = ("hidden", "declared", "unused", "resize")
STATES = ("torch", "numpy", "private generator", "counter", "log")
LAYOUTS = ("needs_contiguous_strides",)
SCHEMAS = ("int size", "returned")
DERIVATIVES = ("in the kernel", "registered", "function")
WAYS = (
    "custom_op",
    "CPU",
    "CompositeExplicitAutograd",
    "CompositeImplicitAutograd",
    "define",
    "numpy",
)

HEAD = """
import collections, functools
import numpy as np
import torch

library = torch.library.Library("drawn", "FRAGMENT")
state = {}


def reset():
    torch.manual_seed(0), np.random.seed(0)
    state.update(counts=collections.Counter(), log=[], generator=np.random.default_rng(0))


@functools.cache
def table(name, rows):
    return torch.arange(rows * 4.0).view(rows, 4)


reset()
"""
NOISE = {
    "torch": "torch.rand(x.shape)",
    "numpy": "torch.from_numpy(np.random.rand(*x.shape)).float()",
    "private generator": "torch.from_numpy(state['generator'].random(tuple(x.shape))).float()",
    "counter": "(state['counts'].update(['NAME']) or state['counts']['NAME'])",
    "log": "(state['log'].append('NAME') or 1)",
}
SECOND = {
    "twice": "y",
    "cached": "table('NAME', len(x))",
    "view": "x",
    "offset": "torch.cat([y, y])[len(x):]",
}
TAIL = """
class Model(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.weight, self.names = torch.nn.Parameter(torch.linspace(1, 2, 4)), names

    def forward(self, x):
        return [result for name in self.names for result in USES[name](x * self.weight)]


model, example_args, new_args = Model(list(USES)), (torch.rand(5, 4),), (torch.rand(8, 4),)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
"""
CHECK = """
import sys, torch, case

def observed(model, weight):
    case.reset()
    found = []
    for args in (case.example_args, case.new_args, case.new_args):
        results = model(*args)
        loss = sum(result.square().sum() for result in results)
        found.append(([result.detach().clone() for result in results], torch.autograd.grad(loss, weight)))
    return found, sorted(case.state["counts"].values()), len(case.state["log"])

def failure(names, wanted):
    model = case.Model(names)
    torch._dynamo.reset(), case.table.cache_clear()
    step = "export"
    try:
        program = torch.export.export(model, case.example_args, dynamic_shapes=case.dynamic_shapes)
        compiled = torch.compile(model, dynamic=True, options={"fallback_random": True})
        exported = program.module()
        for step, run, owner in (("export", exported, exported), ("compile", compiled, model), ("eager", model, model)):
            torch.testing.assert_close(observed(run, owner.weight), wanted, rtol=1e-4, atol=1e-3)
    except Exception as error:
        return f"{step}: {' '.join(str(error).split())[:300]}"

groups = [sys.argv[1:], *([name] for name in sys.argv[1:])]
wanted = [observed(model := case.Model(names), model.weight) for names in groups]
import fakes

if together := failure(groups[0], wanted[0]):
    alone = [f"{names[0]}: {found}" for names, each in zip(groups[1:], wanted[1:]) if (found := failure(names, each))]
    print(*alone or [f"together: {together}"], sep="\\n")
"""


class Draw(NamedTuple):
    name: str
    way: str
    fake: str
    result: str
    write: str
    state: str
    layout: str
    schema: str
    derivative: str


def draw(seed):
    rng = random.Random(seed)

    def maybe(options, chance):
        return rng.choice(options) if rng.random() < chance else ""

    way, fake = rng.choice(WAYS), rng.choice(FAKES)
    result, write, state = maybe(RESULTS, 0.4), maybe(WRITES, 0.35), maybe(STATES, 0.45)
    layout, schema, derivative = maybe(LAYOUTS, 0.15), maybe(SCHEMAS, 0.3), maybe(DERIVATIVES, 0.5)
    # torch itself rejects these combinations, even in eager mode.
    if way == "custom_op":
        result = "" if result in ("twice", "view") else result
        schema = "" if schema == "returned" else schema
        derivative = "registered" if derivative == "in the kernel" else derivative
    write = "declared" if schema == "returned" else write
    if derivative == "registered" and (
        write not in ("", "hidden") or way in ("numpy", "CompositeImplicitAutograd")
    ):
        derivative = "function"
    if result in ("cached", "view", "twice") and derivative in ("registered", "function"):
        result = "offset"
    # The dispatcher ties a cached result to the first graph, so a second backward pass raises.
    if result == "cached" and derivative and way not in ("numpy", "CompositeImplicitAutograd"):
        result = "offset"
    return Draw(f"op{seed}", way, fake, result, write, state, layout, schema, derivative)


def source(op):
    """The op's kernel, its registration, and `use_NAME`, which calls it as a model would."""
    is_declared, is_returned = op.write in ("declared", "unused", "resize"), op.schema == "returned"
    buffer = "Tensor(a!)" if is_declared else "Tensor"
    schema = (
        f"(Tensor x, {buffer} buffer, int n) -> (Tensor, {buffer if is_returned else 'Tensor'})"
    )
    lines = [
        "def NAME_kernel(x, buffer, n):",
        "    assert x.dtype == buffer.dtype == torch.float32 and x.ndim == 2 and x.shape[1] == 4",
        "    assert np.isfinite(x.detach().numpy()).all()",
        "    seen = x.as_strided(x.shape, (4, 1))" if op.layout else "    seen = x.contiguous()",
        f"    y = seen * 2 * {NOISE.get(op.state, 1)} + n",
        (
            "    buffer.resize_(x.shape).fill_(3)"
            if op.write == "resize"
            else "    assert buffer.shape == x.shape"
        ),
        "    buffer.add_(1)" if op.write in ("hidden", "declared") else "",
        f"    return y, {'buffer' if is_returned else SECOND.get(op.result, 'y.detach() + 1')}",
    ]
    first = {
        "wrong dtype": "x.new_empty(x.shape, dtype=torch.int32)",
        "wrong size": "x.new_empty(1, 4)",
    }
    fake = f"lambda x, buffer, n: ({first.get(op.fake, 'x.new_empty(x.shape)')}, {'buffer' if is_returned else 'x.new_empty(x.shape)'})"
    tags = f"[torch.Tag.{op.layout}]" if op.layout else "[]"
    if op.way == "numpy":
        lines.append("NAME = NAME_kernel")
    else:
        written = ["buffer"] if is_declared else []
        lines += {
            "custom_op": [
                f"torch.library.custom_op('drawn::NAME', NAME_kernel, mutates_args={written}, schema='{schema}', tags={tags})"
            ],
            "define": [
                f"torch.library.define('drawn::NAME', '{schema}', tags={tags})",
                "torch.library.impl('drawn::NAME', 'cpu', NAME_kernel)",
            ],
        }.get(
            op.way,
            [
                f"library.define('NAME{schema}', tags={tags})",
                f"library.impl('NAME', NAME_kernel, '{op.way}')",
            ],
        )
        if op.fake != "missing" and op.way != "CompositeImplicitAutograd":
            lines.append(f"torch.library.register_fake('drawn::NAME', {fake})")
        lines.append("NAME = torch.ops.drawn.NAME")
    if op.derivative == "registered":
        lines.append(
            "torch.library.register_autograd('drawn::NAME', lambda ctx, grad, _: (grad * 3, None, None))"
        )
    if op.derivative == "function":
        lines.append(textwrap.dedent("""
            class NAME_function(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x, buffer, n):
                    y, other = NAME(x.detach(), buffer, n)
                    return y, other + 0

                @staticmethod
                def backward(ctx, grad, _):
                    return grad * 3, None, None
        """))
    call = "NAME_function.apply" if op.derivative == "function" else "NAME"
    given = "h" if op.derivative else "h.detach()"
    given += ".T.contiguous().T" if op.layout else ""
    lines += [
        "def use_NAME(h):",
        f"    x, buffer = {given}, h.new_zeros({0 if op.write == 'resize' else 'h.shape'})",
        f"    n = {'h.shape[0]' if op.schema == 'int size' else 2}",
        # A compiler may drop a call that only draws from torch's generator, as it does torch's own.
        f"    {call}(x, buffer, n)" if op.state != "torch" else "",
        f"    (a, b), (c, d) = {call}(x, buffer, n), {call}(x, buffer, n)",
        "    return (a * 2 + 1) @ b.T + h.sum(), c - a + d * 3, buffer + 1",
    ]
    return f"\n\n# {op}\n" + "\n".join(filter(None, lines)).replace("NAME", op.name)


def check(folder: Path, seeds, backend="aot_eager"):
    """Returns the ops that a finding refuses, and a line for each failure."""
    ops = [draw(seed) for seed in seeds]
    uses = ", ".join(f"'{op.name}': use_{op.name}" for op in ops)
    (folder / "case.py").write_text(
        f"{HEAD}{''.join(map(source, ops))}\n\nUSES = {{{uses}}}\n{TAIL}"
    )
    flags = f"--out ops.yaml --install-dir gen --budget 200 --backend {backend}".split()
    done = _python(folder, "-m", "codegen", "fix", "case.py", *flags)
    errors = re.findall(r"error\[[\w-]+\]: .*", done.stdout)
    refused = [op.name for op in ops if any(re.search(rf"{op.name}(\b|_)", e) for e in errors)]
    if done.returncode and not refused:
        return [], [f"fix names no op: {errors or done.stderr[-500:]}"]
    (folder / "check.py").write_text(f"import sys; sys.path.insert(0, 'gen/python')\n{CHECK}")
    checked = _python(folder, "check.py", *(op.name for op in ops if op.name not in refused))
    return refused, checked.stdout.splitlines() + [checked.stderr[-500:]] * bool(checked.returncode)


def _python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
