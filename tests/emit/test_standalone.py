"""`--standalone` writes one module that uses only torch's public API. This file runs on torch 2.6 too."""

import pytest
import torch

from codegen import generate

LIBRARY = """
    import torch

    library = torch.library.Library("lib", "DEF")
    for name, kernel in {"kept": lambda x: x[x > 0], "faked": lambda x: x[::2].clone()}.items():
        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, kernel, "CPU")
    library.define("pairs(Tensor x) -> Tensor")
    library.impl("pairs", lambda x: x[x > 0].repeat(2, 1).t(), "CPU")
    torch.library.register_fake("lib::faked", torch.empty_like)

    @torch.library.custom_op("lib::padded", mutates_args=())
    def padded(x: torch.Tensor) -> torch.Tensor:
        return x.new_zeros(max(-(-len(x) // 4) * 4, 8) + (1 if len(x) > 6 else len(x)))

    padded.register_fake(torch.empty_like)
"""
SCRIPT = """
    import sys, torch, fakes

    class Model(torch.nn.Module):
        def forward(self, x):
            return [(y := getattr(torch.ops.lib, name)(x)).new_ones(y.shape) for name in sys.argv[1:]]

    shapes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Model(), (torch.randn(9),), dynamic_shapes=shapes, strict=False)
    torch.testing.assert_close(program.module()(x := torch.randn(14)), Model()(x))
"""
RULES = {
    "kept": "returns: x.new_empty(dynamic(max=len(x)))",
    "pairs": "let: {shape: '(dynamic(), 2)'}, "
    "returns: 'x.new_empty_strided(shape, dense_strides(shape, (1, 0)))'",
    "padded": "returns: 'x.new_empty(max(round_up(len(x), 4), 8) + (1 if len(x) > 6 else len(x)))'",
    "faked": "flagged: [mismatched-fake-kernel], returns: 'x.new_empty(ceil_div(len(x), 2))'",
}


@pytest.mark.parametrize(
    "names, oldest", [(("kept", "pairs", "padded"), "2.6"), (("faked",), "2.8")]
)
def test_a_module_works_from_the_release_that_it_names(write, python, tmp_path, names, oldest):
    ops = ", ".join(f"{{func: lib::{name}(Tensor x) -> Tensor, {RULES[name]}}}" for name in names)
    generate(
        tmp_path, write("ops.yaml", f"version: 1\nimports: [lib]\nops: [{ops}]"), standalone=True
    )
    assert f"They need torch {oldest} or newer" in (tmp_path / "fakes.py").read_text()
    if torch.__version__ >= oldest:
        write("lib.py", LIBRARY)
        python(write("use.py", SCRIPT), *names)
