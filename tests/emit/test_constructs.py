"""Whole entries, as people write them, through both back ends on every kind of input."""

import pytest
import torch
import yaml
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from codegen import generate
from tests.emit.calls import KINDS, call, plain
from tests.emit.oracle import REFUSED

E = torch.empty
X, ROW, NHWC = E(6, 4), E(5), E(2, 3, 4, 5).to(memory_format=torch.channels_last)

# An entry, then pairs of arguments and the results that they should give.
# fmt: off
CASES = [
    ("""
     func: optional_list(Tensor?[] parts, Tensor[]? more=None) -> Tensor?[]
     returns: "[None if p is None else p.new_empty(p.shape[0] + len(more or [])) for p in parts]"
     """, ([[X, None]], [E(6), None]), ([[None, X], [X]], [None, E(7)])),
    ("""
     func: defaults(Tensor x, int[2] k=3, str s="a\\"b", float e=1e-05, *, ScalarType t=long,
       MemoryFormat m=contiguous_format, Scalar a=1, int[] none=[],
       int[] twice=[1, 1], bool[2] b=[True, False]) -> Tensor
     requires: [s == 'a"b', e < 0.1, m == torch.contiguous_format, a == 1]
     returns: x.new_empty((*k, *none, sum(b), len(twice)), dtype=t)
     """, ([X], E(3, 3, 1, 2).long()), ([X, [2, 5]], E(2, 5, 1, 2).long()), ([X, [1, 1], "c"], REFUSED)),
    ("""
     func: names(Tensor self, int new, int min, int torch, int len, int call, int EOF, int NAN,
       int range, int _0, int results, int kernel, int Tensor, int math) -> Tensor
     let: {size: "min(new, min)", each: "len(range(range))", meta: "results", index: "kernel"}
     returns: self.new_empty((size, torch + len, call, EOF, NAN, each, _0, meta, index, Tensor,
       math.prod((math, 2))), dtype=torch.int8)
     """, ([X, 2, 3, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1, 1], E(2, 2, 1, 1, 1, 2, 1, 1, 1, 1, 2).char())),
    ("""
     func: keyword_only(Tensor x, *, int lambda, int try=2) -> Tensor
     returns: x.new_empty((lambda_, try_))
     """, ([X, 3], E(3, 2)), ([X, 3, 4], E(3, 4))),
    ("""
     func: narrowing(Tensor x, Tensor? a, Tensor? b, int? d) -> (Tensor, Tensor?)
     requires:
       - a is None or a.shape[0] == x.shape[0]
       - b is not None
     let:
       wide: a.shape[1] if a is not None and a.ndim > 1 else b.shape[0]
       at: d if d is not None else -1
     returns:
       - x.new_empty((x.shape[at], wide))
       - torch.empty_like(a) if a is not None else None
     """, ([X, None, ROW, 0], [E(6, 5), None]), ([X, E(6, 3), ROW, None], [E(4, 3), E(6, 3)]),
     ([X, X, None, 0], REFUSED), ([X, ROW, ROW, 0], REFUSED)),
    ("""
     func: optional_item(Tensor x, Tensor?[] parts, Tensor? w) -> Tensor
     returns: x.new_empty(1 if parts[0] is None else len(parts[0]), 1 if None is w else len(w))
     """, ([X, [None, X], ROW], E(1, 5)), ([X, [X], None], E(6, 1))),
    ("""
     func: late_let(Tensor x, Tensor? w) -> Tensor
     let:
       n: w.shape[0]
     cases:
       - when: w is None
         returns: torch.empty_like(x)
       - when: w.ndim == 1
         returns: x.new_empty((n,))
     """, ([X, None], X), ([X, ROW], ROW), ([X, X], REFUSED)),
    ("""
     func: widest(Tensor[] xs, int dim) -> (Tensor, SymInt, bool)
     requires:
       - xs
       - not any(x.ndim != xs[0].ndim for x in xs)
       - -xs[0].ndim <= dim < xs[0].ndim
     let:
       d: dim + xs[0].ndim if dim < 0 else dim
       top: max(x.shape[d] for x in xs)
     returns:
       - xs[0].new_empty([len(xs)] + list(xs[0].shape[:d]) + [top] + list(xs[0].shape[d + 1:]))
       - top
       - d == 0
     """, ([[X, E(6, 9)], -1], [E(2, 6, 9), 9, False]), ([[X, ROW], 0], REFUSED), ([[X], 2], REFUSED)),
    ("""
     func: like(Tensor x, MemoryFormat? memory_format=None, ScalarType? dtype=None) -> Tensor
     returns: torch.empty_like(x, dtype=dtype, memory_format=memory_format)
     """, ([NHWC], NHWC), ([NHWC, torch.contiguous_format, torch.int8], E(2, 3, 4, 5).char()),
     ([E(4, 6).t()[::2]], E(4, 3).t()), ([ROW.expand(3, 5)], E(3, 5)),
     ([E(2, 1, 4).expand(2, 3, 4).permute(2, 1, 0)],
      torch.empty_like(E(2, 1, 4).expand(2, 3, 4).permute(2, 1, 0))),
     ([X, torch.channels_last], REFUSED)),
    ("""
     func: fixed_list(Tensor x) -> Tensor[]
     returns: [x.new_empty(2), torch.empty_like(x)]
     """, ([X], [E(2), X])),
    ("""
     func: list_of_one(Tensor x) -> Tensor[]
     returns: [x.new_empty(2)]
     """, ([X], [E(2)])),
    ("""
     func: lists(Tensor[] xs, int n) -> (Tensor[], Tensor[], int[])
     returns:
       - "[torch.empty_like(x) for x in reversed(xs)]"
       - "[xs[0].new_empty(i) for i in range(n)]"
       - "[x.ndim for x in xs]"
     """, ([[X, ROW], 2], [[ROW, X], [E(0), E(1)], [2, 1]]), ([[X], 0], [[X], [], [2]])),
    ("""
     func: repeated(Tensor x, int n) -> Tensor[]
     returns: "[x.new_empty(x.shape)] * n"
     """, ([X, 2], [X, X])),
    ("""
     func: pair(Tensor x, bool flip) -> (Tensor values, Tensor indices)
     returns: (x.new_empty(1), x.new_empty(2)) if flip else (x.new_empty(3), x.new_empty(4))
     """, ([X, True], [E(1), E(2)]), ([X, False], [E(3), E(4)])),
    ("""
     func: nothing(Tensor x, Tensor(a!) out) -> ()
     requires: [x.shape == out.shape]
     returns: []
     """, ([X, X], None), ([X, ROW], REFUSED)),
    ("""
     func: into.out(Tensor x, *, Tensor(a!) out, Tensor(b!) other) -> (Tensor(a!), Tensor(b!))
     returns: [out, other]
     """, ([X, ROW, E(3)], [ROW, E(3)])),
    ("""
     func: view(Tensor(a) x) -> Tensor(a)
     returns: x.transpose(0, 1)
     """, ([X], X.t())),
    ("""
     func: opaque(Tensor x, Generator? generator=None, Layout? layout=None) -> Tensor
     returns: x.new_empty((1 if generator is None else 2,))
     """, ([X], E(1))),
    ("""
     func: scaled(Tensor x, float[]? scales, SymInt[]? size, Scalar by=2) -> Tensor
     cases:
       - when: size is not None
         returns: x.new_empty((x.shape[0], *size))
       - when: scales
         returns: x.new_empty([int(n * s) for n, s in zip(x.shape, scales)])
       - returns: x.new_empty([int(by)])
     """, ([X, None, [3]], E(6, 3)), ([X, [1.5, 0.3], None], E(9, 1)), ([X, [], None, 3.5], E(3))),
    ("""
     func: guarded_division(Tensor x, SymInt n) -> Tensor
     returns: x.new_empty((x.shape[0] // n if n > 0 else 0, n != 0 and x.shape[0] % n == 0))
     """, ([X, 0], E(0, 0)), ([X, 3], E(2, 1))),
    ("""
     func: by_dtype(Tensor x, Tensor y) -> Tensor
     requires:
       - x.device == y.device
       - x.dtype in (torch.float32, torch.half)
     returns: x.new_empty(size=x.shape, dtype=torch.int32 if x.dtype is torch.half else y.dtype,
       device=y.device)
     """, ([X.half(), X], X.int()), ([X, X.long()], X.long()), ([X.long(), X], REFUSED)),
    ("""
     func: zeros(Tensor x) -> (Tensor, Tensor, Tensor, Tensor)
     returns: [x.new_zeros(x.shape), torch.zeros_like(x), x.new_ones(2), x.clone()]
     """, ([X.t()], [E(4, 6), X.t(), E(2), X.t()])),
    ("""
     func: empty_lists(Tensor x, int[] dims) -> Tensor
     let: {rows: "[[], []]", maybe: "[] if dims else None"}
     returns: x.new_empty((len(rows), len(rows[0]), all(() for d in dims), maybe is None))
     """, ([X, []], E(2, 0, 1, 1)), ([X, [1]], E(2, 0, 0, 0))),
    ("""
     func: stub(Tensor x, int[] sizes) -> (Tensor, Tensor[])
     """, ([X, [1]], REFUSED)),
]
# fmt: on
ENTRIES = [yaml.safe_load(text) for text, *_ in CASES]
NAMES = [entry["func"].partition("(")[0] for entry in ENTRIES]


