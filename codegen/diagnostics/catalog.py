"""The packaged failure rules."""

import functools
from collections.abc import Mapping
from types import MappingProxyType

import yaml

from codegen.diagnostics.model import Level, Rule
from codegen.files.resources import resource


@functools.cache
def catalog() -> Mapping[str, Rule]:
    """The rules of `yaml/rules.yaml`, by name."""
    text = (resource("yaml") / "rules.yaml").read_text(encoding="utf-8")
    rules = {}
    for entry in yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["rules"]:
        entry |= {key: tuple(entry.get(key, ())) for key in ("generate", "traits")}
        entry |= {"level": Level(entry["level"])}
        rules[entry["name"]] = Rule(**entry)
    return MappingProxyType(rules)


def rule(name: str) -> Rule:
    """Returns the failure rule with this exact name. Raises KeyError if there is none."""
    return catalog()[name]


def find_rule(name_or_id: str) -> Rule | None:
    """Returns the failure rule with this name or id, in any letter case, or None."""
    wanted = name_or_id.lower()
    return next((r for r in catalog().values() if wanted in (r.name, r.id.lower())), None)
