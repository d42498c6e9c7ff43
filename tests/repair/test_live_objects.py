"""Functions that need a live object, pass NumPy arrays, or branch on data."""

import pytest

HOLDERS = """
    import ctypes
    import numpy as np, torch

    class Table:
        def __init__(self, values):
            self.handle = ctypes.pointer((ctypes.c_float * len(values))(*values))

        def shift(self, array):
            return array + np.ctypeslib.as_array(self.handle.contents).sum()

    def offset_of(module):
        return module.only_a_helper_reads_this

    def shifted(table, x):
        return torch.from_numpy(table.shift(x.numpy()))

    def padder(width, table):
        def pad(x, mode="edge"):
            return torch.from_numpy(table.shift(np.pad(x.numpy(), width, mode)))

        return pad

    class Lookup(torch.nn.Module):
        def __init__(self, offset):
            super().__init__()
            self.only_a_helper_reads_this = offset

        def forward(self, x):
            return torch.from_numpy(x.numpy() + offset_of(self))

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.table = Lookup(1.0), Lookup(5.0), Table([1, 2])
            self.padders = [padder(1, Table([3])), padder(2, Table([7]))]

        def forward(self, x):
            padded = [pad(x) for pad in self.padders]
            return self.first(x), self.second(x), shifted(self.table, x), *padded

    model, example_args, new_args = Model(), (torch.randn(5),), (torch.randn(9),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
"""
LOAD = """
    import warnings, torch, fakes, case

    with warnings.catch_warnings(record=True) as heard:
        program = torch.export.load("program.pt2")
    print(*(each.message for each in heard))
    try:
        program.module()(*case.new_args)
    except RuntimeError as error:
        print(error)
    model = case.Model()  # its closures are made after the import
    tables = [pad.__closure__[0].cell_contents for pad in model.padders]
    try:
        fakes.supply(program, [model])
    except ValueError as error:
        print(error)
    fakes.supply(program, [*tables, model.first, model.second, model.table])
    other, lookups = torch.export.load("program.pt2"), [case.Lookup.__new__(case.Lookup)] * 2
    fakes.supply(other, [*tables, *lookups, model.table])  # must not reach the first program
    wanted = case.model(*case.new_args)
    torch.testing.assert_close(program.module()(*case.new_args), wanted)
    again = torch.export.export(model, case.example_args, dynamic_shapes=case.dynamic_shapes)
    torch.testing.assert_close(again.module()(*case.new_args), wanted)
"""


def test_methods_arguments_and_closures_get_their_live_objects(write, fix, use, python):
    write("case.py", HOLDERS)
    assert "must `supply` them" in fix(budget=250)
    use()
    said = python(write("load.py", LOAD), path=["gen/python"]).stdout
    assert "fakes.supply(program, [Table, Table, Lookup, Lookup, Table])" in said
    assert "calls a live Table, which is not saved with it" in said
    assert "and was given [Model]" in said


def test_a_method_that_sets_an_attribute_is_refused(write, fakegen):
    case = """
        import torch

        def remember(module, x):
            module.last = x

        class Model(torch.nn.Module):
            def smooth(self, x):
                remember(self, y := torch.from_numpy(x.numpy() * 2))
                return y

            def forward(self, x):
                return self.smooth(x) + self.last

        model, example_args = Model(), (torch.ones(3),)
    """
    report = fakegen("scan", write("case.py", case), "--no-probe", status=1).stdout
    assert "it sets `self.last`" in report


