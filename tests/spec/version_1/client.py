"""A program for the first release: its Python API, its flags and its CMake functions.

It runs in an empty folder. It must keep running as it is, so never edit it.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import torch

import codegen

CASE = """
import torch

@torch.library.custom_op("first::pairs", mutates_args=())
def pairs(x: torch.Tensor) -> torch.Tensor:
    return torch.stack([x, x]).contiguous()

class Model(torch.nn.Module):
    def forward(self, x):
        return pairs(x) + 1

model, example_args = Model(), (torch.ones(3, 4),)
dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
if __name__ == "__main__":
    model(*example_args)
"""
RULES = "version: 1\nrules:\n  - name: missing-fake-kernel\n    xfail: it is known\n"
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(first CXX)
find_package(TorchFakegen REQUIRED)
fakegen_generate(code SPEC ops.yaml LIBRARY torch_spline_conv RULES rules.yaml NAME first_fakes
                 SHARDS 2 NO_FORMAT INSTALL_DIR made)
fakegen_add_library(shared SPEC ops.yaml)
fakegen_add_library(objects OBJECT SPEC ops.yaml)
fakegen_add_library(shims DEPLOY SPEC ops.yaml)
get_target_property(kind objects TYPE)
get_target_property(libraries shared LINK_LIBRARIES)
file(WRITE told.txt "${kind}\n${libraries}\n${code_DIR}\n${code_PYTHON_DIR}\n${code_SOURCES}")
"""


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def fakegen(words, status=0):
    return run(sys.executable, "-m", "codegen", *words.split(), status=status)


def use_flags():
    scan = "scan first_case.py --no-probe --timeout 100"
    (finding,) = json.loads(fakegen(f"{scan} --format json", status=1))["findings"]
    assert [finding[key] for key in ("rule", "id", "level", "op", "count")] == [
        *("missing-fake-kernel", "FG101", "error", "first::pairs", 1)
    ]
    fakegen(f"{scan} --rules rules.yaml --out scan.sarif.gz")
    assert json.loads(gzip.decompress(Path("scan.sarif.gz").read_bytes()))["version"] == "2.1.0"
    fakegen("fix first_case.py --out ops.yaml --install-dir gen --name mine --budget 300 --assume")
    fakegen("verify first_case.py --spec ops.yaml --budget 50 --format html --out verify.html")
    fakegen("record --out seen.yaml --budget 0 -m first_case")
    assert "first::pairs" in Path("seen.yaml").read_text()
    generate = "--spec ops.yaml --install-dir out --shards 2 --no-format"
    assert "Kernels_1.cpp" in fakegen(f"{generate} --dry-run")
    fakegen(f"{generate} --check", status=1)
    fakegen(f"generate {generate}")
    fakegen(f"{generate} --check")
    fakegen("--spec absent.yaml --install-dir out", status=2)
    assert "missing-fake-kernel" in fakegen("explain FG101")
    assert "missing_fake" in fakegen("examples --tag custom-op --level supported-after-fix")
    fakegen("docs --no-examples --spec ops.yaml --out site")
    assert Path("site/conf.py").is_file()


def use_cmake():
    folder = fakegen("--cmake-dir").strip()
    settings = f"-DTorchFakegen_DIR={folder}", f"-DPython_EXECUTABLE={sys.executable}"
    run("cmake", "-S", ".", "-B", "build", *settings)
    run("cmake", "--build", "build", "--target", "code")
    kind, libraries, made, python, sources = Path("told.txt").read_text().splitlines()
    assert kind == "OBJECT_LIBRARY" and "TorchFakegen::torch" in libraries
    assert Path(made).samefile("build/made") and Path(python, "first_fakes/__init__.py").is_file()
    assert "Kernels_1.cpp" in sources and all(Path(s).is_file() for s in sources.split(";"))


def use_generator():
    made = codegen.generate("api", "ops.yaml", library=["fbgemm"], shards=1, format=False)
    assert made.changed and all(Path(source).is_file() for source in made.cpp_sources)
    assert {*made.changed} <= {*made.outputs}
    Path("Ops.cpp").write_text("{{ namespace.prologue }}{{ names | join }}{{ namespace.epilogue }}")
    with codegen.FileManager("own", ".", generator="mine") as files:
        files.write_sharded(
            "Ops.cpp",
            ["add"],
            key_fn=str,
            env_callable=lambda op: {"names": [op]},
            num_shards=4,
            sharded_keys={"names"},
            base_env={"namespace": codegen.NamespaceHelper("a::b")},
        )
        files.write_outputs("OUTPUTS", "outputs.cmake")
    assert "add" in Path(f"own/Ops_{codegen.stable_hash('add') % 4}.cpp").read_text()
    try:
        codegen.generate("api", "absent.yaml")
    except codegen.FakegenError:
        return
    raise AssertionError("an absent spec was accepted")


def use_diagnostics():
    engine = codegen.DiagnosticEngine("mine", "1")
    with engine.context("exporter"):
        engine.diagnose(codegen.Rule("X1", "slow", codegen.Level.WARNING, "{op} is slow"), op="f")
    (result,) = json.loads(engine.to_json())["runs"][-1]["results"]
    assert (result["ruleId"], result["message"]["text"]) == ("X1", "f is slow")


def use_repair():
    recording = codegen.record("again.yaml", "first_case.py", budget=0)
    assert recording.successful() and [*recording.outcomes] == ["first::pairs"]
    sys.path.insert(0, ".")
    from first_case import dynamic_shapes, example_args, model, pairs

    report = codegen.scan(model, example_args, dynamic_shapes=dynamic_shapes, probe=False)
    (finding,) = report.findings
    assert isinstance(finding, codegen.Finding) and not report.successful()
    assert (finding.op, finding.level) == ("first::pairs", codegen.Level.ERROR)
    assert finding.message in str(report) and json.loads(report.render("sarif"))["runs"]
    assert codegen.verify(pairs, example_args, spec="ops.yaml", budget=50) is None
    x = torch.rand(5, 4)
    for program in (
        report.apply_suggested_fixes("ops.yaml", budget=50),
        codegen.fix(model, example_args, dynamic_shapes=dynamic_shapes, out="ops.yaml", budget=50),
    ):
        torch.testing.assert_close(program.module()(x), model(x))
    sys.path.insert(0, "gen/python")
    import mine

    program = torch.export.export(model, example_args, dynamic_shapes=dynamic_shapes)
    torch.testing.assert_close(mine.insert_guards(program).module()(x), model(x))


@codegen.export_case(example_args=(torch.ones(2),), support_level=codegen.SupportLevel.SUPPORTED)
class Doubles(torch.nn.Module):
    """Doubles."""

    def forward(self, x):
        return x * 2


for name, text in {"first_case.py": CASE, "rules.yaml": RULES, "CMakeLists.txt": PROJECT}.items():
    Path(name).write_text(text)
assert isinstance(Doubles, codegen.ExportCase) and Doubles.description == "Doubles."
for use in (use_flags, use_cmake, use_generator, use_diagnostics, use_repair):
    use()
