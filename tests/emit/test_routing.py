"""A trace reaches a wrapper op however the original is called, and eager code sees no change."""

import inspect
import sys

import pytest
import torch

LIBRARY = """
    import ctypes
    import torch

    class Copy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            out = torch.empty_like(x)
            ctypes.memmove(out.data_ptr(), x.data_ptr(), 4 * x.numel())
            return out

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

    class Negated(Copy):
        @staticmethod
        def forward(ctx, x):
            return -x

    class OwnApply(Copy):
        @classmethod
        def apply(cls, x, offset):
            return super().apply(x + offset)

    alias = Copy.apply
    table = {"copy": Copy.apply}

    def padded(x, width=1, *, value=0.0):
        return torch.tensor([value] * width + x.tolist())

    def mirrored(x):
        return torch.from_numpy(x.numpy()[::-1].copy()) if x.tolist()[0] >= 0 else x.clone()

    scripted_if_traced = torch.jit.script_if_tracing(mirrored)
    compiled = torch.compile(mirrored, backend="eager")
    without_gradients = torch.no_grad()(mirrored)
"""
CALLS = {
    "apply": lambda library, x: library.Copy.apply(x),
    "an alias": lambda library, x: library.alias(x),
    "a table": lambda library, x: library.table["copy"](x),
    "a subclass": lambda library, x: library.Negated.apply(x),
    "its own apply": lambda library, x: library.OwnApply.apply(x, 2),
}


@pytest.fixture
def library(write, namespace, monkeypatch, tmp_path):
    write(f"{namespace}.py", LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    torch.compiler.reset()
    yield __import__(namespace)
    del sys.modules[namespace]


def traces(function, x):
    model = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    yield torch.export.export(model, (x,)).module()
    yield torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("call", CALLS)
def test_an_autograd_function_is_reached(library, package, call):
    def function(x, call=CALLS[call]):
        return call(library, x) + 1

    def observed(run):
        return (y := run(x)), torch.autograd.grad(y.sum(), x)

    x = torch.rand(4, requires_grad=True)
    wanted = observed(function)
    entry = "func: '$::{0}(Tensor x) -> Tensor', wrap: {{function: $.{0}}}, returns: x.new_empty(x.shape)"
    package(entry.format("Copy"), entry.format("OwnApply"))
    torch.testing.assert_close(observed(function), wanted)
    for run in traces(function, x):
        if call == "a subclass":  # export drops the backward of a class that it can inline
            torch.testing.assert_close(run(x), wanted[0])
        else:
            torch.testing.assert_close(observed(run), wanted)


@pytest.mark.parametrize("name", ["scripted_if_traced", "compiled", "without_gradients"])
def test_a_decorated_function_is_reached(library, package, name):
    x, function = torch.rand(4), getattr(library, name)
    wrap = f"wrap: {{function: $.{name}}}"
    package(f"func: '$::f(Tensor x) -> Tensor', {wrap}, returns: x.new_empty(x.shape)")
    for run in traces(lambda x: function(x) + 1, x):
        torch.testing.assert_close(run(x), x.flip(0) + 1)


def test_a_wrapped_function_keeps_its_parameters(library, package):
    def described(f=library.padded):
        return inspect.getfullargspec(f), f.__defaults__, f.__kwdefaults__, inspect.getsource(f)

    before = described()
    package(
        "func: '$::padded(Tensor x, SymInt width=1, *, float value=0.0) -> Tensor',"
        " wrap: {function: $.padded}, returns: x.new_empty(len(x) + width)"
    )
    assert described() == before

    def function(x):
        return library.padded(x), library.padded(x, 2, value=5.0), library.padded(x=x, width=3)

    for run in traces(function, x := torch.rand(3)):
        torch.testing.assert_close(run(x), function(x))


def test_meta_tensors_get_the_rule_and_lose_nothing(package, namespace):
    schema = "(Tensor x, int n) -> Tensor"
    grow = torch.library.custom_op(
        f"{namespace}::grow", lambda x, n: x.repeat(n), mutates_args=(), schema=schema
    )
    for name, kernel in {"peek": lambda x, n: x * float(x.sum()), "open": torch.mul}.items():
        torch.library.define(f"{namespace}::{name}", schema)
        torch.library.impl(f"{namespace}::{name}", "CompositeImplicitAutograd", kernel)
    rest = "wrap: true, domain: n < 5, returns: x.new_empty(len(x) * n)"
    package(*(f"func: '$::{name}{schema}', {rest}" for name in ("grow", "peek", "open")))
    ops, x = getattr(torch.ops, namespace), torch.empty(3, device="meta")
    assert grow(x, 2).shape == ops.peek(x, 2).shape == (6,)
    assert ops.open(x, 7).shape == (3,)


def test_a_script_class_changes_no_other(package):
    def flattens(instance):
        return hasattr(instance, "__obj_flatten__")

    weight = torch.quantize_per_tensor(torch.ones(2, 2), 1.0, 0, torch.qint8)
    other = torch.ops.quantized.linear_prepack(weight)
    before = flattens(other), flattens(torch.ScriptObject)
    package("func: '$::f() -> ()', define: true", head="script_classes: [profiler._RecordFunction]")
    named = torch.ops.profiler._record_function_enter_new("name")
    torch.ops.profiler._record_function_exit._RecordFunction(named)
    assert named.__obj_flatten__() == ()
    assert (flattens(other), flattens(torch.ScriptObject)) == before
