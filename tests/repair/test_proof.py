"""What the proof of `fix` runs, and how closely it compares."""

import pytest
import torch

from codegen.observe.agreement import mismatch
from codegen.observe.cases.loading import Subject
from codegen.observe.trace.reference import Reference, are_alike

MASKED = torch.tensor([0.02, -1e9, -1e9, -1e9])


@pytest.mark.parametrize(
    "actual, wanted, agree",
    [
        (torch.tensor([5004]), torch.tensor([5000]), False),
        (torch.zeros(3).bfloat16(), torch.full((3,), 0.02).bfloat16(), False),
        (torch.tensor([0.0, 1e-9]), torch.tensor([2e-9, 1e-9]), False),
        (MASKED.where(MASKED < 0, 1.0), MASKED, False),
        (torch.tensor([3e-8, 1.0, 2.0]), torch.tensor([0.0, 1.0, 2.0]), True),
        (torch.tensor([1e6 + 50, torch.nan]), torch.tensor([1e6, torch.nan]), True),
        (torch.ones(2).double(), torch.ones(2), False),
    ],
)
def test_integers_are_exact_and_floats_relative_to_their_scale(actual, wanted, agree):
    assert (mismatch(actual, wanted) == "") == agree


def test_a_gradient_that_is_zero_on_paper_may_differ_by_its_rounding():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())
    images, weights = torch.rand(8, 3, 128, 128), torch.rand(8, 8, 126, 126)

    def values(function):
        result = function(images)
        found = torch.autograd.grad(result, [model[0].weight, model[0].bias], weights)
        return {"result 0": result, "the gradient of w": found[0], "the gradient of b": found[1]}

    eager = values(model)
    assert are_alike(values(torch.compile(model)), eager)
    wrong = eager["the gradient of b"] + 1e-3 * eager["the gradient of w"].abs().max()
    assert not are_alike(eager | {"the gradient of b": wrong}, eager)


MODELS = """
    import collections, random
    import codegen, torch

    class Frozen(collections.OrderedDict):
        def clear(self):
            raise TypeError("it is frozen")

    class Cache:
        steps = 0

    class Model(torch.nn.Module):
        def __init__(self, body):
            super().__init__()
            self.body, self.config, self.cache = body, Frozen(a=1), Cache()
            self.cache.steps, self.linear = 0, torch.nn.LazyLinear(4)
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            return self.body(self, x, torch.compiler.is_exporting())

    def ordinary(self, x, _):
        self.cache.steps += 1
        return torch.nn.functional.normalize(self.linear(x))

    def at_another_size(self, x, is_traced):
        return x * (3 if is_traced else len(x))

    def in_a_buffer(self, x, is_traced):
        self.total.add_(1 + is_traced)
        return x + 1

    def by_luck(self, x, is_traced):
        return x * (True if is_traced else random.random() > 0.5)

    def by_keyword(self, x, is_traced):
        return at_another_size(self, x, is_traced)

    for body in (ordinary, at_another_size, in_a_buffer, by_luck, by_keyword):
        model = Model(body)
        model.linear = torch.nn.Linear(2, 4) if body is not ordinary else model.linear
        x = torch.rand(3, 2)
        inputs = ((), {"x": x}) if body is by_keyword else ((x,), {})
        try:
            codegen.fix(model, *inputs, dynamic_shapes=[[torch.export.Dim.DYNAMIC, None]])
            print("proven")
        except codegen.FakegenError as error:
            print(error.findings[0].message.partition("model: ")[2])
"""


def test_a_program_is_held_to_its_model_beyond_the_example(write, python):
    lines = python(write("run.py", MODELS)).stdout.splitlines()
    starts = ["proven", "at a second size, result 0", "the buffer total", "with another seed"]
    starts.append("at a second size, result 0")
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


OP = """
    import torch

    @torch.library.custom_op("case::same", mutates_args=())
    def same(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    class Model(torch.nn.Module):
        def forward(self, x):
            return {}

    model, example_args = Model().eval(), (torch.ones(3),)
"""


def test_the_other_mode_is_proven_too(write, fix):
    write("case.py", OP.format("same(x) + self.training * (1 + torch.compiler.is_exporting())"))
    assert "after switching between training and eval mode, result 0" in fix(status=1, budget=0)


def test_inductor_is_the_default_and_its_absence_is_named(write, fakegen, monkeypatch):
    write("case.py", OP.format("same(x) + 1"))
    monkeypatch.delenv("FAKEGEN_BACKEND")
    monkeypatch.setenv("CXX", "no-such-compiler")
    command = ("fix", "case.py", "--out", "ops.yaml", "--install-dir", "gen", "--budget", 0)
    assert "no C++ compiler, so torch.compile ran with aot_eager" in fakegen(*command).stderr
    assert "did you mean `inductor`" in fakegen(*command, "--backend", "inducter", status=2).stderr


def test_under_inductor_the_proof_catches_what_no_check_was_allowed_to(write, fix):
    case = """
        import functools, torch

        @functools.cache
        def ramp(length):
            return torch.arange(float(length))

        @torch.library.custom_op("case::ramp_for", mutates_args=())
        def ramp_for(x: torch.Tensor) -> torch.Tensor:
            return ramp(len(x))

        ramp_for.register_fake(torch.empty_like)
        model, example_args = lambda x: ramp_for(x) * x + 1, (torch.rand(16),)
    """
    write("case.py", case)
    assert "under torch.compile, on a second call" in fix(
        "--backend", "inductor", status=1, budget=0
    )


def test_a_branch_that_the_model_does_not_take_writes_no_file(write, fix):
    case = """
        import torch

        @torch.library.custom_op("case::dump", mutates_args=())
        def dump(x: torch.Tensor) -> torch.Tensor:
            torch.save(x, "bad_batch.pt")
            return x.clone()

        def model(x):
            return torch.cond(x.isnan().any(), dump, torch.clone, (x,))

        example_args = (torch.ones(3),)
    """
    write("case.py", case)
    precious = write("bad_batch.pt", "from last week")
    assert "case::dump: added" in fix(budget=100)
    assert precious.read_text() == "from last week"


def test_a_backward_pass_that_works_only_once_in_eager_is_not_blamed_on_the_trace():
    class Model(torch.nn.Linear):
        def forward(self, x):
            if "scale" not in kept:
                kept["scale"] = self.bias.exp()
            return super().forward(x) * kept["scale"]

    kept = {}
    subject = Subject(Model(2, 2), (torch.ones(3, 2),))
    assert Reference(subject, [subject]).difference(subject.model, 0, trains=True) == ""


def test_a_backward_pass_that_changes_a_buffer_differs_from_one_that_does_not():
    model, traced = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    traced.weight.register_hook(lambda grad: traced.running_mean.data.add_(1) * 0 + grad)
    subject = Subject(model, (torch.arange(6.0).view(3, 2),))
    found = Reference(subject, [subject]).difference(traced, 0, trains=True)
    assert found == "the backward pass changes the buffer running_mean"
