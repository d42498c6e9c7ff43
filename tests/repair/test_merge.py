"""Merging entries into a spec that a person has edited."""

import codecs
import re
from dataclasses import replace

import pytest

from codegen.spec.entry import Entry
from codegen.spec.merge import merge_into, open_spec
from codegen.spec.schema_parser import parse_schema

SPEC = """\
# Café ops
version: 1
imports: [first]  # ours
ops:
  # Reviewed.
  - func: a::inferred(Tensor x) -> Tensor
    inferred: {probes: 3, device: cpu}
    # why it is so
    returns: x.new_empty((1,))  # short

  # By hand.
  - func: "a::manual(Tensor x)->Tensor"
    returns:   x.new_empty((1,))
# The end
"""
DIGEST = re.compile(r", digest: h\w{7}")
MERGED = (
    SPEC.replace("[first]", "[first, second]")
    .replace("probes: 3", "probes: 9")
    .replace("(1,))  # short", "(2,))  # short")
    .replace(
        "# The end",
        """
  - func: a::added(Tensor x) -> Tensor
    inferred: {probes: 9, device: cpu}
    returns: x.new_empty((2,))
# The end""",
    )
)


def entry(name):
    schema = parse_schema(f"a::{name}(Tensor x) -> Tensor")
    return Entry(schema, probes=9, cases=[(None, ("x.new_empty((2,))",))])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "mark, encoding",
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (b"", "cp1252"),
    ],
)
def test_only_inferred_entries_change(tmp_path, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    path = tmp_path / "ops.yaml"
    path.write_bytes(saved(SPEC))
    change = ([entry("added"), entry("manual"), entry("inferred")], ["first", "second"])
    assert merge_into(path, *change)
    text = path.read_bytes().removeprefix(mark).decode(encoding)
    assert mark + DIGEST.sub("", text).encode(encoding) == saved(MERGED)
    assert path.read_bytes().startswith(mark) and len(DIGEST.findall(text)) == 2
    assert not merge_into(path, *change)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "version: 1",
        "version: 1\nops: []  # none\n",
        "version: 1\nimports:\nops:\n",
        "---\nversion: 1\nimports: first\n...\n",
        "ops:\n- func: a::b(Tensor x) -> Tensor\n  returns: |\n    x.clone()\nversion: 1\n",
        "version: 1\nimports:\n- first\nops:\n    -\n        func: a::b(Tensor x) -> Tensor\n",
        "version: 1\nops:\n  - {func: 'a::added(Tensor x) -> Tensor', inferred: {probes: 1}}\n",
        "version: 1\nops:\n  - func: a::b(Tensor x) -> Tensor\n  # a last word\n\n# and another\n",
    ],
)
def test_any_layout_can_be_merged_into(tmp_path, text):
    path = tmp_path / "ops.yaml"
    path.write_text(text)
    assert merge_into(path, [entry("added")], ["second"])
    source, spec = open_spec(path)
    assert spec.find("a::added").has_rule and "second" in spec.imports
    assert bool(spec.find("a::b")) == ("a::b" in text)
    assert source.text.count("#") == text.count("#")


@pytest.mark.parametrize(
    "old, new, is_edit",
    [
        ("(2,)", "( 2, )", False),
        ("x.new_empty((2,))", "['x.new_empty((2,))']  # reviewed", False),
        ("    returns", "    probe: false\n    returns", False),
        ("(2,)", "(3,)", True),
        ("    returns", "    requires: [x.ndim == 1]\n    returns", True),
    ],
)
def test_an_edit_makes_an_entry_the_users_and_a_new_layout_does_not(tmp_path, old, new, is_edit):
    merge_into(path := tmp_path / "ops.yaml", [entry("op")], [])
    path.write_text(path.read_text().replace(old, new))
    assert open_spec(path)[1].find("a::op").is_edited == is_edit
    assert merge_into(path, [replace(entry("op"), probes=10)], []) != is_edit
