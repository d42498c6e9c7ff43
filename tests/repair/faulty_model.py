"""One of each fault. A comment names the findings that belong on its line."""

import numpy as np
import torch
from torch.export import Dim

library = torch.library.Library("m", "FRAGMENT")


def define(name, kernel=lambda x: x * 2, fake=None, schema="(Tensor x) -> Tensor", key="CPU"):
    library.define(name + schema)
    library.impl(name, kernel, key)
    if fake:
        torch.library.register_fake(f"m::{name}", fake, lib=library)


def add_one(x):
    x.add_(1)


for name in ("missing", "taken", "untaken", "in_no_grad", "in_autocast"):
    define(name)
define("fine", fake=torch.empty_like)
define("raises", fake=lambda x: 1 / 0)
define("pins", fake=lambda x: x.new_empty(len(x), x.shape[1]))
define("rank", fake=lambda x: x.new_empty(*x.shape, 1))
define("size", fake=lambda x: x.new_empty(x.shape[0], 9))
define("dtype", fake=lambda x: torch.empty_like(x).long())
define("strides", lambda x: x.t().contiguous().t(), torch.empty_like)
define("device", fake=lambda x: torch.empty_like(x, device="meta"))
define("alias", fake=lambda x: x)
define("length", lambda x: [x * 2, x * 3], lambda x: [x * 2], "(Tensor x) -> Tensor[]")
define("reads", lambda x: x * 2 if x.sum() > 0 else -x, key="CompositeImplicitAutograd")
define("writes", add_one, lambda x: None, "(Tensor x) -> ()")
define("views", lambda x: x.view(x.shape), torch.empty_like)
define("as_int", *[lambda x, n: x.new_ones(n)] * 2, "(Tensor x, int n) -> Tensor")
define("address", *[lambda x, at: x * 2] * 2, "(Tensor x, int at) -> Tensor")
# torch prints this default as `k=1`, which does not parse.
define("listed", lambda x, k=(1, 1): x * k[1], schema="(Tensor x, int[] k=[1, 1]) -> Tensor")
define("trained", fake=torch.empty_like)
torch.library.register_autograd("m::trained", lambda _, g: g * g.numpy().max(), lib=library)
m, workspace = torch.ops.m, torch.ones(4)


def in_numpy(x):
    return torch.from_numpy(np.tanh(x.numpy()))


def wrapper(x):
    return m.fine(x) if int(x.max()) > -100 else x


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        def then(t):
            return m.taken(t)  # missing-fake-kernel m::taken

        def otherwise(t):
            return m.untaken(t)  # missing-fake-kernel m::untaken

        out = [torch.cond(x.sum() > 0, then, otherwise, (x,))]
        for _ in range(3):
            out.append(m.missing(x))  # missing-fake-kernel m::missing
        with torch.no_grad():
            out.append(m.in_no_grad(x))  # missing-fake-kernel m::in_no_grad
        with torch.autocast("cpu"):
            out.append(m.in_autocast(x))  # missing-fake-kernel m::in_autocast
        out.append(m.raises(x))  # fake-kernel-raises m::raises
        out.append(m.pins(x))  # fake-pins-size m::pins
        out.append(m.rank(x))  # mismatched-fake-kernel m::rank
        out.append(m.size(x))  # mismatched-fake-kernel m::size
        out.append(m.dtype(x))  # mismatched-fake-kernel m::dtype
        out.append(m.strides(x))  # mismatched-fake-kernel m::strides
        out.append(m.device(x))  # mismatched-fake-kernel m::device
        out.append(m.alias(x))  # mismatched-fake-kernel m::alias
        out.append(m.length(x)[1])  # mismatched-fake-kernel m::length
        out.append(m.reads(x))  # catch-all-reads-data m::reads
        m.writes(x.clone())  # undeclared-mutation m::writes
        out.append(m.views(x))  # undeclared-alias m::views
        out.append(m.as_int(x, x.shape[0]))  # size-passed-as-int m::as_int
        out.append(m.address(x, workspace.data_ptr()))  # baked-address m::address
        out.append(m.listed(x))  # missing-fake-kernel m::listed
        out.append(m.trained(x * self.weight))  # lost-gradient m::trained
        out.append(in_numpy(x))  # not-an-op faulty_model::in_numpy
        out.append(wrapper(x))  # wrapper-reads-data faulty_model::wrapper
        for least in range(2):
            kept = x[x > least]
            if kept.shape[0] > 2:  # data-dependent-expression
                out.append(kept)
        if x.shape[0] <= 16:  # constraint-violation
            out.append(x + 1)
        return out


model = Model()
example_args = (torch.rand(5, 4) + 1,)
dynamic_shapes = ({0: Dim("batch")},)
