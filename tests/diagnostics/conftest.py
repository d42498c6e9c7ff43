from dataclasses import replace

import pytest

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Frame
from codegen.diagnostics.stacks import place


@pytest.fixture
def findings(write, tmp_path, monkeypatch):
    """One of each shape of finding, in a file whose text is also markup."""
    monkeypatch.chdir(tmp_path)
    path = write(
        "my model.py", 'a = pad(x)\nb = cut(x, "</pre><script>document.title=1</script>")\n'
    )
    first, second = place(str(path), 1, 4, 10), place(str(path), 2)
    mismatch = rule("mismatched-fake-kernel").finding(second, op="lib::cut", detail="its size")
    branch = rule("data-dependent-expression").finding(first, expression="u0 > 2", value=True)
    return [
        replace(rule("missing-fake-kernel").finding(first, op="lib::pad"), count=3),
        replace(mismatch, comparison=(("result size", "[5, 4]", "[5, 9]"),)),
        replace(
            branch,
            related=(("u0 was made", second),),
            stack=(Frame(first, "forward", (("x", "float32[u0]"),)),),
            suppressed="known",
        ),
        rule("unused-xfail").finding(second, reason="gone"),
    ]
