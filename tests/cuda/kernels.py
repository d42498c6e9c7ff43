"""Ops that run only on CUDA tensors, and have no fakes."""

import torch

library = torch.library.Library("gpu", "FRAGMENT")


def define(schema, kernel, key="CUDA"):
    def on_cuda(*args):
        assert args[0].is_cuda
        return kernel(*args)

    library.define(schema)
    library.impl(schema.partition("(")[0], on_cuda, key)


def pad_rows(x, multiple):
    return torch.cat([x, x.new_zeros(-len(x) % multiple, *x.shape[1:])])


def to_host(x):
    return (x > 0).sum(-1).cpu()


def shaken(x):
    return x * torch.rand_like(x) * (2 if x.sum() > 0 else 3)


def store(cache, x):
    cache.copy_(x)


define("pad_rows(Tensor x, int multiple) -> Tensor", pad_rows)
define("sums(Tensor x, Tensor counts) -> Tensor", lambda x, n: (n.to(x.device) * x.numel()).long())
define("positive(Tensor x) -> Tensor", lambda x: x[x > 0])
define("to_host(Tensor x) -> Tensor", to_host)
# An index that is out of range is a device-side assertion, after which every CUDA call fails.
define("lookup(Tensor table, Tensor ids) -> Tensor", lambda t, ids: t.index_select(0, ids))
define("shaken(Tensor x) -> Tensor", shaken, "CompositeImplicitAutograd")
define("store(Tensor cache, Tensor x) -> ()", store)
define("square(Tensor x) -> Tensor", lambda x: x @ x.mT)
