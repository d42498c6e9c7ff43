"""Outside a trace the import changes nothing, and inside one an op keeps what it had."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from codegen import generate

SHOP = """
    import torch

    library, calls, OPS = torch.library.Library("shop", "DEF"), [], []

    def double(x):
        calls.append(x)
        return x.contiguous() * 2

    for name in ("missing", "wrong", "twinned", "guarded"):
        library.define(f"{name}(Tensor x) -> Tensor", tags=[torch.Tag.pointwise])
        library.impl(name, double, "CPU")
        OPS.append(op := getattr(torch.ops.shop, name).default)
        torch.library.register_autograd(op, lambda ctx, grad: grad * 2, lib=library)
        torch.library.register_autocast(op, "cpu", torch.bfloat16, lib=library)
        torch.library.register_vmap(op, lambda info, dims, x, op=op: (op(x), dims[0]), lib=library)
    torch.library.register_fake("shop::wrong", lambda x: x.new_empty(x.shape, dtype=torch.half))

    def function(x):
        return x * (2 if x.sum().item() > 0 else 3)

    KINDS = dict(zip(("fake", "replaced fake", "twin", "guard"), OPS), function=function)
"""
RULE = "returns: x.new_empty(x.shape)"
SPEC = f"""
    version: 1
    ops:
      - {{func: shop::missing(Tensor x) -> Tensor, {RULE}}}
      - {{func: shop::wrong(Tensor x) -> Tensor, {RULE}}}
      - {{func: shop::twinned(Tensor x) -> Tensor, wrap: true, {RULE}}}
      - {{func: shop::guarded(Tensor x) -> Tensor, flagged: [missing-fake-kernel], {RULE}}}
      - {{func: shop::function(Tensor x) -> Tensor, wrap: {{function: shop.function}}, {RULE}}}
"""
KINDS = ("fake", "replaced fake", "twin", "function", "guard")
WAYS = ("eager", "dispatch mode", "autocast", "checkpointing", "vmap", "jvp", "threads")
WAYS += ("DTensor", "Inductor")
#: These do not work without the package either.
BROKEN = {("function", "vmap"), ("replaced fake", "Inductor")}
BROKEN |= {(kind, "DTensor") for kind in ("fake", "twin", "guard")}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second run meets Inductor's cache as the first left it."""
    folder = tmp_path_factory.mktemp("faithful")
    (folder / "shop.py").write_text(textwrap.dedent(SHOP))
    (folder / "ops.yaml").write_text(textwrap.dedent(SPEC))
    generate(folder, folder / "ops.yaml", format=False)
    paths = {
        "PYTHONPATH": f"{folder}:{folder}/python",
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache",
    }
    for when in ("before", "after"):
        command = [sys.executable, Path(__file__).with_name("faithful.py"), when]
        subprocess.run(command, cwd=folder, env=os.environ | paths, check=True)
    return [torch.load(folder / f"{when}.pt") for when in ("before", "after")]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_is_as_it_was(runs, kind, way):
    before, after = runs
    if (kind, way) not in BROKEN:
        assert repr(after[kind, way]) == repr(before[kind, way])
    elif way == "Inductor":
        assert repr(after[kind, way]) == repr(before["fake", way])
    else:
        assert (kind, way) not in before
