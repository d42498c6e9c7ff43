"""`--standalone` makes a `custom_op`, with its backward, of a wrapped function."""

import re
from pathlib import Path

import black
import pytest

from codegen import generate

RUFF = ("-m", "ruff", "check", "--isolated", "--select", "E4,E7,E9,F,I", "fakes.py")
LIBRARY = """
    import numpy as np
    import torch

    def array(x):
        return x.detach().numpy()

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b, scale=1.0):
            ctx.save_for_backward(a, b)
            ctx.scale = scale
            return torch.from_numpy(array(a) * array(b) * scale), None

        @staticmethod
        def backward(ctx, grad, _):
            a, b = ctx.saved_tensors
            for_b = grad * a * ctx.scale
            np.copyto(array(a), array(grad * b * ctx.scale))
            return a, for_b, None

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(x):
            array(x)[...] *= 3
            return x.view_as(x)

        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, grad: grad * 3)

    def fill(x, out):
        np.copyto(array(out), array(x))
        return x.detach() + 1, out

    def noise(x):
        return torch.rand_like(x)
"""
SPEC = """
    version: 1
    ops:
      - func: lib::Product(Tensor a, Tensor b, float scale=1.) -> (Tensor, Tensor?)
        wrap: {function: lib.Product, differentiable: [a, b], backward_writes: true}
        domain: [a.ndim == 2]
        returns: [a.new_empty(a.shape), None]
      - func: lib::Triple.inner(Tensor(a!) x) -> Tensor
        wrap: {function: lib.Triple, differentiable: [x]}
        returns: torch.empty_like(x)
      - func: lib::fill(Tensor x, Tensor(a!) out) -> (Tensor, Tensor(a!))
        wrap: {function: lib.fill}
        returns: [x.new_empty(x.shape), out]
      - func: lib::noise(Tensor x) -> Tensor
        wrap: {function: lib.noise, random: true}
        returns: x.new_empty(x.shape)
"""
SCRIPT = """
    import torch, fakes, lib

    class Model(torch.nn.Module):
        def __init__(self, *functions):
            super().__init__()
            self.product, self.triple, self.fill = functions

        def forward(self, x, weight):
            tripled = self.triple(written := x + 1)
            plus, out = self.fill(x.detach(), out=torch.zeros(x.shape))
            y = self.product(tripled * 1, weight)[0] + self.product(x.sin(), weight, 0.5)[0]
            return y + plus + out + written.detach()

    def run(model, rows):
        torch.manual_seed(0)
        inputs = torch.randn(rows, 3, requires_grad=True), torch.randn(3, requires_grad=True)
        return (y := model(*inputs)), torch.autograd.grad(y.square().sum(), inputs)

    eager = Model(lib.Product.apply, lib.Triple.apply, lib.fill)
    model = Model(fakes.Product_op, fakes.Triple_op, fakes.fill_op)
    example = torch.randn(4, 3, requires_grad=True), torch.randn(3, requires_grad=True)
    program = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, None))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for each in (model, program.module(), compiled):
        torch.testing.assert_close(run(each, 7), run(eager, 7))
    torch.library.opcheck(fakes.Product_op, example)
"""


def test_the_ops_export_and_compile_with_their_writes_and_gradients(write, python, tmp_path):
    write("lib.py", LIBRARY)
    generated = generate(tmp_path, write("ops.yaml", SPEC), standalone=True)
    assert "lib.Product: call fakes.Product_op in its place" in generated.to_replace
    assert generated.left_out[-1].startswith(
        "lib.noise, which has state, or draws random numbers: register"
    )
    assert set(re.findall(r"torch\._\w+", (tmp_path / "fakes.py").read_text())) == {"torch._check"}
    python(write("use.py", SCRIPT))
    python(*RUFF)