@pytest.fixture(scope="module", params=["python", "cpp"])
def loaded(request, load):
    return load("constructs", request.param, ENTRIES)


def find(ops, name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(ops, packet), overload or "default")


@pytest.mark.parametrize("name, case", list(zip(NAMES, CASES)), ids=NAMES)
def test_an_entry_gives_its_results(loaded, name, case):
    op = find(loaded[0], name)
    for values, wanted in case[1:]:
        arguments = dict(zip((argument.name for argument in op._schema.arguments), values))
        dense = all(v.is_contiguous() for v in values if isinstance(v, torch.Tensor))
        for kind in KINDS if dense and wanted is not REFUSED else KINDS[:-1]:
            assert call(op, kind, arguments) == plain(wanted), (kind, values)


def test_a_refusal_names_the_op_the_condition_and_the_values(loaded):
    with pytest.raises(RuntimeError, match=r"::widest: requires `.*dim <.*\[6, 4\].*dim=2"):
        loaded[0].widest([X.to("meta")], 2)
    with pytest.raises(RuntimeError, match=r"::stub: its entry in the spec has no rule"):
        loaded[0].stub(X.to("meta"), [])


def test_results_alias_what_the_schema_says_and_nothing_else(loaded):
    def storage(tensor):
        return tensor.untyped_storage()._cdata

    with FakeTensorMode(shape_env=ShapeEnv()):
        x, out, other = E(2, 3), E(3), E(4)
        assert storage(loaded[0].view(x)) == storage(x)
        assert loaded[0].into(x, out=out, other=other)[0] is out
        results = [x, *loaded[0].repeated(x, 2), *loaded[0].zeros(x)]
        assert len(set(map(storage, results))) == len(results)


def test_cpp_refuses_an_op_whose_schema_has_changed(tmp_path, write, link):
    spec = """
        version: 1
        ops:
          - func: drifted::f(Tensor x, SymInt a, int b) -> Tensor
            returns: x.new_empty(a)
    """
    torch.ops.load_library(link(generate(tmp_path, write("ops.yaml", spec), shards=1).cpp_sources))
    torch.library.define("drifted::f", "(Tensor x, int a, SymInt b) -> Tensor")
    with pytest.raises(RuntimeError, match="drifted::f is defined as .*schema-drift"):
        torch.ops.drifted.f(X.to("meta"), 1, 2)


def test_the_cpp_passes_clang_and_the_python_passes_mypy_and_black(tmp_path, clang, python):
    ops = [{**e, "func": f"a::{e['func']}", "flagged": ["missing-fake-kernel"]} for e in ENTRIES]
    (tmp_path / "ops.yaml").write_text(yaml.safe_dump({"version": 1, "ops": ops}))
    clang(generate(tmp_path, tmp_path / "ops.yaml", shards=2).cpp_sources)
    python("-m", "black", "--check", "--diff", "python")
    python("-m", "mypy", "--strict", "python/fakes")
