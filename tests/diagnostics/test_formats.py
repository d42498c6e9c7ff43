import json
from dataclasses import replace

import jsonschema
import pytest

from codegen import DiagnosticEngine
from codegen.cli.main import main
from codegen.diagnostics.catalog import catalog
from codegen.diagnostics.formats import FORMATS
from codegen.diagnostics.text import render_text

BAD_SPEC = "version: 1\nops:\n  - func: a::f(Tensor x) -> Tensor\n    returns: y.clone()\n"


def sarif(findings):
    return json.loads(FORMATS["sarif"](findings, "model", ()))


def test_sarif_is_valid(findings, shared):
    schema = json.loads((shared / "sarif" / "sarif-schema-2.1.0.json").read_text())
    engine = DiagnosticEngine()
    engine.diagnose("FG101", op="a::b", cpp_stack=True)
    with engine.context("every rule"):
        for name in catalog():
            engine.diagnose(name, "text")
    for log in (sarif(findings), sarif([]), json.loads(engine.to_json())):
        jsonschema.validate(log, schema)


def test_sarif_has_what_code_scanning_needs(findings):
    (run,) = sarif(findings)["runs"]
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert rule["id"] == result["ruleId"]
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
        where = result["locations"][0]["physicalLocation"]
        assert where["artifactLocation"]["uri"] == "my%20model.py"
    first, second, third, _ = run["results"]
    region = first["locations"][0]["physicalLocation"]["region"]
    assert (region["startColumn"], region["snippet"]["text"]) == (5, "pad(x)")
    assert "real [5, 4], fake [5, 9]" in second["message"]["text"]
    assert third["suppressions"][0]["justification"] == "known"


def test_a_fingerprint_survives_an_edit_above_it(findings):
    moved = [replace(f, location=replace(f.location, line=f.location.line + 7)) for f in findings]
    before, after = (
        [
            result["partialFingerprints"]["fakegen/v1"]
            for result in sarif(each)["runs"][0]["results"]
        ]
        for each in (findings, moved)
    )
    assert before == after and len(set(before)) == len(findings)


def test_text_reads_as_a_compilers(findings):
    head, line, marker, step = render_text(findings[:1]).splitlines()
    assert head.endswith(":1:5: error[missing-fake-kernel]: lib::pad has no fake kernel (3 times)")
    assert (line, marker) == ("    a = pad(x)", "        ^^^^^^")
    assert step.startswith("    next (fakegen explain FG101): ")
    assert "\x1b[" in render_text(findings, colour=True)


def test_json_succeeds_when_only_warnings_and_expected_failures_remain(findings):
    assert not json.loads(FORMATS["json"](findings, "model", ()))["successful"]
    assert json.loads(FORMATS["json"](findings[2:], "model", ()))["successful"]


def test_spec_errors_can_be_sarif(write, fakegen, tmp_path):
    arguments = ("--spec", write("ops.yaml", BAD_SPEC), "--install-dir", "gen")
    log = json.loads(fakegen(*arguments, "--format", "sarif", status=2).stdout)
    (result,) = log["runs"][0]["results"]
    where = result["locations"][0]["physicalLocation"]
    assert (where["artifactLocation"]["uri"], where["region"]["startLine"]) == ("ops.yaml", 4)

    # A workflow uploads the file whatever happened, and an empty log closes old alerts.
    write("ops.yaml", BAD_SPEC.replace("y.clone", "x.clone"))
    fakegen(*arguments, "--dry-run", "--out", "spec.sarif")
    assert json.loads((tmp_path / "spec.sarif").read_text())["runs"][0]["results"] == []


def test_explain_knows_every_rule(capsys):
    for rule in catalog().values():
        assert main(["explain", rule.id.lower()]) == 0
        text = capsys.readouterr().out
        assert rule.name in text and rule.example.splitlines()[0] in text
    assert main(["explain", "missing-fake-kernal"]) == 2
    assert "missing-fake-kernel" in capsys.readouterr().err


def test_code_is_code_in_html_and_braces_are_text_in_sarif(findings):
    odd = [replace(findings[0], message="`a<b` has {0} and one `")]
    assert "<code>a&lt;b</code> has {0} and one `" in FORMATS["html"](odd, "model.py", ())
    result = json.loads(FORMATS["sarif"](odd, "model.py", ()))["runs"][0]["results"][0]
    assert result["message"]["text"].startswith("`a<b` has {{0}} and one `")


@pytest.mark.parametrize("format", ["json", "sarif", "html"])
def test_what_was_not_checked_reaches_each_format(findings, format):
    assert "other dtypes of lib::pad" in FORMATS[format](
        findings, "model", ["other dtypes of lib::pad"]
    )
