"""Functions that are not ops: pybind and NumPy."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    library, root = tmp_path_factory.mktemp("pybind") / "extension.so", Path(torch.__file__).parent
    includes = (root / "include", root / "include/torch/csrc/api/include")
    command = [
        *("c++", "-std=c++20", "-shared", "-fPIC", "-w", Path(__file__).with_name("extension.cpp")),
        *(f"-I{folder}" for folder in (*includes, sysconfig.get_path("include"))),
        *(f"-L{root / 'lib'}", "-ltorch_python", "-ltorch_cpu", "-lc10", "-o", library),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return library


@pytest.fixture
def extension(built, tmp_path):
    (tmp_path / built.name).symlink_to(built)


def test_pybind_and_numpy_functions_become_ops(extension, write, fix, use, tmp_path):
    library = """
        import numpy as np, torch
        import extension

        KERNELS = {"cpu": extension.times}

        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor):
                ctx.factor = factor
                return KERNELS[x.device.type](x, factor)

            @staticmethod
            def backward(ctx, grad):
                return KERNELS[grad.device.type](grad, ctx.factor), None

        scale = Scale.apply

        def padded(x, widths=(1, 2), *, mode="edge"):
            return torch.from_numpy(np.pad(x.numpy(), widths, mode))
    """
    case = """
        import torch
        import extension
        from extension import every
        from library import padded, scale

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.tensor(2.0))

            def forward(self, x, out):
                extension.inplace.times_into(x, out=out)
                plain, places = every(x)
                biased, _ = every(x, x.sum(), step=3)
                twice = extension.overloaded(x)
                return scale(x * self.weight, 1.5), plain, places, biased, twice, padded(x), out + 1

        model, example_args = Model(), (torch.randn(9), torch.zeros(9))
        new_args = torch.randn(14), torch.zeros(14)
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 2
    """
    write("library.py", library)
    write("case.py", case)
    needing_python = fix().partition("need Python at run time: ")[2].strip().split(", ")
    assert sorted(needing_python) == [
        *("extension.every", "extension.inplace.times_into", "extension.overloaded"),
        *("library.Scale", "library.padded"),
    ]
    spec = (tmp_path / "ops.yaml").read_text()
    assert "(Tensor x, Tensor? bias=None, *, SymInt step=2) -> (Tensor, Tensor)" in spec
    assert "(Tensor x, Tensor(a!) out) -> ()" in spec
    use()


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_cpp_op_that_writes_needs_python_only_with_gradients(extension, write, fix, is_trained):
    case = f"""
        import torch, extension

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.tensor(2.0), requires_grad={is_trained})

            def forward(self, x, calls):
                return torch.ops.native.counted(x * self.weight, calls)

        model, example_args = Model(), (torch.randn(9), torch.zeros(1))
    """
    write("case.py", case)
    assert ("need Python at run time: native::counted" in fix(budget=150)) == is_trained


def test_ops_that_only_cpp_or_a_script_object_reaches_are_examined(extension, write, fakegen):
    case = """
        import torch, extension

        native = torch.ops.native
        torch.library.register_fake("native::inner", lambda x: x.new_empty(2))
        torch.library.register_fake("native::with_box", lambda box, x: x.new_empty(2))
        box = torch.classes.native.Box()

        def model(x):
            with torch.inference_mode({}):
                return native.outer(x), native.with_box.default(box, x)

        example_args = (torch.randn(9),)
    """
    for mode in (False, True):
        text = fakegen(
            "verify", write("case.py", case.format(mode)), "--budget", 50, status=1
        ).stdout
        assert re.findall(r"error\[(.*)\]: .* (native::\w+) ", text) == [
            ("mismatched-fake-kernel", "native::inner"),
            ("mismatched-fake-kernel", "native::with_box"),
        ]


def test_a_new_process_loads_the_library_that_the_program_did(built, write, python):
    """This module only imports once the library is loaded, and does not load it."""
    wrapper = """
        import torch

        counted = torch.ops.native.counted

        def grown(x):
            return torch.from_numpy(x.numpy().repeat(2))
    """
    script = f"""
        import os, torch

        torch.ops.load_library({str(built)!r})
        import wrapper

        wrapper.grown(torch.ones(3))
        os._exit(1)
    """
    write("wrapper.py", wrapper)
    command = ("record", "--out", "ops.yaml", "--budget", 100, write("main.py", script))
    assert "probes agree" in python("-m", "codegen", *command, status=1).stdout


def test_an_argument_that_no_schema_can_hold_is_named(extension, write, fakegen):
    case = """
        import torch, extension

        class Model(torch.nn.Module):
            def forward(self, x):
                y = extension.configured(x, extension.Options())
                return y + 1

        model, example_args = Model(), (torch.randn(9),)
    """
    text = fakegen("scan", write("case.py", case).name, status=1).stdout
    assert text.startswith("case.py:5:13: error[unsupported-argument]: extension.configured")
    assert "the argument `options` is of the class extension.Options" in text and text.endswith(
        ": 1 error\n"
    )


def test_without_probes_a_saved_apply_is_one_finding(fakegen):
    text = fakegen("scan", "numpy_autograd_function", "--no-probe", status=1).stdout
    assert "error[not-an-op]" in text and text.endswith(": 1 error\n")


METHODS = """
    import numpy as np, torch
    from library import Tagged, groups

    class Stretch(torch.nn.Module):
        def __init__(self, times):
            super().__init__()
            self.times, self.taps, self.inner = times, np.arange(3.0), torch.nn.Identity()
            self.gain = torch.nn.Parameter(torch.tensor(2.0))

        def stretched(self, x):
            rows = self.inner(x).detach().numpy().repeat(self.times, 0)
            return torch.from_numpy((rows + self.taps.sum()).astype(np.float32))

        def forward(self, x):
            return self.stretched(x) * self.gain

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.twice, self.thrice, self.weight = Stretch(2), Stretch(3), Tagged(torch.ones(3))
            self.weight.power = 2

        def forward(self, x, index):
            return self.twice(x), self.thrice(x) * self.weight**self.weight.power, groups(x, index)

    model, example_args = Model(), (torch.rand(4, 3), torch.tensor([0, 1, 1, 2]))
    new_args = (torch.rand(6, 3), torch.tensor([0, 0, 4, 2, 1, 4]))
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 2
"""
LIBRARY = """
    import torch

    __version__ = "3.1"

    class Tagged(torch.nn.Parameter):
        pass

    def groups(x, index):
        count = int(index.max()) + 1
        assert isinstance(count, (int, torch.SymInt))
        return x.new_zeros(count, 3).index_add(0, index, x)