UNUSUAL = """
    import collections
    import torch

    Extremes = collections.namedtuple("Extremes", "low high")

    class Root(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, bias=None):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(root := (x if bias is None else x + bias).sqrt())
            return x.numel(), x, root

        @staticmethod
        def backward(ctx, _, same, root):
            grad = same if root is None else root / (2 * ctx.saved_tensors[0])
            return grad, None if root is None else grad

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(2))
            return x

        backward = staticmethod(lambda ctx, grad: grad * 2)

    def extremes(x):
        return Extremes(x.min(), x.max())

    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factors, unused, power=1, dims=()):
            ctx.factor = sum(factors) ** power
            return x * ctx.factor

        @staticmethod
        def backward(ctx, grad):
            return grad.mul_(ctx.factor), None, None, None, None

    def keywords(args, *, results=1.0):
        return args.add_(results), args[1:]

    def fake_keywords(args, *, results):
        return args, args.new_empty(args.shape[0] - 1)

    def clear(x):
        x.zero_()
"""
UNUSUAL_SPEC = """
    version: 1
    ops:
      - func: lib::Root(Tensor x, Tensor? bias=None) -> (SymInt, Tensor, Tensor)
        wrap: {function: lib.Root, differentiable: [x]}
        returns: [x.numel(), torch.empty_like(x), torch.empty_like(x)]
      - func: lib::Scaled(Tensor x, Tensor[] factors, Tensor unused, int power=2, int[] dims=[]) -> Tensor
        wrap: {function: lib.Scaled, differentiable: [x], backward_writes: true}
        domain: [x.ndim == 1, unused.ndim == 1]
        returns: torch.empty_like(x)
      - func: lib::keywords(Tensor(a!) args, *, float results=1.) -> (Tensor(a!), Tensor)
        wrap: {function: lib.keywords}
        python: lib.fake_keywords
      - func: lib::Doubled(Tensor(a!) x) -> Tensor
        wrap: {function: lib.Doubled, differentiable: [x]}
        returns: torch.empty_like(x)
      - func: lib::extremes(Tensor x) -> (Tensor, Tensor)
        wrap: {function: lib.extremes}
        returns: [x.new_empty(()), x.new_empty(())]
      - func: lib::clear(Tensor(a!) x) -> ()
        wrap: {function: lib.clear}
"""
UNUSUAL_SCRIPT = """
    import pytest, torch, fakes, lib
    from torch.utils.flop_counter import FlopCounterMode

    class Model(torch.nn.Module):
        def __init__(self, *functions):
            super().__init__()
            self.root, self.scaled, self.keywords, self.clear = functions

        def forward(self, x, bias, factor, unused):
            # The root of 0 has no finite gradient, so an unused result must get none at all.
            count, same, _ = self.root(x - x.detach())
            scaled = self.scaled(self.root(x, bias)[2], [factor, factor], unused)
            written, tail = self.keywords(buffer := torch.ones(x.shape), results=2.0)
            total = tail.sum()
            self.clear(written)
            return scaled * total + same * count + buffer + unused + factor

    def inputs(size):
        torch.manual_seed(0)
        return tuple(torch.rand(size, requires_grad=True) for _ in range(4))

    def run(model):
        y = model(*(given := inputs(7)))
        return y, torch.autograd.grad(y.square().sum(), given)

    eager = Model(lib.Root.apply, lambda *args: lib.Scaled.apply(*args, 2), lib.keywords, lib.clear)
    model = Model(fakes.Root_op, fakes.Scaled_op, fakes.keywords_op, fakes.clear_op)
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 4
    program = torch.export.export(model, inputs(4), dynamic_shapes=shapes)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for each in (model, program.module(), compiled):
        torch.testing.assert_close(run(each), run(eager))

    x = torch.ones(2, requires_grad=True)
    with FlopCounterMode(display=False):  # a dispatch mode turns off more keys inside an op
        assert torch.autograd.grad(fakes.Doubled_op(x * 1).sum(), x)[0].tolist() == [2, 2]
    with pytest.raises(NotImplementedError, match="lib.extremes is no autograd.Function"):
        fakes.extremes_op(x)[0].backward()
    for x, unused in ((x, x[None]), (x[None], x)):
        with pytest.raises(RuntimeError, match="outside the fake.s domain"):
            fakes.Scaled_op(x.to("meta"), [], unused.to("meta"))
"""


def test_unused_results_lists_defaults_and_keywords_are_as_in_the_function(write, python, tmp_path):
    write("lib.py", UNUSUAL)
    assert not generate(tmp_path, write("ops.yaml", UNUSUAL_SPEC), standalone=True).left_out
    assert "all(t.ndim == 1 for t in (x, unused))" in (tmp_path / "fakes.py").read_text()
    python(write("use.py", UNUSUAL_SCRIPT))
    python(*RUFF)


@pytest.mark.parametrize(
    "argument, wrap, cause",
    [
        ("Tensor[] x", "differentiable: [x]", "has a gradient through a list of tensors"),
        ("Tensor x", "arrays: [x]", "takes or returns NumPy arrays"),
    ],
)
def test_a_function_that_a_plain_op_would_change_is_left_out(
    write, tmp_path, argument, wrap, cause
):
    spec = f"""
        version: 1
        ops:
          - func: lib::f({argument}) -> Tensor
            wrap: {{function: lib.f, {wrap}}}
            returns: torch.empty(1)
    """
    assert cause in generate(tmp_path, write("ops.yaml", spec), standalone=True).left_out[0]


def test_a_limit_on_a_block_holds_the_size_to_no_narrower_range(write, python, tmp_path):
    spec = """
        version: 1
        ops:
          - func: lib::f(Tensor x) -> Tensor
            wrap: {function: torch.t}
            domain: ["next_power_of_2(x.shape[0]) < 128", "next_power_of_2(x.shape[1]) <= 100"]
            returns: x.new_empty_strided(x.shape[::-1], dense_strides(x.shape[::-1], (1, 0)))
    """
    script = """
        import pytest, torch, fakes

        class Model(torch.nn.Module):
            def forward(self, x):
                return fakes.f_op(x)

        shapes = ([torch.export.Dim(name, max=64) for name in "mn"],)
        program = torch.export.export(Model(), (torch.ones(5, 3),), dynamic_shapes=shapes)
        assert program.module()(torch.ones(64, 64)).stride() == (1, 64)
        for shape in ((65, 64), (64, 65)):
            with pytest.raises(RuntimeError, match="outside the fake.s domain"):
                fakes.f_op(torch.ones(shape, device="meta"))
    """
    generate(tmp_path, write("ops.yaml", spec), standalone=True)
    python(write("use.py", script))


@pytest.mark.parametrize("model", ["liger_llama", "fla_gated_attention"])
def test_the_file_is_at_most_half_as_long_again_as_an_authors(python, tmp_path, model):
    folder = Path(__file__).parents[2] / "tools" / "registrations"
    assert not generate(tmp_path, folder / f"{model}.yaml", standalone=True).left_out
    python(*RUFF)
    generated, written = (
        black.format_str(path.read_text(), mode=black.Mode()).count("\n")
        for path in (tmp_path / "fakes.py", folder / f"{model}_ops.py")
    )
    assert generated <= 1.5 * written
