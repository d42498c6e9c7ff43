"""The packaged specs."""

import importlib.util

import pytest
import yaml

import codegen
from codegen.files.resources import library_specs

#: How many entries each has at least.
LIBRARIES = {"fbgemm": 40, "torch_cluster": 13, "torch_scatter": 15, "torch_spline_conv": 2}


def needs(*modules):
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {missing}")


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_generates_and_says_what_it_was_checked_against(name, tmp_path):
    codegen.generate(tmp_path, library=[name], format=False)
    (path,) = library_specs([name])
    spec = yaml.safe_load(path.read_text())
    assert spec["checked"] and spec["imports"] and len(spec["ops"]) >= LIBRARIES[name]
    assert all({"returns", "cases"} & entry.keys() for entry in spec["ops"])
    package = "".join(file.read_text() for file in tmp_path.glob("python/fakes/*.py"))
    assert all(entry["func"].partition("(")[0] in package for entry in spec["ops"])


@needs("fbgemm_gpu")
def test_fbgemm_models_export_and_match_eager(shared, python, tmp_path):
    codegen.generate(tmp_path / "gen", library=["fbgemm"], format=False)
    names = ("bfloat16_round_trip", "truncated_history", "shard_features", "stacked_to_dense")
    script = """
import runpy, sys, torch, fakes

for path in sys.argv[1:]:
    case = runpy.run_path(path)
    model = case["model"]
    program = torch.export.export(model, case["example_args"], dynamic_shapes=case["dynamic_shapes"])
    for args in case["unseen_args"]:
        torch.testing.assert_close(fakes.insert_guards(program).module()(*args), model(*args))
        print("matches")
"""
    paths = [shared / "cases" / "fbgemm" / f"{name}.py" for name in names]
    assert python("-c", script, *paths, path=["gen/python"]).stdout.count("matches") >= 4


@needs("fbgemm_gpu")
def test_the_fbgemm_spec_agrees_with_its_kernels(fakegen, request):
    calls = request.config.rootpath / "tools" / "libraries" / "fbgemm_calls.py"
    table = fakegen("verify", calls, "--library", "fbgemm", "--budget", 200).stdout
    assert sum(row.split()[-1] == "ok" for row in table.splitlines() if "::" in row) == 40


@needs("torch_cluster", "torch_scatter", "torch_spline_conv")
def test_a_point_cloud_model_exports_and_trains(python, tmp_path):
    codegen.generate(tmp_path / "gen", library=list(LIBRARIES)[1:], format=False)
    script = """
import torch
from torch_cluster import fps, knn, knn_graph, nearest, radius
from torch_scatter import scatter_max, segment_csr
from torch_spline_conv import spline_basis
import fakes

class Model(torch.nn.Module):
    def forward(self, x, batch, indptr):
        row, col = knn(x, x, 3, batch, batch)
        pooled, _ = scatter_max(x[col], row, 0, dim_size=x.shape[0])
        basis, _ = spline_basis(x, torch.full((3,), 4), torch.ones(3, dtype=torch.uint8), 1)
        filled = torch.zeros_like(x)
        scatter_max(x.detach(), batch, 0, out=filled)
        return (
            segment_csr(pooled, indptr, reduce="mean") * basis[0, 0],
            filled,
            radius(x, x, 0.5, batch, batch),
            fps(x, batch, 0.5, random_start=False),
            knn_graph(x, 2, batch),
            nearest(x, x.flip(1), batch, batch),
        )

def inputs(*sizes):
    sizes = torch.tensor([0, *sizes])
    x = torch.rand(int(sizes.sum()), 3, requires_grad=True)
    return x, torch.repeat_interleave(sizes[1:]), sizes.cumsum(0)

rows = {0: torch.export.Dim.DYNAMIC}
program = torch.export.export(Model(), inputs(5, 6), dynamic_shapes=(rows,) * 3)
args = inputs(7, 2, 4)
exported, eager = fakes.insert_guards(program).module()(*args), Model()(*args)
torch.testing.assert_close(exported, eager)
torch.testing.assert_close(*(torch.autograd.grad(out[0].sum(), args[0]) for out in (exported, eager)))
"""
    python("-c", script, path=["gen/python"])
