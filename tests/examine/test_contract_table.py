"""The table of checks agrees with the failure rules, and with the manual."""

import re
from pathlib import Path

from codegen.diagnostics.catalog import rule
from codegen.examine import contract

MANUAL = (Path(__file__).parents[2] / "docs" / "fix.md").read_text()


def test_the_manual_has_each_row():
    assert [row.text for row in contract.CONTRACT if f"| {row.text} |" not in MANUAL] == []


def test_each_breach_names_a_failure_rule():
    names = re.findall(r'_breach\(\s*"([\w-]+)"', Path(contract.__file__).read_text())
    assert names and [rule(name).name for name in names] == names
