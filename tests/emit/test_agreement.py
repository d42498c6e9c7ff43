"""Python itself, the evaluator, the generated Python and the compiled C++ give one answer."""

import os
import random
import re

import pytest
import torch

from codegen.files.source import Source
from codegen.spec.evaluator import evaluator
from codegen.spec.overloads import BUILTINS
from codegen.spec.problem import Refusal
from codegen.spec.reader import read_specs
from codegen.spec.tree import Apply, walk
from tests.emit import grammar, oracle
from tests.emit.calls import KINDS, as_metadata, call, plain

SEED = int(os.environ.get("FAKEGEN_TEST_SEED", "1"))
CORPUS = list(grammar.corpus(random.Random(SEED), depth=2))
DECLARED = {part.split()[-1]: part.strip() for part in grammar.ARGUMENTS.split(",")}


def used(text):
    """An op takes only what it reads, since making symbolic inputs is most of a call's time."""
    return [name for name in DECLARED if name == "x" or re.search(rf"(?<!\.)\b{name}\b", text)]


ENTRIES = [
    {"func": f"op{i}({', '.join(map(DECLARED.get, used(text)))}) -> {type}", "returns": text}
    for i, (type, text, _) in enumerate(CORPUS)
]


def random_arguments(rng, text, kind):
    def tensor():
        least = 0 if kind in ("meta", "static") else 1
        shape = [rng.randint(least, 6) for _ in range(rng.randint(1, 4))]
        dtype = rng.choice([torch.float32, torch.int64, torch.bfloat16, torch.uint8])
        if kind == "unbacked":
            return torch.empty(shape, dtype=dtype)
        order = rng.sample(range(len(shape)), len(shape))
        return torch.empty_permuted(shape, order, dtype=dtype)[:: rng.choice([1, 1, 2])].detach()

    values = {
        "x": tensor(),
        "y": tensor(),
        "parts": [tensor(), tensor()],
        "n": rng.randint(1, 12),
        "widths": [rng.randint(0, 9) for _ in range(rng.randint(0, 3))],
        "most": rng.choice([None, 0, 5]),
        "k": rng.randint(-7, 7),
        "dims": rng.choice([[], [0], [-1], [0, -1], [1]]),
        "f": rng.choice([0.0, 0.25, -2.5, 7.0]),
        "on": rng.random() < 0.5,
        "mode": rng.choice("abc"),
        "dtype": rng.choice([None, torch.float64, torch.int16]),
    }
    return {name: values[name] for name in used(text)}


@pytest.fixture(scope="module")
def spec():
    lines = [f'- {{func: "a::{e["func"]}", returns: "{e["returns"]}"}}' for e in ENTRIES]
    spec, findings = read_specs([Source("ops.yaml", "\n".join(["version: 1", "ops:", *lines]))])
    assert not findings
    return spec


@pytest.fixture(scope="module", params=["python", "cpp"])
def ops(request, load):
    return load("agreement", request.param, ENTRIES)[0]


def disagreements(kind, rounds, answer):
    rng, found, answered = random.Random(SEED), [], 0
    for index, (_, text, guards) in enumerate(CORPUS):
        for _ in range(0 if guards and kind == "unbacked" else rounds):
            arguments = random_arguments(rng, text, kind)
            wanted = plain(oracle.expected(text, arguments))
            answered += wanted != oracle.REFUSED
            if wanted == oracle.REFUSED and kind == "unbacked":
                continue
            try:
                got = answer(index, arguments)
            except Exception as error:
                got = repr(error)[:200]
            if got != wanted:
                given = {name: as_metadata(value) for name, value in arguments.items()}
                found.append(f"{text}\n   on {given}\n   is {wanted}, not {got}")
                break
    assert answered > 0.75 * rounds * len(CORPUS) or found
    return "\n".join(found)


def test_the_corpus_applies_every_built_in(spec):
    nodes = walk(*(statement for op in spec.ops for statement in op.body))
    applied = {node.builtin for node in nodes if isinstance(node, Apply)}
    missing = [b.signature for group in BUILTINS.values() for b in group if b not in applied]
    # C++ has neither devices nor data-dependent sizes; test_constructs.py has those.
    assert all(re.search(r"dynamic|\w: device\)", signature) for signature in missing), missing


def test_the_evaluator_agrees_with_python(spec):
    rules = [evaluator(op.body) for op in spec.ops]

    def answer(index, arguments):
        try:
            return plain(rules[index]({k: as_metadata(v) for k, v in arguments.items()})[0])
        except Refusal:
            return oracle.REFUSED

    assert not (found := disagreements("static", 20, answer)), found


@pytest.mark.parametrize("kind", KINDS)
def test_a_generated_fake_agrees_with_python(ops, kind):
    def answer(index, arguments):
        return call(getattr(ops, f"op{index}").default, kind, arguments, CORPUS[index][2])

    assert not (found := disagreements(kind, 8 if kind == "meta" else 1, answer)), found
