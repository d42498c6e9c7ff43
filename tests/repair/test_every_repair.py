"""One model that needs each kind of repair, from `fix` to a saved program. CI runs it on each release."""

MODEL = """
    import ctypes

    import numpy as np
    import torch

    library, log = torch.library.Library("every", "DEF"), []

    def define(schema, kernel, key="CPU", fake=None):
        library.define(schema)
        library.impl(name := schema.partition("(")[0], kernel, key)
        if fake:
            torch.library.register_fake(f"every::{name}", fake, lib=library)

    def store(x, cache):
        cache.copy_(x)

    define("missing(Tensor x) -> Tensor", lambda x: x.new_ones(x.numel() * 2))
    define("wrong(Tensor x) -> Tensor", lambda x: x.new_ones(3), fake=torch.empty_like)
    define("positive(Tensor x) -> Tensor", lambda x: x[x > 0])
    define(
        "spread(Tensor x, int n) -> Tensor",
        lambda x, n: x.sum().expand(n) * (1 + bool(x.any())),
        "CompositeImplicitAutograd",
    )
    define("store(Tensor x, Tensor cache) -> ()", store, fake=lambda x, cache: None)
    define("note(Tensor x) -> ()", lambda x: log.append(x.numel()), fake=lambda x: None)

    def padded(x):
        return torch.from_numpy(np.pad(x.numpy(), 1))

    class Copy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            x = x.contiguous()
            out = torch.empty_like(x)
            ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
            return out

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

    copy = Copy.apply

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x):
            ops, cache = torch.ops.every, torch.zeros_like(x)
            ops.store(x, cache)
            ops.note(x)
            trained = ops.spread(x * self.weight, x.shape[0]) + copy(x * self.weight)
            return trained, ops.missing(x), ops.wrong(x), ops.positive(x), padded(x), cache + 1

    model, example_args = Model(), (torch.linspace(-1, 2, 5),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
"""
USE = """
    import torch
    from model import dynamic_shapes, example_args, log, model
    import fakes

    def observed(module):
        log.clear()
        results = module(torch.linspace(-3, 1, 8))
        return results, torch.autograd.grad(results[0].sum(), [*module.parameters()]), log.copy()

    program = torch.export.export(model, example_args, dynamic_shapes=dynamic_shapes)
    torch.export.save(fakes.insert_guards(program), "model.pt2")
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    for module in (torch.export.load("model.pt2").module(), torch.compile(model, fullgraph=True)):
        torch.testing.assert_close(observed(module), observed(model))
"""
FAULTS = ("missing-fake-kernel", "mismatched-fake-kernel", "catch-all-reads-data", "not-an-op")
FAULTS += ("size-passed-as-int", "undeclared-mutation", "hidden-effect")


def test_each_kind_of_repair(write, fakegen, python, tmp_path):
    write("model.py", MODEL)
    fakegen("fix", "model.py", "--out", "ops.yaml", "--install-dir", "gen", "--budget", "500")
    spec = (tmp_path / "ops.yaml").read_text()
    assert [fault for fault in FAULTS if fault not in spec] == []
    assert "function: model.Copy" in spec and "dynamic(" in spec
    python(write("use.py", USE), path=["gen/python"])
