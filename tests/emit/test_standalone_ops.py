"""`--standalone` makes a `custom_op`, with its backward, of a wrapped function."""

import re

from codegen import generate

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
    python("-m", "ruff", "check", "--isolated", "--select", "E4,E7,E9,F,I", "fakes.py")
