"""A package holds as much of the runtime as its spec needs, and that much is whole."""

import ast
import subprocess
import sys

import black
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from codegen import generate
from codegen.emit import linking
from codegen.files.resources import PACKAGE

FUNC = "func: 'a::f(Tensor x) -> Tensor'"
LIKE = "returns: torch.empty_like(x)"
#: A spec's lines, and the modules that only some specs have.
TIERS = {
    "no op": ("ops: []", ""),
    "a rule": (f"ops: [{{{FUNC}, flagged: [missing-fake-kernel], inferred: {{}}, {LIKE}}}]", ""),
    "a branch": (
        f"ops: [{{{FUNC}, returns: 'x.new_empty(len(x).bit_length(), round_up(len(x), 8))'}}]",
        "_symbolic _torch_sizes",
    ),
    "an effect": (
        f"ops: [{{{FUNC}, flagged: [hidden-effect], {LIKE}}}]",
        "_effects _torch_effects",
    ),
    "a reference": (f"ops: [{{{FUNC}, {LIKE}, reference: a.g}}]", "_names"),
    "a shim": ("symbolic_ints: [a.f]\nops: []", "_shims _routing _names _torch_routing"),
    "a wrapper op": (
        f"ops: [{{{FUNC}, wrap: true, {LIKE}}}]",
        "_wrappers _routing _names _effects _torch_wrappers _torch_routing _torch_effects",
    ),
}
OPTIONAL = {"_symbolic", "_effects", "_shims", "_routing", "_wrappers", "_names"}
OPTIONAL |= {"_torch_sizes", "_torch_effects", "_torch_routing", "_torch_wrappers"}


@pytest.mark.parametrize("tier", TIERS)
def test_a_package_has_only_its_tier(write, tmp_path, tier):
    text, wanted = TIERS[tier]
    spec = write("ops.yaml", f"version: 1\n{text}")
    named = generate(tmp_path / "gen", spec, dry_run=True).outputs
    assert generate(tmp_path / "gen", spec).outputs == named
    files = [*(tmp_path / "gen/python/fakes").glob("*.py")]
    assert {file.stem for file in files} & OPTIONAL == set(wanted.split())
    assert all(len(ast.parse(file.read_bytes()).body) > 1 for file in files)
    if not wanted:
        assert len(files) <= 11
        assert sum(len(file.read_bytes().splitlines()) for file in files) <= 1175
    check = [sys.executable, "-m", "black", "--check", "--diff", "--quiet", "gen/python"]
    subprocess.run(check, cwd=tmp_path, check=True)


def test_no_tier_misses_a_name_or_imports_one_in_vain(write, tmp_path):
    pytest.importorskip("ruff")
    for number, (text, _) in enumerate(TIERS.values()):
        generate(tmp_path / str(number), write("ops.yaml", f"version: 1\n{text}"))
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F", "."]
    subprocess.run(ruff, cwd=tmp_path, check=True)


def test_a_module_is_still_as_black_writes_it_where_a_part_of_torch_is_renamed():
    """A shorter name can make a broken line fit, and linked modules are not formatted again."""
    for path in (PACKAGE / "runtime").glob("*.py"):
        if any(part in path.read_text(encoding="utf-8") for part in linking._TORCH_PARTS):
            module = linking.runtime_module(path.stem)
            text = linking.text_of(module, {*module.imports, *module.definitions})
            assert black.format_str(text, mode=black.Mode()) == text


@pytest.mark.parametrize(
    "rule",
    [
        "torch.empty_like(x)",
        "x.new_empty(max(len(x), 4) // 2, ceil_div(x.numel(), 8), 1 if len(x) > 4 else 2)",
        "x.new_empty(reduce_dims(x.shape, 1))",
        "x.new_empty(2) if len(x) > 4 else x.new_empty(3)",
        "x.new_empty(next_power_of_2(len(x)))",
        "x.new_empty(sum([n for n in x.shape if n > 4]))",
        "x.new_empty(sorted(x.shape))",
    ],
)
def test_a_rule_takes_a_data_dependent_size_in_any_tier(package, namespace, rule):
    package(f"func: '$::f(Tensor x) -> Tensor', define: true, returns: '{rule}'")
    with FakeTensorMode(shape_env=ShapeEnv()):
        getattr(torch.ops, namespace).f(torch.empty(9).nonzero())
