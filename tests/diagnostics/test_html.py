"""The HTML report in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest

from codegen.diagnostics.formats import FORMATS

# Runs in a page that frames the report, so the report itself is as it was written.
DRIVER = """
<iframe src="report.html" onload="drive(this.contentWindow)"></iframe><pre id="seen"></pre>
<script>
function drive(view) {
  const page = view.document, texts = query => [...page.querySelectorAll(query)]
    .filter(each => each.checkVisibility()).map(each => each.textContent);
  function choose(id, value) {
    const control = page.getElementById(id);
    control.value = value;
    control.dispatchEvent(new view.Event("input", {bubbles: true}));
    const shown = [...texts("article > code"), ...texts("#shown")];
    control.value = "";
    return shown;
  }
  document.getElementById("seen").textContent = JSON.stringify({
    title: page.title, summary: texts("#summary"), sides: texts("td"), marked: texts(".here"),
    outside: page.querySelectorAll("[src], [href]").length,
    level: choose("level", "suppressed"), rule: choose("rule", "unused-xfail"),
    op: choose("op", "lib::cut"), search: choose("search", "HAS NO FAKE"),
  });
}
</script>
"""


def test_the_page_shows_and_filters_findings(findings, write, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if browser is None:
        pytest.skip("there is no Chromium")
    write("report.html", FORMATS["html"](findings, "model.py", ()))
    flags = ("--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom")
    offline = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")
    page, profile = write("driver.html", DRIVER), f"--user-data-dir={tmp_path / 'profile'}"
    command = [browser, *flags, *offline, profile, page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r'id="seen">(.*?)</pre>', dom)[1]))
    assert seen.pop("marked")[:2] == ["1a = pad(x)", f"2{findings[1].location.text}"]
    assert seen == {
        "title": "fakegen: model.py",
        "summary": ["2 errors, 1 warning, 1 suppressed"],
        "sides": ["[5, 4]", "[5, 9]"],
        "outside": 0,
        "level": ["FG301 data-dependent-expression", "1 of 4"],
        "rule": ["FG403 unused-xfail", "1 of 4"],
        "op": ["FG102 mismatched-fake-kernel", "1 of 4"],
        "search": ["FG101 missing-fake-kernel", "1 of 4"],
    }
