"""Inputs at the edge of what Python, black or the emitters can take, and the fuzzer itself."""

import json
import re

import pytest

from codegen import FakegenError, generate
from codegen.files.source import Source

SCHEMA = "a::f(Tensor x, SymInt k) -> Tensor"


def run(tmp_path, **keys):
    spec = tmp_path / "ops.yaml"
    spec.write_text(json.dumps({"version": 1, "ops": [{"func": SCHEMA, **keys}]}))
    generate(tmp_path / "gen", spec, shards=1)


def nested_chains(count):
    return "(" * count + "k" + (" and k" * 31 + ")") * count


REFUSED = {
    "infinite default": ({"func": "a::f(float p=1e999) -> ()"}, "does not fit in a double"),
    "infinite complex": ({"func": "a::f(complex p=1e999j) -> ()"}, "does not fit in a double"),
    "two annotations": ({"func": "a::f(Tensor(a)?(b!) x) -> ()"}, "found `\\(`"),
    "long or": ({"returns": f"x.new_empty({' or '.join('k' * 390)})"}, "operations deep"),
    "nested chains": ({"requires": f"not {nested_chains(18)}"}, "operations deep"),
    "lists through let": (
        {"let": {"v0": "k"} | {f"v{i + 1}": "[" * 15 + f"v{i}" + "]" * 15 for i in range(90)}},
        "lists nest at most",
    ),
    "huge number": ({"requires": f"k & 0x{'f' * 3900}"}, "too large"),
    "f-string": ({"requires": "f'{\"\x1b\"}'"}, "f-string"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_located_error(name, tmp_path):
    keys, message = REFUSED[name]
    with pytest.raises(FakegenError, match=rf"ops\.yaml:1:\d+: error.*{message}"):
        run(tmp_path, **keys)


@pytest.mark.parametrize(
    "keys",
    [{"returns": f"x.new_empty({' or '.join('k' * 60)})"}, {"requires": f"not {nested_chains(1)}"}],
    ids=["or", "and"],
)
def test_a_deep_rule_within_the_limit_compiles(keys, tmp_path):
    run(tmp_path, **keys)
    compile((tmp_path / "gen/python/fakes/_kernels_0.py").read_text(), "kernels", "exec")


def test_places_on_one_line_share_its_text():
    """A spec saved as JSON may be one line, and each of its ops keeps a place."""
    source = Source("ops.yaml", "# first\n" + "x" * 1000)
    assert source.locate(10).text is source.locate(900).text
    assert [str(source.locate(at)) for at in (0, 7, 8, 1008)] == [
        f"ops.yaml:{place}" for place in ("1:1", "1:8", "2:1", "2:1001")
    ]


def test_the_fuzzer_reaches_both_outcomes(python, request):
    tools = request.config.rootpath / "tools"
    lines = python("-m", "fuzzing", "--seconds", 0.7, path=[tools]).stdout.splitlines()
    counts = [[int(n) for n in re.findall(r"\d+", line.replace(",", ""))] for line in lines]
    tried, accepted, _ = map(sum, zip(*counts))
    assert len(lines) == 3 and tried > accepted > 0
