"""A slip in a path costs neither the user's files nor a long run."""

import pytest

from codegen.cli.main import main

FILES = {
    "ops.yaml": "version: 1\n",
    "ops.json": '{"version": 1}',
    "case.py": "raise SystemExit('the case ran')\n",
}


@pytest.mark.parametrize(
    "command, message",
    [
        ("--spec ops.yaml --install-dir gen --out ops.yaml", "would replace ops.yaml"),
        ("--spec ops.json --install-dir gen --format json --out ./ops.json", "would replace"),
        ("verify case.py --spec ops.yaml --out ops.yaml", "would replace ops.yaml"),
        ("scan case.py --format text --out case.py", "would replace case.py"),
        ("scan case.py --out ops.yaml", "would replace ops.yaml"),
        ("--spec ops.yaml --install-dir gen --out .", "it is a folder"),
        ("fix case.py --out new.yaml --install-dir case.py", "case.py is not a folder"),
        ("record --out case.py/new.yaml case.py", "case.py is not a folder"),
    ],
)
def test_it_is_refused_at_once(write, tmp_path, monkeypatch, capsys, command, message):
    for name, text in FILES.items():
        write(name, text)
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == FILES
