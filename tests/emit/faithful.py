"""Runs one op of each kind of repair in each way that people run models, and saves what it saw."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import shop
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
from torch.distributed.tensor.experimental import register_sharding
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

torch.manual_seed(0)
X = torch.rand(4, 3)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
MESH = init_device_mesh("cpu", (1,))
# Tables that are keyed by the op, and filled before the import.
SAVED = {op: checkpoint.CheckpointPolicy.MUST_SAVE for op in shop.OPS}
for op in shop.OPS:
    register_sharding(op)(lambda x: [([Replicate()], [Replicate()])])
if sys.argv[1] == "after":
    import fakes  # noqa: F401


class Names(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args, kwargs=None):
        self.seen.append(str(op))
        return op(*args, **kwargs or {})


def dispatch_mode(f):
    with Names() as mode:
        mode.seen = []
        return f(X), repr(mode.seen)


def autocast(f):
    with torch.autocast("cpu", torch.bfloat16):
        return f(X)


def checkpointing(f):
    x, shop.calls[:] = X.clone().requires_grad_(), []

    def policy(ctx, op, *args, **kwargs):
        return SAVED.get(op, checkpoint.CheckpointPolicy.PREFER_RECOMPUTE)

    def context():
        return checkpoint.create_selective_checkpoint_contexts(policy)

    y = checkpoint.checkpoint(lambda x: f(x).sin() * x, x, use_reentrant=False, context_fn=context)
    return torch.autograd.grad(y.sum(), x), len(shop.calls)


def threads(f):
    """Eager calls, while this thread traces."""
    with ThreadPoolExecutor(4) as pool, torch._subclasses.FakeTensorMode():
        return list(pool.map(lambda n: dispatch_mode(f) if n == 0 else f(X), range(8)))


def inductor(f):
    torch.compiler.reset()
    return torch.compile(lambda x: f(x) + 1)(X)


WAYS = {
    "eager": lambda f: f(X),
    "dispatch mode": dispatch_mode,
    "autocast": autocast,
    "checkpointing": checkpointing,
    "vmap": lambda f: torch.func.vmap(f)(X),
    "jvp": lambda f: torch.func.jvp(f, (X,), (X,)),
    "threads": threads,
    "DTensor": lambda f: f(DTensor.from_local(X, MESH, [Replicate()])).to_local(),
    "Inductor": inductor,
}
seen = {}
for way, run in WAYS.items():
    for kind, function in shop.KINDS.items():
        with contextlib.suppress(Exception):
            seen[kind, way] = run(function)
torch.save(seen, f"{sys.argv[1]}.pt")
