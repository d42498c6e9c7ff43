"""`fakegen --install-dir DIR`"""

import codecs

import pytest

from codegen import generate

SPEC = """\
version: 1
ops:
  - func: a::pool(Tensor x, SymInt k, str mode="max") -> Tensor
    flagged: [missing-fake-kernel]
    requires: [x.ndim >= 1, 'mode in ("max", "sum")']
    returns: x.new_empty((*x.shape[:-1], ceil_div(x.shape[-1], k)))
  - func: a::copy(Tensor x) -> Tensor
    returns: torch.empty_like(x)
"""
RESTYLED = """\
---
# café
ops:
-   returns: 'torch.empty_like( x )'
    func: "a::copy( Tensor  x )->(Tensor)"

-   func: >-
        a::pool(Tensor x,SymInt k,
        str mode = 'max') -> Tensor
    flagged: missing-fake-kernel
    requires: (x.ndim>=1) and mode in ('max','sum')   # both
    returns: |
        x.new_empty((*x.shape[ : -1],
                     ceil_div(x.shape[-1], k),))
version: "1"
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def run(fakegen, write):
    write("ops.yaml", SPEC)
    return lambda *more, **o: fakegen("--spec", "ops.yaml", "--install-dir", "gen", *more, **o)


def test_a_dry_run_lists_the_outputs_and_writes_nothing(run, tmp_path):
    listed = run("--dry-run").stdout.splitlines()
    assert not (tmp_path / "gen").exists()
    assert run().stdout == ""
    assert listed == [f"gen/{name}" for name in sorted(contents(tmp_path / "gen"))]


def test_one_edited_rule_makes_one_shard_stale_per_language(run, write, tmp_path):
    run("--check", status=1)
    assert not (tmp_path / "gen").exists()
    run()
    write("ops.yaml", f"# a comment\n{SPEC}")
    run("--check")
    write("ops.yaml", SPEC.replace("torch.empty_like(x)", "x.new_empty(x.shape)"))
    stale = run("--check", status=1).stdout.splitlines()
    assert [name.rsplit("_", 1)[0] for name in stale] == [
        "gen/cpp/KernelsEverything.cpp",
        "gen/cpp/Kernels",
        "gen/python/fakes/_kernels",
    ]


def test_a_damaged_output_is_repaired_and_old_ones_go(run, tmp_path):
    run("--shards", 2, "--name", "mine")
    before = contents(tmp_path / "gen")
    (tmp_path / "gen/cpp/Runtime.h").write_text("damaged")
    run("--shards", 2, "--name", "mine")
    assert contents(tmp_path / "gen") == before
    run()
    run("--shards", 2, "--name", "mine")
    assert contents(tmp_path / "gen") == before


def test_the_bytes_depend_on_the_inputs_alone(fakegen, write, tmp_path, monkeypatch):
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        fakegen("--spec", write(f"{seed}/ops.yaml", SPEC), "--install-dir", f"gen{seed}")
    assert contents(tmp_path / "gen1") == contents(tmp_path / "gen2")


@pytest.mark.parametrize(
    "saved",
    [
        RESTYLED.encode(),
        RESTYLED.replace("\n", "\r\n").encode("cp1252"),
        codecs.BOM_UTF8 + RESTYLED.encode(),
        RESTYLED.replace("\n", "\r\n").encode("utf-16"),
        RESTYLED.encode("utf-16-be"),
    ],
    ids=["style", "windows", "bom", "utf-16", "utf-16 without a mark"],
)
def test_how_a_file_was_typed_or_saved_changes_no_output(saved, write, tmp_path):
    (tmp_path / "saved.yaml").write_bytes(saved)
    generate(tmp_path / "clean", write("ops.yaml", SPEC), format=False)
    generate(tmp_path / "saved", tmp_path / "saved.yaml", format=False)
    assert contents(tmp_path / "saved") == contents(tmp_path / "clean")


def test_errors_in_both_files_are_quoted_and_change_nothing(run, write, tmp_path):
    run()
    before = contents(tmp_path / "gen")
    write("ops.yaml", SPEC.replace("like(x)", "like(xx)").replace("flagged", "flaged"))
    write("rules.yaml", "version: 1\nrules:\n  - {name: missing-fake-kernel, generate: [gaurd]}")
    errors = run("--rules", "rules.yaml", status=2).stderr
    lines = errors.splitlines()
    assert [line.split(": ")[0] for line in lines if "error[" in line] == [
        "ops.yaml:4:5",
        "ops.yaml:8:31",
        "rules.yaml:3:44",
    ]
    assert lines[4].index("xx") == lines[5].index("^^ did you mean `x`?")
    assert "Traceback" not in errors
    assert contents(tmp_path / "gen") == before


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--spec", "absent.yaml"], "cannot read absent.yaml"),
        (["--spec", "."], "cannot read ."),
        (["--library", "nope"], "there is no library `nope`"),
        (["--name", "my-fakes"], "cannot name the package"),
        (["--shards", "0"], "number of shards"),
        (["--install-dir", "ops.yaml"], "cannot make the folder ops.yaml"),
    ],
)
def test_bad_usage_is_one_line(run, arguments, message):
    (line,) = run(*arguments, status=2).stderr.splitlines()
    assert message in line


def test_the_default_spec_is_the_local_one_or_the_demo(fakegen, write, tmp_path):
    assert "packaged demo" in fakegen("--install-dir", "gen").stderr
    write("yaml/ops.yaml", SPEC)
    assert "using yaml/ops.yaml" in fakegen("--install-dir", "gen").stderr
    assert "a::pool" in (tmp_path / "gen/cpp/KernelsEverything.cpp").read_text()


@pytest.mark.parametrize("arguments", [["--help"], ["--install-dir", "gen"]])
def test_torch_is_not_imported(python, arguments):
    lines = python("-X", "importtime", "-m", "codegen", *arguments).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "argparse" in imported and "torch" not in imported


def test_an_installed_wheel_works_in_an_empty_folder(python, request, tmp_path):
    pytest.importorskip("hatchling")
    python("-m", "build", "--wheel", "--no-isolation", "-o", ".", request.config.rootpath)
    (wheel,) = tmp_path.glob("*.whl")
    python("-m", "zipfile", "-e", wheel, "site")
    folder = python("-m", "codegen", "--cmake-dir", path=["site"]).stdout.strip()
    assert folder == str(tmp_path / "site/codegen/cmake")
    assert (tmp_path / folder / "TorchFakegenConfig.cmake").exists()
    python("-m", "codegen", "--install-dir", "installed", path=["site"])
    python("-m", "codegen", "--install-dir", "checkout")
    assert contents(tmp_path / "installed") == contents(tmp_path / "checkout")
