"""The editors' schemas know the same keys and names as the readers."""

import json

import jsonschema
import pytest
import yaml

from codegen.diagnostics import policy
from codegen.diagnostics.catalog import catalog
from codegen.files.resources import resource
from codegen.spec import reader

YAML = resource("yaml")
OPS, RULES = (json.loads((YAML / f"schemas/{n}.schema.json").read_text()) for n in ("ops", "rules"))


@pytest.mark.parametrize("path", sorted(YAML.rglob("*.yaml")), ids=lambda path: path.name)
def test_a_packaged_file_is_valid(path):
    schema = RULES if path.name == "rules.yaml" else OPS
    jsonschema.validate(yaml.safe_load(path.read_text(encoding="utf-8")), schema)


def test_the_keys_are_the_readers():
    op = OPS["definitions"]["op"]["properties"]
    assert set(OPS["properties"]) == {"version", *reader.SPEC_KEYS}
    assert set(op) == set(reader.OP_KEYS)
    assert set(op["wrap"]["anyOf"][1]["properties"]) == set(reader.WRAP_KEYS)
    keys = RULES["properties"]["rules"]["items"]["properties"]
    assert set(keys) == {*policy.OVERRIDE_KEYS, *policy.DESCRIPTIVE_KEYS}


def test_the_names_are_the_catalogs():
    """`tools/refresh` writes them."""
    flags = [name for name, rule in catalog().items() if rule.generate or rule.failure]
    assert OPS["definitions"]["flag"]["enum"] == flags
    names = RULES["properties"]["rules"]["items"]["properties"]["name"]["anyOf"][0]["enum"]
    assert names == list(catalog())


@pytest.mark.parametrize(
    "schema, text",
    [
        (OPS, "version: 2"),
        (OPS, "{version: 1, ops: [{returns: x}]}"),
        (OPS, "{version: 1, ops: [{func: 'a::f() -> ()', retuns: x}]}"),
        (OPS, "{version: 1, ops: [{func: 'a::f() -> ()', flagged: [nope]}]}"),
        (RULES, "{version: 1, rules: [{level: note}]}"),
        (RULES, "{version: 1, rules: [{id: FG101, generate: [fakes]}]}"),
    ],
)
def test_a_mistake_is_invalid(schema, text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), schema)
