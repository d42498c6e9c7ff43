import gzip
import json

import pytest

from codegen import DiagnosticEngine, Level, Rule

OWN = Rule("X1", "too-slow", Level.WARNING, "{what} is slow")


def runs(text):
    return [
        (run["tool"]["driver"]["name"], [result["message"]["text"] for result in run["results"]])
        for run in json.loads(text)["runs"]
    ]


def test_each_context_is_a_run(tmp_path):
    engine = DiagnosticEngine("outside")
    with engine.context("first"):
        engine.diagnose(OWN, what="a")
    engine.diagnose(OWN, what="b")
    with engine.context("second"):
        pass
    expected = [("outside", ["b is slow"]), ("first", ["a is slow"]), ("second", [])]
    assert runs(engine.to_json()) == expected
    engine.dump(tmp_path / "log", compress=True)
    assert runs(gzip.decompress((tmp_path / "log").read_bytes())) == expected
    engine.clear()
    assert runs(engine.to_json()) == [("outside", [])]


def test_contexts_do_not_nest():
    engine = DiagnosticEngine()
    with pytest.raises(RuntimeError, match="`inner` inside `outer`"):
        with engine.context("outer"), engine.context("inner"):
            pass
    with engine.context("later"):
        engine.diagnose(OWN, what="a")
    assert runs(engine.to_json()) == [("outer", []), ("later", ["a is slow"])]


def test_a_finding_carries_its_stacks():
    def report(**options):
        return DiagnosticEngine().diagnose(OWN, "text", **options)

    assert "diagnose(OWN" in report().location.text
    skipped = report(frames_to_skip=1, level="error")
    assert "skipped = " in skipped.location.text and skipped.fails
    assert not skipped.cpp_stack and report(cpp_stack=True).cpp_stack


def test_a_mistaken_call_says_what_is_wrong():
    with pytest.raises(ValueError, match="no rule `nothing`"):
        DiagnosticEngine().diagnose("nothing")
    with pytest.raises(TypeError, match="needs the field 'what'"):
        DiagnosticEngine().diagnose(OWN)
