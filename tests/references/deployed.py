"""Ops of each kind that `decompose` and `export_onnx` meet, and a spec for them."""

import random

import numpy as np
import torch
from torch import Tensor

_library = torch.library.Library("deployed", "FRAGMENT")
calls = []
SCALES = torch.tensor([1.0, 2.0, 3.0])


def op(schema):
    def register(kernel):
        _library.define(kernel.__name__ + schema)
        _library.impl(kernel.__name__, kernel, "CPU")
        return getattr(torch.ops.deployed, kernel.__name__)

    return register


@torch.library.custom_op("deployed::no_entry", mutates_args=())
def no_entry(x: Tensor, rows: int) -> Tensor:
    return twice(x)[1:] * rows * SCALES + torch.tensor([1.0, 0.0, 1.0])


no_entry.register_fake(lambda x, rows: x.new_empty(2 * x.shape[0] - 1, x.shape[1]))


@op("(Tensor x) -> Tensor")
def twice(x):
    return torch.cat([x, x])


@op("(Tensor x) -> Tensor")
def branches(x):
    return x + 1 if x.shape[0] > 6 else x - 1


@op("(Tensor x) -> Tensor")
def catches(x):
    try:
        return x + 1 if x.shape[0] > 6 else x - 1
    except RuntimeError:
        return x


@op("(Tensor x) -> Tensor")
def loops(x):
    return torch.stack([x[i] * i for i in range(len(x))])


@op("(Tensor x) -> Tensor")
def draws_numpy(x):
    return x + np.random.rand()


@op("(Tensor x) -> Tensor")
def draws_python(x):
    return x + random.random()


@op("(Tensor x) -> Tensor")
def reads_address(x):
    return x + x.data_ptr() % 2


@op("(Tensor x) -> Tensor")
def counts(x):
    calls.append(1)
    return x + len(calls)


@op("(Tensor x, *, float above=0.) -> Tensor")
def kept(x, *, above=0.0):
    return torch.from_numpy(x.numpy()[x.numpy() > above])


def kept_in_torch(x, *, above=0.0):
    return x[x > above]


@op("(Tensor(a!) out, Tensor x) -> ()")
def add_into(out, x):
    out.numpy()[:] += x.numpy()


def add_into_in_torch(out, x):
    out += x


@op("(Tensor x) -> Tensor")
def flipped(x):
    return torch.from_numpy(x.numpy().T.copy())


def flipped_in_torch(x):
    return x.T


@op("(Tensor x) -> Tensor")
def badly_referenced(x):
    return torch.from_numpy(x.numpy() * len(x))


def specialises(x):
    return x * len(x)


@op(
    "(Tensor(a!) out, Tensor[] parts, Tensor? bias, SymInt rows, SymInt[] shape, int[] none, "
    'ScalarType dtype, str mode="a, b", float scale=2, bool flag=True, int? skipped=None) '
    "-> (Tensor, Tensor?, SymInt)"
)
def awkward(out, parts, *rest):
    out.numpy()[:] = 1
    return torch.ones(int(parts[0].numpy().sum() > 0), 3), None, 2


def padded(x, width):
    return torch.from_numpy(np.pad(x.detach().numpy(), width))


def padded_in_torch(x, width):
    return torch.nn.functional.pad(x, [width] * 4)


def halved(x):
    return (x.T / 2).contiguous()


LIKE = "returns: x.new_empty(x.shape), flagged: [missing-fake-kernel]"
SPEC = f"""
version: 1
ops:
  - func: deployed::twice(Tensor x) -> Tensor
    flagged: [missing-fake-kernel]
    inferred: {{}}
    returns: x.new_empty((2 * x.shape[0], x.shape[1]))
  - {{func: deployed::branches(Tensor x) -> Tensor, {LIKE}}}
  - {{func: deployed::catches(Tensor x) -> Tensor, {LIKE}}}
  - {{func: deployed::loops(Tensor x) -> Tensor, {LIKE}}}
  - {{func: deployed::draws_numpy(Tensor x) -> Tensor, {LIKE}}}
  - {{func: deployed::draws_python(Tensor x) -> Tensor, {LIKE}}}
  - {{func: deployed::reads_address(Tensor x) -> Tensor, {LIKE}}}
  - {{func: deployed::badly_referenced(Tensor x) -> Tensor, {LIKE}, reference: deployed.specialises}}
  - func: deployed::counts(Tensor x) -> Tensor
    flagged: [missing-fake-kernel, hidden-effect]
    returns: x.new_empty(x.shape)
  - func: deployed::kept(Tensor x, *, float above=0.) -> Tensor
    flagged: [missing-fake-kernel]
    inferred: {{}}
    returns: x.new_empty(dynamic())
    reference: deployed.kept_in_torch
  - func: deployed::add_into(Tensor(a!) out, Tensor x) -> ()
    reference: deployed.add_into_in_torch
  - func: deployed::flipped(Tensor x) -> Tensor
    returns: x.new_empty((x.shape[1], x.shape[0]))
    reference: deployed.flipped_in_torch
  - func: '{awkward.default._schema}'
    let: {{found: dynamic()}}
    returns: ['out.new_empty((found, 3))', None, dynamic()]
  - func: deployed::halved(Tensor x) -> Tensor
    wrap: {{function: deployed.halved}}
    returns: x.new_empty((x.shape[1], x.shape[0]))
  - func: deployed::padded(Tensor x, int width) -> Tensor
    flagged: [missing-fake-kernel]
    wrap: {{function: deployed.padded}}
    returns: x.new_empty([n + 2 * width for n in x.shape])
    reference: deployed.padded_in_torch
"""
