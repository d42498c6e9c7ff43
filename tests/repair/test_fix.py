"""`fix` from the command line, and its package as a user meets it."""

from importlib.util import find_spec

import pytest

LIBRARY = """
    import torch

    library = torch.library.Library("lib", "FRAGMENT")

    def define(schema, kernel, key="CompositeImplicitAutograd"):
        library.define(schema)
        library.impl(schema.partition("(")[0], kernel, key)

    def spread(x, n):
        return x.sum().expand(n) * (2 if x.sum() > 0 else 3)

    def store(cache, x):
        cache.copy_(x)

    define("spread(Tensor x, int n) -> Tensor", spread)
    define("spread.named(Tensor x, str how) -> Tensor", lambda x, how: getattr(x, how)())
    define("store(Tensor cache, Tensor x) -> ()", store, "CPU")
"""
NEED_WRAPPERS = """
    import torch, library

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x, cache):
            torch.ops.lib.store(cache, x)
            return torch.ops.lib.spread(x * self.weight, x.shape[0]), torch.ops.lib.spread(x, "neg")

    model, example_args = Model(), (torch.rand(5), torch.zeros(5))
    new_args = -torch.rand(8), torch.zeros(8)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 2

    def scripted(x):
        return torch.ops.lib.spread(x, 3)

    def check():
        assert sorted(torch.ops.lib.spread.overloads()) == ["default", "named"]
        assert str(torch.ops.lib.spread.default._schema).endswith("(Tensor x, int n) -> Tensor")
        function = torch.jit.script(scripted)
        assert "lib::spread" in str(function.graph) and "fakegen" not in str(function.graph)
        assert function(torch.ones(2)).tolist() == [4, 4, 4]
"""
BRANCH = """
    import torch

    @torch.library.custom_op("lib::positive", mutates_args=())
    def positive(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    class Model(torch.nn.Module):
        def forward(self, x):
            kept = positive(x)
            if kept.shape[0] > 0:
                return kept.sum()
            return x.sum()

    model, example_args = Model(), (torch.arange(-3.0, 4.0),)
"""


def files(folder):
    paths = (p for p in folder.rglob("[!.]*") if p.is_file() and "__pycache__" not in p.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_wrapper_ops_change_only_tracing_and_a_second_run_nothing(
    write, fix, use, python, tmp_path
):
    write("library.py", LIBRARY)
    write("case.py", NEED_WRAPPERS)
    report = fix()
    assert "(catch-all-reads-data, size-passed-as-int)" in report
    assert "undeclared-mutation" in report and "import fakes" in report
    use()
    load = """
        import torch, fakes
        cache = torch.zeros(3)
        results = torch.export.load("program.pt2").module()(torch.ones(3), cache)
        print(results[0].tolist(), cache.tolist())
    """
    loaded = python(write("load.py", load), path=["gen/python"])
    assert loaded.stdout == "[12.0, 12.0, 12.0] [1.0, 1.0, 1.0]\n"

    # The user has added the import, as the first run told them to.
    write("case.py", NEED_WRAPPERS.replace("import torch, library", "import torch, library, fakes"))
    before = files(tmp_path)
    assert "Nothing changed." in fix()
    assert files(tmp_path) == before


def test_a_function_that_writes_keeps_its_gradient(write, fix, use):
    case = """
        import torch

        class Track(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, total):
                ctx.scale = total.numpy().item() + 2
                total.numpy()[:] += x.detach().numpy().sum()
                return x * ctx.scale

            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.scale, None

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.tensor(2.0))

            def forward(self, x, total):
                return (Track.apply(x * self.weight, total),)

        model, example_args = Model(), (torch.rand(5), torch.ones(1))
        new_args, dynamic_shapes = (torch.rand(8), torch.ones(1)), ([torch.export.Dim.DYNAMIC], None)
    """
    write("case.py", case)
    fix()
    use()


def test_a_branch_is_the_users_to_decide(write, fix, python, tmp_path):
    source = write("case.py", BRANCH).read_text()
    assert "torch._check(kept.shape[0] > 0)" in fix(status=1)
    spec = (tmp_path / "ops.yaml").read_text()
    assert "dynamic(" in spec and "assume" not in spec
    assert "agrees with the eager model" in fix("--assume")
    assert "assume" in (tmp_path / "ops.yaml").read_text()
    assert (tmp_path / "case.py").read_text() == source
    script = """
        import torch, case, fakes
        module = fakes.insert_guards(torch.export.export(case.model, case.example_args)).module()
        print(module(torch.ones(7)).item())
        module(-torch.ones(7))
    """
    done = python(write("run.py", script), path=["gen/python"], status=1)
    assert done.stdout == "7.0\n" and "RuntimeError" in done.stderr


def test_a_wrong_entry_of_the_users_is_reported_and_kept(write, fix):
    write("case.py", BRANCH)
    spec = """
        version: 1
        ops:
          - func: lib::positive(Tensor x) -> Tensor
            returns: torch.empty_like(x)
    """
    path = write("ops.yaml", spec)
    before = path.read_bytes()
    assert "ops.yaml:3:11: error[spec-disagrees]" in fix(status=1, budget=300)
    assert path.read_bytes() == before


@pytest.mark.skipif(not find_spec("fbgemm_gpu"), reason="fbgemm is not installed")
def test_a_repaired_fbgemm_model_runs_under_inductor(write, fix, use):
    case = """
        import fbgemm_gpu, torch

        class Model(torch.nn.Module):
            def forward(self, x):
                flat = torch.ops.fbgemm.recat_embedding_grad_output_mixed_D(x.relu(), [3, 5])
                return (flat + x.flatten(),)

        model, example_args, new_args = Model(), (torch.randn(5, 8),), (torch.randn(11, 8),)
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("case.py", case)
    assert "fbgemm::recat_embedding_grad_output_mixed_D: added" in fix()
    use("inductor")


@pytest.mark.skipif(not find_spec("torch_scatter"), reason="torch_scatter is not installed")
def test_a_repaired_pyg_model_trains(write, fix, use):
    case = """
        import torch, torch_scatter

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(4, 3)

            def forward(self, x, pointers):
                return torch_scatter.segment_max_csr(self.linear(x), pointers)

        model, example_args = Model(), (torch.randn(9, 4), torch.tensor([0, 2, 5, 9]))
        new_args = torch.randn(12, 4), torch.tensor([0, 1, 4, 8, 10, 12])
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 2
    """
    write("case.py", case)
    assert "catch-all-reads-data" in fix()
    use()
