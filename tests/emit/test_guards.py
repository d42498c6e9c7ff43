"""A wrong rule becomes a loud error in the exported program, whatever is done to it next."""

import importlib
import io
import sys

import pytest
import torch

from codegen import generate

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def scale_(x, out):
    out.copy_(x)
    return x[:5].clone()


def scale_all_(xs):
    return xs[0].mul_(2)[:5].clone()


# Each rule is right for up to five rows, and wrong in its own way beyond that.
OPS = {
    "size(Tensor x) -> Tensor": (lambda x: x[:5].clone(), "returns: torch.empty_like(x)"),
    "dtype(Tensor x) -> Tensor": (
        lambda x: x.clone() if len(x) <= 5 else x.double(),
        "returns: torch.empty_like(x)",
    ),
    "strides(Tensor x) -> Tensor": (
        lambda x: x.clone() if len(x) <= 5 else x.t().contiguous().t(),
        "returns: x.new_empty(x.shape)",
    ),
    "second(Tensor x, *, int k=2, Generator? g=None) -> (Tensor, Tensor, Tensor?)": (
        lambda x, k=2, g=None: (x.clone(), x[:5, :k].clone(), None),
        "returns: ['torch.empty_like(x)', 'x.new_empty(len(x), k)', None]",
    ),
    "items(Tensor[] xs) -> Tensor[]": (
        lambda xs: [x[:5].clone() for x in xs],
        "returns: '[torch.empty_like(x) for x in xs]'",
    ),
    "count(Tensor x) -> (Tensor, SymInt)": (
        lambda x: (x.clone(), min(len(x), 5)),
        "returns: ['torch.empty_like(x)', 'len(x)']",
    ),
    "bounded(Tensor x) -> Tensor": (
        lambda x: x.clone(),
        "returns: 'x.new_empty(dynamic(max=5), 3)'",
    ),
    "paired(Tensor x) -> (Tensor, Tensor)": (
        lambda x: (x.clone(), x.new_zeros(min(len(x), 5) + 1)),
        "let: {n: dynamic()}, returns: ['x.new_empty(n, 3)', 'x.new_empty(n + 1)']",
    ),
    "writes(Tensor x, Tensor(a!) out) -> Tensor": (scale_, "returns: torch.empty_like(out)"),
    "writes_all(Tensor(a!)[] xs) -> Tensor": (scale_all_, "returns: 'torch.empty_like(xs[0])'"),
    "offsets(Tensor x) -> Tensor": (
        lambda x: x.new_zeros(len(x) + 1),
        "returns: 'x.new_empty(dynamic(min=1) + 1)'",
    ),
    "fill(Tensor(a!) x) -> ()": (
        lambda x: x.fill_(1).sum().item() and None,
        "requires: x.ndim == 2",
    ),
    "narrow(Tensor x) -> Tensor": (
        lambda x: x.clone(),
        "domain: 'len(x) != 7', returns: torch.empty_like(x)",
    ),
}
ops = torch.ops.guarded
WRONG = {
    "size": lambda x: ops.size(x),
    "dtype": lambda x: ops.dtype(x),
    "strides": lambda x: ops.strides(x),
    "second": lambda x: ops.second(x, k=1)[0],
    "items": lambda x: ops.items([x[:2], x])[0],
    "paired": lambda x: ops.paired(x)[0],
    "writes": lambda x: ops.writes(x, torch.cat([x, x], 1)[:, :3]),
    # torch 2.9 cannot save a decomposed program that never reads a written list.
    "writes_all": lambda x: ops.writes_all(xs := [torch.cat([x, x], 1)[:, ::2], x + 2]) + xs[1][0],
}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, torch.nn.Parameter(torch.ones(()), False)

    def forward(self, input):
        return self.function(input) * self.weight


def export(function):
    dims = ({0: torch.export.Dim.AUTO},)
    return torch.export.export(Model(function), (torch.ones(4, 3),), dynamic_shapes=dims)


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


def guards_in(program):
    graphs = [m.graph for m in program.graph_module.modules() if hasattr(m, "graph")]
    return [str(n.target) for g in graphs for n in g.nodes if "fakegen" in str(n.target)]


