"""A rule is drawn from the grammar and hidden in a kernel. Inference finds it, or refuses."""

import itertools
import random
import re

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from codegen.evidence.claims import rule_claim
from codegen.evidence.probes import Outcome, Probe, Status
from codegen.infer.grammar.nodes import Form, call, choose, constant, make, node_of, star
from codegen.infer.grammar.printer import Printer
from codegen.infer.rule import InferredRule, Unexplained
from codegen.probe.pace import Pace
from codegen.spec.checker import check
from codegen.spec.entry import Entry
from codegen.spec.evaluator import evaluator
from codegen.spec.lowering import scope_of
from codegen.spec.metadata import empty
from codegen.spec.problem import Refusal
from codegen.spec.schema_parser import parse_schema
from codegen.spec.syntax import Syntax

SIGNATURE = "a::f(Tensor {}, Tensor {}, int {}, int {}, bool {}) -> Tensor"
SCHEMA = parse_schema(SIGNATURE.format("x", "y", "k", "dim", "on"))
X, Y, K, DIM, ON = (make(Form.ARGUMENT, position) for position in range(5))
SEEDED = {"derandomize": True, "database": None, "deadline": None}

terms = st.sampled_from([X.shape[0], X.shape[-1], Y.shape[0], X.numel, K])
blocks = st.sampled_from([2, 3, 16, 128, 2000])
sizes = st.one_of(
    terms,
    st.builds(lambda a, b: a * b, terms, terms),
    st.builds(lambda a, b: a + b, terms, terms | st.integers(1, 3)),
    st.builds(lambda a, b: a // b, terms, blocks),
    st.builds(call, st.sampled_from(["ceil_div", "round_up", "min", "max"]), terms, blocks | terms),
)
plain_shapes = st.one_of(
    st.sampled_from([X.shape, X.shape[::-1], call("reduce_dims", X.shape, DIM, ON)]),
    st.lists(sizes, min_size=1, max_size=2).map(lambda parts: node_of(tuple(parts))),
    sizes.map(lambda size: node_of((star(X.shape[:-1]), size))),
    sizes.map(lambda size: call("replace_dim", X.shape, DIM, size)),
)
shapes = plain_shapes | st.builds(
    choose, plain_shapes, st.sampled_from([ON, X.ndim.eq(1), K > 0]), plain_shapes
)
dtypes = st.sampled_from(
    [X.dtype, constant("dtype", "int32"), call("torch.promote_types", X.dtype, Y.dtype)]
)
results = st.builds(lambda shape, dtype: X.method("new_empty", shape, dtype=dtype), shapes, dtypes)


def tensor(*shape, dtype="float32"):
    return empty(shape, dtype, "cpu")


SHOWN = [(tensor(4, 8), tensor(4), 2, 1, False), (tensor(16, 8), tensor(16), 2, 1, False)]


def hidden(result):
    entry = InferredRule([(None, [result])], requires=[K >= 0]).written_into(Entry(SCHEMA), 0)
    evaluate = evaluator(entry.check()[0].body)
    return lambda *arguments: evaluate(dict(zip(SCHEMA.rule_names, arguments)))


def other_calls(kernel):
    """Made with no help from the explorer."""
    rng = random.Random(0)
    for _ in range(150):
        shape = [rng.randint(1, 9) for _ in range(rng.randint(1, 4))]
        shape[rng.randrange(len(shape))] = rng.choice((0, 5, 131, 5000))
        x = tensor(*shape, dtype=rng.choice(("float32", "float16", "int64")))
        y, dim = tensor(rng.choice((1, 7, 300))), rng.randrange(-len(shape), len(shape))
        arguments = (x, y, rng.choice((0, 1, 6, 40, 3000)), dim, rng.random() < 0.5)
        try:
            yield Probe(arguments), Outcome(Status.ACCEPTED, kernel(*arguments))
        except Refusal:
            continue


def test_a_hidden_rule_is_found_or_refused(infer_from):
    shares = []

    @settings(max_examples=40, **SEEDED)
    @given(results)
    def find(result):
        kernel = hidden(result)
        trials = list(other_calls(kernel))
        assume(trials)
        try:
            op = infer_from(str(SCHEMA), kernel, SHOWN, 2500).check()[0]
        except Unexplained as failure:
            event(str(failure))
            return shares.append(0)
        faults = rule_claim(op.body, SCHEMA, None).judge(trials)
        assert [fault for fault in faults if not fault.is_refusal] == []
        shares.append(1 - len(faults) / len(trials))

    find()
    assert sum(shares) / len(shares) > 0.8, "to refuse everything is no way to pass"


@settings(max_examples=4, **SEEDED)
@given(results)
def test_names_change_nothing_but_names(infer_from, result):
    def rule(*names):
        entry = infer_from(SIGNATURE.format(*names), hidden(result), SHOWN, 600)
        text = str((entry.requires, entry.domain, entry.let, entry.cases))
        return re.sub(rf"(?<![\w.])({'|'.join(names)})\b", lambda m: f"${names.index(m[0])}", text)

    assert rule("x", "y", "k", "d", "on") == rule("whole", "hole0", "a_long_name" * 3, "i", "t")


@settings(max_examples=200, **SEEDED)
@given(results)
def test_what_is_printed_is_what_was_tested(result):
    printer, scope = Printer(SCHEMA.rule_names), scope_of(SCHEMA)
    assert check(Syntax.parse(printer.text(result)), scope) == check(printer.syntax(result), scope)


@pytest.mark.parametrize("clamp, bound", [(min, 2), (min, 3), (max, 2)])
def test_a_low_cap_is_no_step_of_a_huge_block(infer_from, clamp, bound):
    def kernel(x):
        if x.ndim != 2 or not x.numel:
            raise Refusal("it wants a matrix")
        return (tensor(clamp(x.shape[0], bound), x.shape[1]),)

    entry = infer_from("a::f(Tensor x) -> Tensor", kernel, [(tensor(6, 3),)], 600)
    assert f"{clamp.__name__}(x.shape[0], {bound})" in str((entry.let, entry.cases))


def test_a_loop_variable_gives_way_to_an_argument(infer_from):
    def kernel(parts):
        return (tensor(sum(part.shape[0] for part in parts)),)

    entry = infer_from("a::f(Tensor[] t) -> Tensor", kernel, [((tensor(3), tensor(4)),)])
    assert "sum(t_.shape[0] for t_ in t)" in str(entry.cases) and not entry.check()[1]


def result_of(entry, *arguments):
    values = dict(zip(entry.schema.rule_names, arguments))
    return evaluator(entry.check()[0].body)(values)[0]


def test_the_deep_levels_of_a_pyramid_are_probed_on_images_that_have_room_for_them(infer_from):
    def kernel(x, levels):
        if x.ndim not in (3, 4) or not x.numel or min(x.shape[-2:]) >> max(levels, 0) < 1:
            raise Refusal("the image is too small")
        *batch, height, width = x.shape
        return (tuple(tensor(*batch, height >> n, width >> n) for n in range(1, levels + 1)),)

    schema = "a::f(Tensor x, int levels) -> Tensor[]"
    entry = infer_from(schema, kernel, [(tensor(2, 3, 32, 24), 3)], 2500)
    assert result_of(entry, tensor(2, 3, 999, 777), 6)[-1] == tensor(2, 3, 15, 12)


def test_two_ranks_that_were_each_accepted_are_tried_together(infer_from):
    def kernel(x, y):
        if not (1 <= x.ndim <= 3 and 1 <= y.ndim <= 3 and x.shape[0] == y.shape[0]):
            raise Refusal("the tensors do not fit")
        return (tensor(*x.shape, *(y.shape[1:] if y.ndim > x.ndim else ())),)

    schema = "a::f(Tensor x, Tensor y) -> Tensor"
    entry = infer_from(schema, kernel, [(tensor(4, 16), tensor(4))], 300)
    for a, b in itertools.product(range(3), repeat=2):
        call = tensor(9, *(5, 6)[:a]), tensor(9, *(4, 3)[:b])
        assert result_of(entry, *call) == kernel(*call)[0]


def squared_ratio(n, m):
    return (n // m) ** 2


def spare_pairs(n, m):
    spare = max(n - m, 0)
    return spare * (spare + 1) // 2


@pytest.mark.parametrize(
    "size, in_list", [(squared_ratio, False), (squared_ratio, True), (spare_pairs, False)]
)
def test_a_formula_that_only_ever_gave_tiny_sizes_is_not_stated_for_large_ones(
    infer_from, size, in_list
):
    def results(x, y):
        if (x.ndim, y.ndim) != (1, 1) or x.shape[0] < 1 or y.shape[0] < 2:
            raise Refusal("it wants two vectors")
        made = tensor(size(x.shape[0], y.shape[0]), 7)
        return ((made,) * y.shape[0] if in_list else made,)

    def kernel(x, y):
        """Finds the made-up offsets of any larger call out of range."""
        answer = results(x, y)
        if size(x.shape[0], y.shape[0]) > 2 or y.shape[0] > 40:
            raise Refusal("index out of range")
        return answer

    schema = f"a::f(Tensor x, Tensor y) -> Tensor{'[]' * in_list}"
    op = infer_from(schema, kernel, [(tensor(3), tensor(5))]).check()[0]
    calls = [(tensor(n), tensor(m)) for n in (*range(1, 20), 500) for m in range(2, 12)]
    trials = [(Probe(call), Outcome(Status.ACCEPTED, results(*call))) for call in calls]
    assert rule_claim(op.body, op.schema, None).judge(trials) == []


@pytest.mark.parametrize(
    "size, accepts",
    [
        (lambda n, k: 2**k, lambda n, k: k in (1, 2)),
        (lambda n, k: -(-n // 64), lambda n, k: n <= 128),
        (lambda n, k: min(n, k, 3), lambda n, k: k >= 0),
    ],
)
def test_a_formula_with_few_values_is_kept_where_the_probes_cover_it(infer_from, size, accepts):
    def kernel(x, k):
        if x.ndim != 1 or not accepts(x.shape[0], k):
            raise Refusal("not supported")
        return (tensor(size(x.shape[0], k)),)

    entry = infer_from("a::f(Tensor x, int k) -> Tensor", kernel, [(tensor(64), 2)])
    assert result_of(entry, tensor(128), 1) == kernel(tensor(128), 1)[0]


def test_calls_that_a_kernel_broadcasts_by_accident_do_not_hide_its_formula(infer_from):
    def joint(a, b):
        if (a.ndim, b.ndim) != (1, 1) or len({*a.shape, *b.shape} - {1}) > 1:
            raise Refusal("the sizes do not broadcast")
        return a.shape[0] if a.shape == b.shape else (a.numel + 7 * b.numel) % 11

    def matches(boxes, scores, masks, labels):
        queries, targets = joint(boxes, scores), itertools.starmap(
            joint, zip(masks, labels, strict=True)
        )
        return (tuple((tensor(min(queries, count)),) * 2 for count in targets),)

    def call(queries, *counts):
        return tensor(queries), tensor(queries), *[tuple(map(tensor, counts))] * 2

    schema = "a::f(Tensor boxes, Tensor scores, Tensor[] masks, Tensor[] labels) -> Tensor[][]"
    entry, other = infer_from(schema, matches, [call(6, 2, 3)]), call(50, 70, 1, 9)
    assert [*map(tuple, result_of(entry, *other))] == [*matches(*other)[0]]


@pytest.mark.parametrize(
    "type, item", [("Tensor[][]", lambda t: (t, t)), ("Tensor?[]", lambda t: t)]
)
def test_a_size_with_no_formula_is_left_open_at_any_depth_of_a_list(infer_from, type, item):
    def kernel(parts):
        if any(part.ndim != 1 for part in parts):
            raise Refusal("it wants vectors")
        return (tuple(item(tensor(part.shape[0].bit_count() * 7 % 11)) for part in parts),)

    entry = infer_from(f"a::f(Tensor[] parts) -> {type}", kernel, [((tensor(6), tensor(7)),)], 400)
    assert "dynamic()" in str(entry.cases) and not entry.check()[1]


def test_a_slow_kernel_is_not_held_to_sizes_that_were_even_by_chance(infer_from, monkeypatch):
    monkeypatch.setattr(Pace, "thinned", lambda self, batch: [])
    entry = infer_from(
        "a::f(Tensor x) -> Tensor",
        lambda x: (x,),
        [(tensor(2, 4),), (tensor(4, 6),), (tensor(6, 8),)],
    )
    assert "%" not in str((entry.requires, entry.domain))


@pytest.mark.parametrize(
    "type, shown, other",
    [
        ("Tensor", tensor(3), tensor(6)),
        ("Tensor", tensor(1), tensor(1, 1)),
        ("Tensor[]", (tensor(1),) * 3, (tensor(1),) * 4),
    ],
)
def test_a_number_in_a_rule_may_be_whatever_no_probe_could_change(infer_from, type, shown, other):
    def kernel(x, y):
        """Finds the made-up data of any other `y` invalid."""
        if x.ndim != 1 or y != shown:
            raise Refusal("the ids are not valid")
        return (tensor(x.shape[0] + 3),)

    op = infer_from(f"a::f(Tensor x, {type} y) -> Tensor", kernel, [(tensor(12), shown)]).check()[0]
    trial = Probe((tensor(12), other)), Outcome(Status.ACCEPTED, (tensor(16),))
    assert [fault.is_refusal for fault in rule_claim(op.body, op.schema, None).judge([trial])] == [
        True
    ]


def test_a_list_of_optionals_may_give_one_result_for_each_item(infer_from):
    def kernel(parts):
        return (tuple(part and tensor(part.numel) for part in parts),)

    entry = infer_from(
        "a::f(Tensor?[] parts) -> Tensor?[]", kernel, [((tensor(3), None, tensor(2, 4)),)]
    )
    parts = (None, tensor(50, 2), tensor(7), None)
    assert tuple(result_of(entry, parts)) == kernel(parts)[0]
