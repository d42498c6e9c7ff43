"""An entry with `corrects` leaves the rest of the answer to the op's own fake."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

RULE = "domain: [x.ndim == 2], returns: 'x.new_empty((x.shape[0], 7), dtype=torch.int8)'"


@pytest.mark.parametrize("is_python_fake", [True, False])
@pytest.mark.parametrize(
    "parts, columns, dtype",
    [("", 3, torch.float32), ("dtype", 3, torch.int8), ("shape", 7, torch.int8)],
)
def test_each_part_comes_from_its_side(package, namespace, is_python_fake, parts, columns, dtype):
    library = torch.library.Library(namespace, "FRAGMENT")
    library.define("f(Tensor x, *, bool fails=False) -> Tensor")

    def own(x, *, fails=False):
        return [x.new_empty(x.shape)][fails]

    if is_python_fake:
        torch.library.register_fake(f"{namespace}::f", own, lib=library)
    else:
        library.impl("f", own, "Meta")
    package(f"func: '$::f(Tensor x, *, bool fails=False) -> Tensor', corrects: [{parts}], {RULE}")
    op, mode = getattr(torch.ops, namespace).f, FakeTensorMode(shape_env=ShapeEnv())
    x = mode.from_tensor(torch.empty(5, 3), static_shapes=False)
    with mode:
        inside, outside, raising = op(x), op(x[None]), op(x, fails=True)
    assert not mode.shape_env.replacements
    assert (inside.shape, inside.dtype, inside.device) == ((5, columns), dtype, x.device)
    assert (outside.shape, outside.dtype) == ((1, 5, 3), torch.float32)
    assert raising.shape == (5, 7)
