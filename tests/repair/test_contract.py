"""Each row of the contract: what breaks it is found, and what only looks like that is not."""

import json
import runpy
from pathlib import Path

import yaml

OPS = """
    import functools, itertools, random
    import numpy as np
    import torch

    library, ops = torch.library.Library("c", "DEF"), {}
    generator, ticks, seen, buffers = np.random.default_rng(0), itertools.count(), {"max": 0}, []

    def like(x, *_, **__):
        return x.new_zeros(x.shape)

    def define(name, kernel, schema="(Tensor x) -> Tensor", fake=like, tags=()):
        library.define(name + schema, tags=[getattr(torch.Tag, tag) for tag in tags])
        library.impl(name, kernel, "CPU")
        torch.library.register_fake(f"c::{name}", fake, lib=library)
        ops[name] = getattr(torch.ops.c, name)

    @functools.cache
    def table(shape, dtype):
        return torch.ones(shape, dtype=dtype)

    def observes(x):
        seen["max"] = max(seen["max"], float(x.max()))
        return like(x)

    def in_memory_order(x):
        return x.as_strided((x.numel(),), (1,)).reshape(x.shape).clone()

    define("cached", lambda x: table(x.shape, x.dtype))
    define("copies_its_cache", lambda x: table(x.shape, x.dtype).clone())
    define("leaves_garbage", lambda x: x.new_empty(x.shape))
    define("untagged", lambda x: like(x).add_(torch.rand(()).item()))
    define("tagged", lambda x: like(x).add_(torch.rand(()).item()), tags=["nondeterministic_seeded"])
    define("rarely", lambda x: like(x).add_(random.random() < 1e-9))
    define("private", lambda x: like(x).add_(float(generator.random() < 1e-9)))
    define("counts", lambda x: like(x).add_(next(ticks) < 0))
    define("observes", observes)
    define("strided", in_memory_order, tags=["needs_contiguous_strides"])
    define("any_layout", lambda x: like(x).copy_(x), tags=["flexible_layout"])
    pair = {"schema": "(Tensor x) -> (Tensor, Tensor)", "fake": lambda x: (like(x), like(x))}
    define("twice", lambda x: (y := like(x), y), **pair)
    into = "(Tensor x, Tensor(a!) out) -> Tensor"
    define("resizes", lambda x, out: (out.resize_(x.shape).copy_(x), like(x))[1], into)
    define("never_writes", like, into)
    returned = "(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"
    define("returns_out", lambda x, *, out: out.copy_(x), returned, lambda x, *, out: out)

    def model(x):
        special = {"resizes": (x.new_empty(0),), "never_writes": (like(x),)}
        plain = [op(x, *special.get(name, ())) for name, op in ops.items() if name != "returns_out"]
        return plain, ops["returns_out"](x, out=like(x))

    example_args = (torch.rand(3, 4).T,)
"""


def test_each_breach_is_found_and_reaches_every_format(write, fakegen):
    done = fakegen("verify", write("case.py", OPS), "--budget", 200, "--format", "json", status=1)
    report = json.loads(done.stdout)
    assert {(f["op"].removeprefix("c::"), f["rule"]) for f in report["findings"]} == {
        ("cached", "shared-result"),
        ("twice", "undeclared-alias"),
        ("untagged", "untagged-random"),
        *((name, "hidden-effect") for name in ("rarely", "private", "counts", "observes")),
        ("strided", "wrong-layout-tag"),
        ("resizes", "resized-argument"),
        ("never_writes", "unused-write"),
        ("returns_out", "undeclared-alias"),
    }
    assert report["unchecked"] and all(line in done.stderr for line in report["unchecked"])


def test_record_refuses_what_it_cannot_repair_and_assumes_nothing(write, fakegen, tmp_path):
    program = """
        import numpy as np
        import torch

        np.random.set_bit_generator(np.random.PCG64(0))
        library, kept = torch.library.Library("c", "DEF"), torch.ones(4)

        def define(schema, kernel):
            library.define(schema)
            library.impl(name := schema.partition("(")[0], kernel, "CPU")
            return getattr(torch.ops.c, name)

        view = "(Tensor(a) x) -> Tensor(a)"
        define("written" + view, lambda x: x[:2])(torch.ones(4)).clamp_(0, 1)
        define("read" + view, lambda x: x[:2])(torch.ones(4)).sum()
        with_handle = "(Tensor x, int handle) -> Tensor"
        define("fresh" + with_handle, lambda x, _: x + 1)(torch.ones(4), 7)
        define("held" + with_handle, lambda x, _: kept)(torch.ones(4), 7)
    """
    done = fakegen(
        "record", "--out", "ops.yaml", "--budget", 150, write("run.py", program), status=1
    )
    assert "error[write-through-alias]: c::written" in done.stdout
    ops = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    assert {op["func"].partition("(")[0]: set(op["flagged"][1:]) for op in ops} == {
        "c::read": {"undeclared-alias"},
        "c::fresh": {"not-shown-pure"},
        "c::held": {"not-shown-pure", "shared-result"},
    }


def test_a_rebuilt_instance_is_in_its_models_mode(write, fix, use):
    case = """
        import torch

        def factor(module):
            return 3 if module.training else 2

        class Scale(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = torch.nn.Identity()

            def forward(self, x):
                return torch.from_numpy(x.numpy() * factor(self) * factor(self.inner))

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = Scale()

            def forward(self, x):
                return (self.scale(x),)

        model, example_args, new_args = Model().eval(), (torch.rand(5),), (torch.rand(8),)
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("case.py", case)
    assert "Note:" not in fix(budget=200)
    use()


def test_drawn_ops_agree_with_eager_or_are_named(tmp_path):
    check = runpy.run_path(str(Path(__file__).with_name("drawn_ops.py")))["check"]
    refused, failures = check(tmp_path, range(6))
    assert failures == [] and len(refused) < 3