@pytest.fixture(scope="module")
def fakes(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("guards"), ["version: 1", "ops:"]
    for schema, (kernel, rule) in OPS.items():
        name, parenthesis, rest = f"guarded::{schema}".partition("(")
        torch.library.define(name, parenthesis + rest)
        torch.library.impl(name, "CPU", kernel)
        lines.append(f"- {{func: 'guarded::{schema}', flagged: [missing-fake-kernel], {rule}}}")
    (folder / "ops.yaml").write_text("\n".join(lines))
    generate(folder, folder / "ops.yaml", name="guarded_fakes", format=False)
    sys.path.insert(0, str(folder / "python"))
    yield importlib.import_module("guarded_fakes")
    sys.path.remove(str(folder / "python"))


STEPS = {
    "plain": lambda p, guard: guard(p),
    "then decomposed": lambda p, guard: guard(p).run_decompositions(),
    "decomposed first": lambda p, guard: guard(p.run_decompositions()),
    "then saved": lambda p, guard: reloaded(guard(p)),
    "decomposed first, then saved": lambda p, guard: reloaded(guard(p.run_decompositions())),
    "decomposed and saved": lambda p, guard: reloaded(guard(p).run_decompositions()),
}


def assert_guarded(fakes, program, function, name, step):
    guarded = STEPS[step](program, fakes.insert_guards)
    torch.testing.assert_close(guarded.module()(x := torch.rand(5, 3)), function(x))
    with pytest.raises(RuntimeError, match=rf"guarded::{name}: result \d.*the rule says.*FG505"):
        guarded.module()(torch.rand(7, 3))
    assert guards_in(fakes.insert_guards(guarded)) == guards_in(guarded)
    assert not guards_in(program)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("name", WRONG)
def test_a_guard_fires_on_a_wrong_rule_only(fakes, name, step):
    assert_guarded(fakes, export(WRONG[name]), WRONG[name], name, step)


@pytest.mark.parametrize("step", STEPS)
def test_a_guard_fires_inside_cond(fakes, step):
    def function(x):
        return torch.cond(x.sum() > 0, lambda y: ops.size(y).sum(), lambda y: y.sum(), (x,))

    program = export(function)
    assert_guarded(fakes, program, lambda x: ops.size(x).sum(), "size", step)


@pytest.mark.parametrize("step", STEPS)
def test_a_guard_fires_under_no_grad(fakes, step):
    function = torch.no_grad()(WRONG["size"])
    # A program that raises inside such a region leaves gradients off.
    with torch.enable_grad():
        assert_guarded(fakes, export(function), function, "size", step)


def test_without_a_guard_the_wrong_rule_goes_unnoticed(fakes):
    assert export(ops.size).module()(torch.ones(7, 3)).shape == (5, 3)


def test_a_guard_fires_on_a_wrong_integer(fakes):
    # Decomposing puts the fake's integer in the result's place, and torch cannot save such an op.
    def function(x):
        return ops.count(x)[0]

    assert_guarded(fakes, export(function), function, "count", "plain")


def test_a_size_outside_its_bounds_fires(fakes):
    program = fakes.insert_guards(export(ops.bounded))
    assert program.module()(torch.ones(2, 3)).shape == (2, 3)
    with pytest.raises(RuntimeError, match=r"bounded: the size 7 is outside dynamic\(0, 5\)"):
        program.module()(torch.ones(7, 3))


def test_a_size_that_is_only_part_of_an_expression_exports_and_passes(fakes):
    program = fakes.insert_guards(export(ops.offsets)).run_decompositions()
    assert program.module()(torch.ones(9, 3)).shape == (10,)


@pytest.mark.parametrize("step", STEPS)
def test_an_op_that_returns_nothing_has_its_arguments_checked(fakes, step):
    def function(x):
        ops.fill((y := x + 1)[1:])
        return y

    program = STEPS[step](export(function), fakes.insert_guards)
    torch.testing.assert_close(program.module()(x := torch.rand(6, 3)), function(x))
    assert guards_in(program) == ["fakegen.guarded__fill__check_arguments.default"]


def test_a_call_outside_the_domain_is_refused(fakes):
    program = fakes.insert_guards(export(ops.narrow))
    with pytest.raises(RuntimeError, match=r"narrow: .*only where `len\(x\) != 7`.*\[7, 3\]"):
        program.module(check_guards=False)(torch.ones(7, 3))


def test_a_call_that_was_added_to_a_guarded_program_gets_its_own_guard(fakes):
    inner = fakes.insert_guards(export(ops.size)).module()
    program = export(lambda x: inner(x[:4] + 0).sum() + ops.size(x).sum())
    assert len(guards_in(program)) == 1
    with pytest.raises(RuntimeError, match="guarded::size: result 0"):
        fakes.insert_guards(program).module()(torch.ones(7, 3))