def test_arrays_pass_between_functions_and_back_to_torch(write, fix, use, tmp_path):
    case = """
        import numpy as np, torch

        WINDOW = np.arange(3.0, dtype=np.float32)

        def ranks(x):
            return np.argsort(x.numpy())[::-1], x.sum()

        def smoothed(order, window):
            return np.convolve(order.astype(np.float32), window)

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.nn.Parameter(torch.tensor(2.0))

            def forward(self, x):
                order, total = ranks((x * self.scale).detach())
                picked = x[torch.from_numpy(order.copy())] * self.scale
                return picked, total, torch.as_tensor(smoothed(order, WINDOW))

        model, example_args, new_args = Model(), (torch.randn(5),), (torch.randn(9),)
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("case.py", case)
    fix(budget=250)
    assert "arrays: [order, window, result0]" in (tmp_path / "ops.yaml").read_text()
    use()


def test_a_librarys_branch_on_data_and_its_len(write, fakegen, python, tmp_path):
    library = """
        import torch

        def mean_or_zero(x):
            return x.mean(0, keepdim=True) if x.numel() else x.new_zeros(1)

        def count(parts):
            return torch.as_tensor(sum(len(part) for part in parts))
    """
    case = """
        import torch, library

        def model(x):
            return library.mean_or_zero(x[x > 0]) / library.count([x, x])

        example_args, extra_args = (torch.ones(5),), (-torch.ones(7),)
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("site-packages/library.py", library)
    places = ("--out", "ops.yaml", "--install-dir", "gen", "--budget", 200)
    report = fakegen("fix", write("case.py", case), *places, path=["site-packages"]).stdout
    assert "(branches-on-data)" in report and "library.count: in `symbolic_ints`" in report
    again = fakegen("fix", "case.py", *places, path=["site-packages"]).stdout
    assert "mean_or_zero: kept" in again and "Nothing changed." in again


@pytest.mark.parametrize("key, value", [("live", "x"), ("arrays", "index"), ("arrays", "result1")])
def test_a_conversion_names_a_part_of_the_right_type(write, fakegen, key, value):
    wrap = f"{{function: a.f, {key}: [{value}]}}"
    write(
        "ops.yaml",
        f"version: 1\nops: [{{func: 'a::f(Tensor x, str index) -> Tensor', wrap: {wrap}}}]",
    )
    done = fakegen("--spec", "ops.yaml", "--install-dir", "gen", status=2)
    assert f"`{value}` is not a" in done.stderr


def test_a_closure_with_an_unset_variable_still_runs(write, fix, python):
    case = """
        import torch

        def scaler(gain, offset=None):
            if offset is not None:
                shift = offset

            def scale(x):
                return torch.from_numpy(x.numpy() * gain + (0 if offset is None else shift))

            return scale

        steps = [scaler(2.0, 1.0), scaler(3.0, 2.0)]
        model, example_args = lambda x: [step(x) for step in steps], (torch.ones(3),)
    """
    write("case.py", case)
    fix(budget=100)
    script = "import torch, case, fakes; print(case.scaler(2.0)(torch.ones(1)).item())"
    assert python("-c", script, path=["gen/python"]).stdout == "2.0\n"


BRANCHES = """
    import numpy as np, torch
    from torch import nn

    def louder(x, gain, bias):
        y = torch.from_numpy(np.sort(x.detach().numpy(), 0)) + 0 * len(bias)
        return y * gain + bias if len(x) > 7 else y

    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.quiet, self.loud = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x * (self.loud if x.detach().numpy().max() > 1000 else self.quiet)

    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Sequential(nn.Sequential(nn.BatchNorm1d(3))))

        def forward(this, x):
            h = this.net(x)
            return h[torch.from_numpy(np.argsort(h.detach().numpy()[:, 0]))]

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.bias = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))
            self.router, self.deep = Router(), Deep()

        def forward(self, x):
            return louder(x, self.gain, self.bias), self.router(x), self.deep(x)

    model, example_args = Model(), (torch.randn(4, 3),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
"""
ELSEWHERE = """
    import torch, fakes
    from case import dynamic_shapes, example_args, model

    def step(run):
        norm, x = model.deep.net[0][0][0], torch.arange(27.0).view(9, 3).square() * 10
        model.train().zero_grad(), norm.reset_running_stats()
        loss = sum(result.pow(3).mean() for result in run(x))
        model.eval(), loss.backward()
        trained = (model.gain, model.bias, model.router.loud, norm.weight)
        return [each.grad for each in trained], int(norm.num_batches_tracked)

    program = torch.export.export(model, example_args, dynamic_shapes=dynamic_shapes).module()
    for run in (program, torch.compile(model, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(step(run), step(model))

    program = torch.export.export(model.eval(), example_args).module()
    wanted = model(*example_args)
    model.train()
    torch.testing.assert_close(program(*example_args), wanted)
"""


def test_other_branches_keep_gradients_and_submodules_their_state_and_modes(write, fix, python):
    write("case.py", BRANCHES)
    fix("--backend", "aot_eager", budget=200)
    python(write("run.py", ELSEWHERE), path=["gen/python"])
