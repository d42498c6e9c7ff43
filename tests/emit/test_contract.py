"""An op that breaks what a compiler assumes gives eager's results once its entry says so."""

import io
import itertools
import sys
import types
import weakref

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

EFFECT = "flagged: [hidden-effect]"
LIKE = "returns: x.new_empty(x.shape)"
BACKENDS = ("aot_eager", "inductor")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def define(namespace):
    def define(schema, kernel, key="CPU", tags=()):
        name, parenthesis, rest = schema.partition("(")
        torch.library.define(f"{namespace}::{name}", parenthesis + rest, tags=tags)
        torch.library.impl(f"{namespace}::{name}", key, kernel)
        return getattr(getattr(torch.ops, namespace), name)

    return define


@pytest.fixture
def module(namespace, monkeypatch):
    """An empty module that a spec can name as `$`."""
    monkeypatch.setitem(sys.modules, namespace, made := types.ModuleType(namespace))
    return made


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export(function, x):
    return torch.export.export(Model(function), (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


def compiled(function, backend):
    return torch.compile(function, backend=backend, fullgraph=True)


WAYS = {
    "saved": lambda f, x: reloaded(export(f, x)).module(),
    "decomposed": lambda f, x: reloaded(export(f, x).run_decompositions()).module(),
    **{backend: lambda f, x, backend=backend: compiled(f, backend) for backend in BACKENDS},
}


@pytest.fixture
def stateful(define, module, package):
    """One op of each kind that notes its calls, and whose results depend on earlier ones."""
    log = []

    def noting(name, x):
        log.append(name)
        return x * len(log)

    def write(x, out):
        out.copy_(noting("write", x))

    def write_and_return(x, *, out):
        return out.copy_(noting("out", x)), x + 1

    def function(x):
        return noting("function", x)

    plain = define("plain(Tensor x, int k=1) -> Tensor", lambda x, k=1: noting("plain", x))
    writes = define("write(Tensor x, Tensor(a!) out) -> ()", write)
    hidden = define("hidden(Tensor x, Tensor out) -> ()", write)
    returns = define("out(Tensor x, *, Tensor(a!) out) -> (Tensor(a!), Tensor)", write_and_return)
    silent = define("silent(Tensor x) -> ()", lambda x: log.append("silent"))
    module.function = function
    several = define(
        "several(Tensor(a!)[] xs, Tensor(b!)? y) -> ()",
        lambda xs, y: [write(x, x) for x in (*xs, y) if x is not None] and None,
    )
    package(
        f"func: '$::plain(Tensor x, int k=1) -> Tensor', {EFFECT}, inferred: {{}}, {LIKE}",
        f"func: '$::write(Tensor x, Tensor(a!) out) -> ()', {EFFECT}",
        f"func: '$::hidden(Tensor x, Tensor out) -> ()', {EFFECT}, returns: [],"
        " wrap: {schema: '(Tensor x, Tensor(a!) out) -> ()'}",
        f"func: '$::out(Tensor x, *, Tensor(a!) out) -> (Tensor(a!), Tensor)', {EFFECT},"
        " wrap: true, returns: [out, x.new_empty(x.shape)]",
        f"func: '$::several(Tensor(a!)[] xs, Tensor(b!)? y) -> ()', {EFFECT}",
        f"func: '$::silent(Tensor x) -> ()', {EFFECT}",
        f"func: '$::function(Tensor x) -> Tensor', {EFFECT}, wrap: {{function: $.function}}, {LIKE}",
    )

    def model(x):
        first, second, third, unread = (torch.zeros_like(x) for _ in range(4))
        a, b, _ = plain(x), plain(x), plain(x)
        writes(x, unread), silent(x), writes(x, first), hidden(x, second), hidden(x, unread)
        c, d, _ = function(x), function(x), function(x)
        e, f = returns(x, out=third)
        several([first], second), several([first, second], None)
        return torch.stack([d, c, b, a, e, f, first, second, third])

    return model, log


@pytest.mark.parametrize("way", WAYS)
def test_calls_with_a_hidden_effect_are_kept_in_order(stateful, way):
    model, log = stateful
    wanted, calls = model(x := torch.rand(3)), log.copy()
    log.clear()
    run = WAYS[way](model, x)
    assert not log
    for _ in range(2):
        torch.testing.assert_close(run(x), wanted)
        assert log == calls
        log.clear()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_backward_repeats_no_call_with_a_hidden_effect(
    define, module, package, backend, is_checkpointed
):
    factors = itertools.count(2)

    def scaled(x, total):
        total.add_(1)
        return (x * next(factors)).exp()

    def fill(out):
        out.fill_(next(factors))

    module.scaled = scaled
    factor = define("factor(Tensor x) -> Tensor", lambda x: torch.full_like(x, next(factors)))
    fills = define("fill(Tensor(a!) out) -> ()", fill)
    package(
        f"func: '$::scaled(Tensor x, Tensor(a!) total) -> Tensor', {EFFECT},"
        f" wrap: {{function: $.scaled}}, {LIKE}",
        f"func: '$::factor(Tensor x) -> Tensor', {EFFECT}, {LIKE}",
        f"func: '$::fill(Tensor(a!) out) -> ()', {EFFECT}",
    )

    def block(x):
        fills(filled := torch.zeros_like(x))
        total = torch.zeros_like(x)
        return scaled(x, total) * scaled(x, total) * factor(x.detach()) * filled * total

    def model(x):
        return checkpoint(block, x, use_reentrant=False) + 1 if is_checkpointed else block(x) + 1

    x = torch.rand(4, requires_grad=True)
    result = compiled(model, backend)(x)
    wanted = (x * 7).exp() * 5 * 2 * 2 + 1
    for _ in range(2):
        gradients = [torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (result, wanted)]
        torch.testing.assert_close(*gradients)
    torch.testing.assert_close(result, wanted)
    assert next(factors) == 6


def test_the_graph_of_a_call_that_may_not_run_twice_is_freed(module, package):
    masks = []

    def dropout(x):
        mask = torch.from_numpy(np.random.rand(*x.shape) < 0.5).float()
        masks.append(weakref.ref(mask.untyped_storage()))
        return x * mask

    module.dropout = dropout
    package(
        f"func: '$::dropout(Tensor x) -> Tensor', {EFFECT}, wrap: {{function: $.dropout}}, {LIKE}"
    )
    x = torch.ones(64, requires_grad=True)
    for run in (compiled(Model(dropout), "aot_eager"), export(dropout, x).module()):
        result = run(x)
        assert masks[-1]() is not None
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], result)
        del result
        assert masks[-1]() is None


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_calls_stay_apart_and_a_checkpoint_draws_the_same(define, package, backend):
    def fill(out):
        out.uniform_()

    draw = define("draw(Tensor x) -> Tensor", torch.rand_like)
    noisy = define(
        "noisy(Tensor x) -> Tensor", lambda x: x * torch.rand_like(x), "CompositeImplicitAutograd"
    )
    fills = define("fill(Tensor(a!) out) -> ()", fill)
    package(
        f"func: '$::draw(Tensor x) -> Tensor', wrap: {{random: true}}, {LIKE}",
        f"func: '$::noisy(Tensor x) -> Tensor', wrap: {{random: true, differentiable: [x]}}, {LIKE}",
        "func: '$::fill(Tensor(a!) out) -> ()', wrap: {random: true}, returns: []",
    )

    def block(x):
        data, filled = x.detach(), torch.zeros_like(x)
        fills(filled)
        return (noisy(x) - noisy(x)) * (draw(data) - draw(data)) * filled

    x = torch.ones(32, requires_grad=True)
    result = compiled(lambda x: checkpoint(block, x, use_reentrant=False) * 2, backend)(x)
    assert result.count_nonzero() == 32
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], result)


