"""A rule from a simulated device is held, on its first real calls, to the writes that it declares."""

import pytest

from codegen import generate

LIBRARY = """
    import torch

    library, calls = torch.library.Library("lib", "DEF"), []

    def define(schema, kernel):
        library.define(schema)
        library.impl(schema.partition("(")[0], kernel, "CPU")

    def store(x, out, count):
        out.copy_(x), count.add_(1)

    define("secret(Tensor x, Tensor total) -> Tensor", lambda x, total: total.add_(x) * 2)
    define("store(Tensor x, Tensor(a!) out, Tensor count) -> ()", store)
    define("honest(Tensor x, Tensor(a!) out) -> Tensor", lambda x, out: out.add_(x) * 2)
    define("double(Tensor x) -> Tensor", lambda x: calls.append(1) or x * 2)
    torch.library.register_autograd("lib::double", lambda ctx, grad: grad * 2)
"""
SPEC = """
    version: 1
    imports: [lib]
    ops:
      - func: lib::secret(Tensor x, Tensor total) -> Tensor
        flagged: [missing-fake-kernel]
        inferred: {device: simulated sm_90}
        returns: x.new_empty(x.shape)
      - func: lib::store(Tensor x, Tensor(a!) out, Tensor count) -> ()
        flagged: [missing-fake-kernel]
        inferred: {device: simulated sm_90}
        returns: []
      - func: lib::honest(Tensor x, Tensor(a!) out) -> Tensor
        flagged: [missing-fake-kernel]
        inferred: {device: simulated sm_90}
        returns: x.new_empty(x.shape)
      - func: lib::double(Tensor x) -> Tensor
        flagged: [missing-fake-kernel]
        inferred: {device: simulated sm_90}
        returns: x.new_empty(x.shape)
"""
SCRIPT = """
    import sys, pytest, torch, fakes, lib
    from torch.utils.checkpoint import checkpoint

    ops, x = torch.ops.lib, torch.ones(3)

    class Model(torch.nn.Module):
        def __init__(self, call):
            super().__init__()
            self.call = call

        def forward(self, x):
            self.call(x, total := x + 1)
            return total * 3

    def programs(call):
        guarded = fakes.insert_guards(torch.export.export(Model(call), (x,)))
        torch.compiler.reset()
        compiled = torch.compile(Model(call), backend=sys.argv[1], fullgraph=True)
        return compiled, guarded.module(), guarded.run_decompositions().module()

    for name, call in (("total", ops.secret), ("count", lambda x, out: ops.store(x, out, x * 2))):
        for program in programs(call):
            with pytest.raises(RuntimeError, match=f"wrote to `{name}`"):
                program(x)
    for program in programs(ops.honest):
        assert program(x).tolist() == [9, 9, 9]

    # A checked call still compiles wherever it did, and runs once.
    def branching(x):
        return torch.cond(x.sum() > 0, lambda x: ops.double(x), lambda x: x * 3, (x,))

    def saving(x):
        return checkpoint(lambda x: ops.double(x).sin(), x, use_reentrant=False)

    for function in (branching, saving, lambda x: ops.double(x).sin()):
        leaf = x.clone().requires_grad_()
        wanted = torch.autograd.grad(function(leaf).sum(), leaf)
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        lib.calls.clear()
        torch.testing.assert_close(torch.autograd.grad(compiled(leaf).sum(), leaf), wanted)
    assert len(lib.calls) == 1
"""


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_hidden_write_raises_and_nothing_else_changes(write, python, tmp_path, backend):
    write("lib.py", LIBRARY)
    generate(tmp_path / "gen", write("ops.yaml", SPEC))
    python(write("use.py", SCRIPT), backend, path=["gen/python"])
