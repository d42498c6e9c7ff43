"""Our parser against torch's."""

import json
import re

import pytest
import torch

from codegen.spec.problem import Problem
from codegen.spec.schema_parser import parse_schema

LIST_SCHEMAS = """
import contextlib, json, torch
with contextlib.suppress(ImportError):
    import fbgemm_gpu
names = torch._C._dispatch_get_all_op_names()
find = lambda name, _, overload: torch._C._dispatch_find_schema_or_throw(name, overload).schema()
schemas = []
for name in names:
    with contextlib.suppress(RuntimeError):
        schemas.append(str(find(*name.partition("."))))
print(json.dumps(schemas))
"""


def ordered(text):
    """torch prints the members of an alias set in no fixed order."""
    return re.sub(r"\w+(\|\w+)+", lambda match: "|".join(sorted(match[0].split("|"))), text)


def test_every_registered_schema_prints_as_torch_prints_it(python):
    schemas = json.loads(python("-c", LIST_SCHEMAS).stdout.splitlines()[-1])
    assert len(schemas) > 3000
    for text in schemas:
        schema = parse_schema(text)
        assert ordered(str(schema)) == ordered(text)
        if "__torch__" not in text:
            theirs = torch._C.parse_schema(schema.definition)
            assert ordered(str(theirs)) == ordered(text)
            assert [(a.name, a.kwarg_only, a.has_default_value()) for a in theirs.arguments] == [
                (a.name, a.keyword_only, a.has_default) for a in schema.arguments
            ]


@pytest.mark.parametrize(
    "arguments",
    [
        "Tensor! x, Tensor![] y, Tensor!? z, int!? n",
        "Tensor(a0!)  _0 ,Tensor (b) [ ] lambda, Tensor(c!)?[] from",
        "Tensor(a)[](b)[] x, Tensor(c)[](d)[](e) y",
        "complex[] a=[1j, -2.5j], complex[2] b=1j",
        "int x, int x",
        "int[2] a=1, int[] b=[1,2], int[] c=[1,1], SymInt[2] d=1, int[2]? e=1, bool[2] f=True",
        "float a=1e3, float b=-0.0, float c=1e10, float d=0.1, float e=1e18, float? f=1",
        "Scalar a=1j, Scalar b=True, Scalar c=1.0, float[] d=[1, 2.5]",
        r"""str a='x', str b="q\"\n", *, ScalarType t=long, MemoryFormat m=contiguous_format""",
        "Device a='cpu', Device? b='cuda:1', Device? c=None",
        "Dict(str, Tensor) d, (int, int) pair",
    ],
)
def test_an_unusual_schema_prints_and_reads_back_as_in_torch(arguments):
    text = f"a::b_out.c({arguments}) -> (Tensor first, int[])"
    schema, printed = parse_schema(text), str(torch._C.parse_schema(text))
    assert str(schema) == printed
    assert parse_schema(schema.definition) == schema
    assert str(torch._C.parse_schema(schema.definition)) == printed


def test_what_torch_prints_can_be_pasted():
    text = "a::b(Tensor! x, Tensor![] y, int!? n, Device d='cuda:1') -> ()"
    assert parse_schema(str(torch._C.parse_schema(text))) == parse_schema(text)


@pytest.mark.parametrize(
    "text",
    [
        *(f"a::b(int {name}) -> ()" for name in ("class", "in", "None", "as")),
        "a::not(int x) -> ()",
        "a::b.default(int x) -> ()",
        "a::b(int x=1, int y) -> ()",
        "a::b(Tensor x=1) -> ()",
        "a::b(Tensor[] x=[]) -> ()",
        "a::b(str[] x=['a']) -> ()",
        "a::b(int[]? x=[1]) -> ()",
        *(f"a::b({x}) -> ()" for x in ("bool[] x=[1j]", "int[2] x=1.5", "float[] x=[None]")),
        "a::b(Device d='nope') -> ()",
        "a::b(int x,) -> ()",
        "a::b(int x)",
    ],
)
def test_what_torch_rejects_is_rejected(text):
    with pytest.raises((RuntimeError, ValueError)):
        torch._C.parse_schema(text)
    with pytest.raises(Problem):
        parse_schema(text)