"""


def test_methods_a_librarys_ints_and_a_parameters_attributes(write, fakegen, python, tmp_path):
    write("case.py", METHODS + "    extra_args = new_args\n")
    write("site-packages/library.py", LIBRARY)
    command = ("fix", "case.py", "--out", "ops.yaml", "--install-dir", "gen", "--budget", 600)
    report = fakegen(*command, path=["site-packages"]).stdout
    assert "is case.Stretch.stretched, because it computes through NumPy" in report
    spec = (tmp_path / "ops.yaml").read_text()
    for line in (
        "symbolic_ints: [library.groups]",
        "keep_attributes: [library.Tagged]",
        "live: [self]",
    ):
        assert line in spec
    assert "self_times" in spec and "gain" not in spec
    assert "Nothing changed." in fakegen(*command, path=["site-packages"]).stdout


def test_a_number_that_the_data_decides_is_never_pinned(write, fakegen):
    write(
        "case.py",
        "import torch\nmodel, example_args = lambda i: torch.ones(int(i.max())), (torch.arange(4),)",
    )
    report = fakegen("scan", "case.py", status=1).stdout
    assert "take it with `.item()`" in report and "_check" not in report


def test_a_script_object_gets_a_fake_class(write, fix, tmp_path):
    pytest.importorskip("fbgemm_gpu")
    case = """
        import fbgemm_gpu, torch

        library = torch.library.Library("counted", "DEF")
        library.define("step(__torch__.torch.classes.fbgemm.AtomicCounter counter, Tensor x) -> Tensor")
        library.impl("step", lambda counter, x: x.clone(), "CPU")

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.counter = torch.classes.fbgemm.AtomicCounter()

            def forward(self, x):
                return torch.ops.counted.step(self.counter, x) + 1

        model, example_args = Model(), (torch.ones(3),)
    """
    write("case.py", case)
    assert "the program agrees with the eager model" in fix("--no-grad")
    assert "script_classes: [fbgemm.AtomicCounter]" in (tmp_path / "ops.yaml").read_text()


@pytest.mark.parametrize(
    "body, status",
    [
        ("evens(y).clamp_(max=5.0); return y", 1),
        ("e = evens(y); y.relu_(); return e + 1", 1),
        ("e = evens(y) + 1; y.relu_(); return e, y", 0),
    ],
)
def test_a_write_that_a_wrapper_ops_copy_would_lose_is_found_on_any_values(
    write, fix, body, status
):
    case = f"""
        import torch

        def evens(x):
            return torch.from_numpy(x.numpy()[::2])

        def model(x):
            y = x * 2
            with torch.no_grad():
                {body}

        example_args = (torch.rand(6),)
    """
    write("case.py", case)
    assert ("then writes to one of the two" in fix(status=status, budget=200)) == bool(status)


def test_an_optional_that_the_example_leaves_out_keeps_its_gradient(write, fix, use, tmp_path):
    library = """
        import torch

        class Shift(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, bias, mask):
                ctx.has_bias = bias is not None
                return torch.from_numpy(x.detach().numpy() + (bias.detach().numpy() if ctx.has_bias else 0))

            @staticmethod
            def backward(ctx, grad):
                return grad, grad.sum().reshape(1) if ctx.has_bias else None, None

        @torch.library.custom_op("kit::scaled", mutates_args=())
        def scaled(x: torch.Tensor, weight: torch.Tensor | None) -> torch.Tensor:
            return x * torch.rand(()).ceil() * (1 if weight is None else weight)

        def keep(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return (grad, None) if weight is None else (grad * weight, grad * x)

        scaled.register_autograd(backward, setup_context=keep)
    """
    case = """
        import torch, library

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.tensor(2.0))

            def forward(self, x):
                y = x * self.weight
                return library.Shift.apply(y, {0}, None), library.scaled(y, {1})

        model, example_args, new_args = Model(), (torch.randn(9),), (torch.randn(14),)
        dynamic_shapes = ({{0: torch.export.Dim.DYNAMIC}},)
    """
    write("library.py", library)
    write("case.py", case.format(None, None))
    fix("--backend", "aot_eager")
    found = re.findall(r"differentiable: \[(.*)\]", (tmp_path / "ops.yaml").read_text())
    assert sorted(found) == ["x, bias", "x, weight"]
    write("case.py", case.format("y.sum().reshape(1)", "y + 1"))
    use()


def test_a_backward_that_writes_only_beside_an_optional_is_found(write, fix, tmp_path):
    library = """
        import torch

        class Gate(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, gate):
                ctx.save_for_backward(x, gate)
                return torch.from_numpy(x.detach().numpy() * (1 if gate is None else gate.detach().numpy()))

            @staticmethod
            def backward(ctx, grad):
                x, gate = ctx.saved_tensors
                if gate is None:
                    return grad, None
                x.detach().numpy()[...] *= grad.numpy()
                return grad * gate, x.detach()
    """
    case = """
        import torch, library

        class Model(torch.nn.Linear):
            def forward(self, x):
                return library.Gate.apply(super().forward(x), None)

        model, example_args = Model(4, 4), (torch.randn(3, 4),)
    """
    write("library.py", library)
    write("case.py", case)
    fix("--backend", "aot_eager")
    assert "backward-writes" in (tmp_path / "ops.yaml").read_text()