def test_a_random_op_still_traces_in_a_branch(define, package):
    draw = define("draw(Tensor x) -> Tensor", torch.rand_like)
    package(f"func: '$::draw(Tensor x) -> Tensor', wrap: {{random: true}}, {LIKE}")
    run = compiled(
        lambda x: torch.cond(x.sum() > 0, lambda y: draw(y), torch.neg, (x,)), "aot_eager"
    )
    assert run(torch.ones(8)).unique().numel() == 8


def test_what_inductor_assumes_of_memory_and_layout(define, module, package):
    cache = np.arange(4, dtype=np.float32)

    def window(x):
        return torch.from_numpy(cache)

    def by_columns(x):
        return x.as_strided(x.shape[::-1], (x.shape[0], 1)).clone()

    module.window = window
    twice = define("twice(Tensor x) -> (Tensor, Tensor)", lambda x: (x + 1,) * 2)
    tags = [torch.Tag.needs_contiguous_strides]
    columns = define("columns(Tensor x) -> Tensor", by_columns, tags=tags)
    into = define("into(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", lambda x, *, out: out.copy_(x))
    reads = define("reads(Tensor(a!) x) -> Tensor", lambda x: x.float())
    package(
        "func: '$::window(Tensor x) -> Tensor', wrap: {function: $.window, copy: true},"
        " returns: x.new_empty(4)",
        "func: '$::twice(Tensor x) -> (Tensor, Tensor)', wrap: true,"
        " returns: [x.new_empty(x.shape), x.new_empty(x.shape)]",
        "func: '$::columns(Tensor x) -> Tensor', wrap: {exact_strides: true},"
        " returns: 'x.new_empty(x.shape[::-1])'",
        "func: '$::into(Tensor x, *, Tensor(a!) out) -> Tensor(a!)', wrap: true, returns: out",
        "func: '$::reads(Tensor(a!) x) -> Tensor', wrap: {schema: '(Tensor x) -> Tensor'},"
        " returns: 'x.new_empty(x.shape, dtype=torch.float32)'",
    )

    def model(x, out, scales):
        first, second = twice(x)
        product = (first * 2 + 1) @ second.T
        return x[0] * window(x) + 1, product, columns(x.T), into(x, out=out) - 1, reads(scales)

    scales = torch.arange(125, 128, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    wanted, run = model(x := torch.rand(3, 4), torch.zeros(3, 4), scales), compiled(
        model, "inductor"
    )
    for _ in range(2):
        torch.testing.assert_close(run(x, out := torch.zeros(3, 4), scales), wanted)
        torch.testing.assert_close(out, x)
    assert cache.tolist() == [0, 1, 2, 3]


#: Kernels for which `LIKE` is right up to five rows.
WRONG = {
    "dtype": lambda x: x.clone() if len(x) <= 5 else x.double(),
    "size": lambda x: x[:5].clone(),
    "one row": lambda x: x.clone() if len(x) <= 5 else x[:1].clone(),
    "swapped": lambda x: x.clone() if len(x) <= 5 else x.new_ones(x.shape[::-1]),
}
INFERRED = f"func: '$::f(Tensor x) -> Tensor', inferred: {{probes: 1}}, {LIKE}"


@pytest.mark.parametrize("way", ["saved", "decomposed", "aot_eager"])
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_inferred_rule_raises(define, package, fault, way):
    op = define("f(Tensor x) -> Tensor", WRONG[fault])
    package(INFERRED)
    run = WAYS[way](lambda x: op(x).sum(), torch.ones(4, 3))
    assert run(torch.ones(5, 3)) == 15
    with pytest.raises(RuntimeError, match="mismatch|the rule says|expanded size|is invalid for"):
        run(torch.ones(7, 3))


@pytest.mark.parametrize(
    "more", ["", "wrap: true", EFFECT, f"{EFFECT}, wrap: {{differentiable: [x]}}"]
)
def test_inductor_does_not_misread_a_result_of_another_dtype(define, package, more):
    op = define("f(Tensor x) -> Tensor", WRONG["dtype"])
    package(f"{INFERRED}, {more}")
    x = torch.ones(7, 3, requires_grad="differentiable" in more)
    with pytest.raises(RuntimeError, match=r"::f: result 0 is float64\[7, 3\], but the rule says"):
        compiled(lambda x: op(x), "inductor")(x)


def test_a_checked_op_is_called_as_it_was(define, namespace, package):
    calls = []

    def pick(x, k=2, *, parts=None):
        calls.append(k)
        return x[x > 0], [x[:k].clone()], None

    schema = "pick(Tensor x, int k=2, *, int[]? parts=None) -> (Tensor, Tensor[], Tensor?)"
    op = define(schema, pick)
    bump = define("bump(Tensor(a!) x) -> Tensor", lambda x: x.add_(1) * 2)
    package(
        f"func: '$::{schema}', inferred: {{}},"
        " returns: ['x.new_empty(dynamic(max=len(x)))', '[x.new_empty(k)]', None]",
        f"func: '$::bump(Tensor(a!) x) -> Tensor', inferred: {{}}, {LIKE}",
    )

    def model(x):
        out = torch.zeros_like(x)
        out = bump(out) + out
        (a, (b,), _), (c, (d,), _) = op(x.detach()), op(x.detach(), 3, parts=[1])
        return x * (a.sum() + b.sum() + c.sum() + d.sum() + out)

    x = torch.tensor([1.0, -1.0, 2.0, 3.0], requires_grad=True)
    wanted = model(x)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        # torch cannot always load a decomposed program that has a list among several results.
        for way in (WAYS[name] for name in ("saved", *BACKENDS)):
            calls.clear()
            torch.testing.assert_close(result := way(model, x)(x), wanted)
            torch.autograd.grad(result.sum(), x)
            assert calls == [2, 3]


def test_a_plain_export_has_only_torchs_own_checks(define, package):
    op = define("f(Tensor x) -> Tensor", WRONG["dtype"])
    package(INFERRED)
    program = export(op, torch.ones(4, 3))
    for each in (program, program.run_decompositions()):
        assert "fakegen" not in str(each.graph) and "_assert_tensor_metadata" in str(each.graph)


@pytest.mark.parametrize("how", ["a rules file", "a later rule by hand"])
def test_the_check_of_an_inferred_rule_can_be_turned_off(define, package, how):
    op = define("f(Tensor x) -> Tensor", WRONG["dtype"])
    if how == "a rules file":
        package(INFERRED, rules="{name: '*-fake-kernel', generate: [fake]}")
    else:
        package(INFERRED), package(f"func: '$::f(Tensor x) -> Tensor', {LIKE}")
    for way in ("saved", "aot_eager"):
        assert WAYS[way](lambda x: op(x), torch.ones(4, 3))(torch.ones(7, 3)).dtype == torch.float64


def test_the_import_warns_of_another_version_of_a_library(define, module, package):
    define("f(Tensor x) -> Tensor", torch.clone)
    entry = f"func: '$::f(Tensor x) -> Tensor', inferred: {{library: $ 1.0+cpu}}, {LIKE}"
    module.__version__ = "1.0+cu130"
    package(entry)
    module.__version__ = "2.0"
    with pytest.raises(UserWarning, match=r"inferred from \w+ 1.0\+cpu, but \w+ is at 2.0"):
        package(entry)


@pytest.mark.parametrize("way", WAYS)
def test_a_choice_between_sizes_holds_on_both_sides(define, package, way):
    choice = "3 if len(x) > 6 and len(x) != 9 or len(x) <= 2 else len(x) + 1"
    op = define("f(Tensor x) -> Tensor", lambda x: x.new_ones(eval(choice)))
    package(f"func: '$::f(Tensor x) -> Tensor', inferred: {{}}, returns: 'x.new_empty({choice})'")
    run = WAYS[way](lambda x: x.new_ones(op(x).shape), torch.ones(4))
    assert [len(run(torch.ones(n))) for n in (4, 6, 7, 9, 2)] == [5, 7, 3, 10, 3]
