"""No command exits with 0 while it holds proof of a fault."""

import json
import os
import pty
import re
import subprocess
import sys
import textwrap

import pytest
import yaml

HEAD = """
    import torch

    library = torch.library.Library("v", "FRAGMENT")

    def define(schema, kernel, fake=None, key="CPU"):
        name = schema.partition("(")[0]
        library.define(schema)
        library.impl(name, kernel, key)
        if fake:
            torch.library.register_fake(f"v::{name}", fake, lib=library)
        return getattr(torch.ops.v, name)

    def like(x, *_):
        return x.new_zeros(x.shape)
"""


def faults(fakegen, tmp_path, command, *flags, status=1):
    fakegen(command, "case.py", "--out", "report.json", *flags, status=status)
    report = json.loads((tmp_path / "report.json").read_text())
    return {(finding["op"], finding["rule"]) for finding in report["findings"]}


def test_every_command_finds_the_same_faults(write, fakegen, tmp_path):
    case = """
    def writes(x, scratch, on):
        if on:
            scratch.fill_(7)
        return like(x)

    class Packed(torch.nn.Parameter):
        pass

    weight = Packed(torch.ones(2, 3), requires_grad=False)
    one = "(Tensor x) -> Tensor"
    ops = [
        define("right" + one, like, like),
        define("capped" + one, lambda x: like(x[:3000] if x.ndim else x), like),
        define("rank" + one, lambda x: like(x.flatten(0, -2) if x.ndim > 2 else x), like),
        define("dtype" + one, lambda x: like(x).float(), like),
        define("layout" + one, torch.zeros_like, like),
        define("alias" + one, lambda x: x if x.dtype == torch.half and x.is_contiguous() else like(x), like),
        define("borrows" + one, lambda x: torch.from_numpy(x.contiguous().numpy()[...]), like),
        define("offset" + one, lambda x: x.new_zeros(x.numel() + 1)[1:].view(x.shape), like),
        define("silent(Tensor x) -> ()", lambda x: None, lambda x: None),
    ]
    flag = define("flag(Tensor x, bool on) -> Tensor", lambda x, on: like(x[None] if on else x), like)
    write = define("write(Tensor x, Tensor scratch, bool on) -> Tensor", writes, like)
    packed = define("packed" + one, lambda x: like(x[None]), like)

    def model(x):
        return [op(x) for op in ops], flag(x, False), write(x, x * 2, False), packed(weight)

    example_args = (torch.ones(4, 3),)
    if __name__ == "__main__":
        model(*example_args)
    """
    write("case.py", HEAD + case)
    wrong = ("capped", "rank", "dtype", "layout", "flag", "packed")
    expected = {(f"v::{name}", "mismatched-fake-kernel") for name in wrong} | {
        ("v::alias", "undeclared-alias"),
        ("v::borrows", "undeclared-alias"),
        ("v::offset", "unaligned-result"),
        ("v::silent", "hidden-effect"),
        ("v::write", "undeclared-mutation"),
    }
    assert faults(fakegen, tmp_path, "verify") == expected
    # Non-strict export cannot take a subclass of Parameter.
    assert faults(fakegen, tmp_path, "scan") == expected | {("", "export-failed")}
    fakegen("record", "--budget", 600, "--out", "ops.yaml", "case.py")
    ops = yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"]
    assert {(op["func"].partition("(")[0], f) for op in ops for f in op["flagged"]} == expected


def test_ops_of_the_backward_pass_are_repaired(write, fix, use):
    case = """
    def into(grad, buffer):
        buffer.numpy()[...] = 2 * grad.numpy()

    rows = define("rows(Tensor x) -> Tensor", lambda x: x.contiguous() * 1, lambda x: like(x[0]))
    into = define("into(Tensor grad, Tensor buffer) -> ()", into, lambda *_: None)
    twice = define("twice(Tensor x) -> Tensor", lambda x: like(x).add_(x, alpha=2), like)

    def backward(ctx, grad):
        into(grad, buffer := torch.zeros_like(grad))
        return buffer * rows(grad).ndim / 2

    torch.library.register_autograd("v::twice", backward, lib=library)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, x):
            return (twice(x * self.weight),)

    model, example_args, new_args = Model(), (torch.rand(5, 3),), (torch.rand(8, 3),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("case.py", HEAD + case)
    assert set(re.findall(r"(v::\w+): added", fix())) == {"v::rows", "v::into"}
    use()


def test_effects_stay_in_order_and_offsets_compile(write, fix, use):
    case = """
    calls = []
    first = define("first(Tensor x) -> ()", lambda x: calls.append("first"))
    second = define("second(Tensor x) -> ()", lambda x: calls.append("second"), lambda x: None)
    tail = define("tail(Tensor x) -> Tensor", lambda x: x.new_ones(x.numel() + 1)[1:])

    class Model(torch.nn.Module):
        def forward(self, x):
            second(x.sin().sum())
            first(x)
            return (tail(x @ x.T),)

    model, example_args, new_args = Model(), (torch.rand(5, 3),), (torch.rand(8, 3),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)

    def check():
        decomposed = torch.export.export(model, new_args).run_decompositions().module()
        for run in (decomposed, torch.compile(model, fullgraph=True)):
            calls.clear()
            run(*new_args)
            assert calls == ["second", "first"], calls
    """
    write("case.py", HEAD + case)
    assert "unaligned-result" in fix()
    use("inductor")
    assert "Nothing changed." in fix()


@pytest.mark.parametrize("mark", ["inferred: {probes: 50, device: cpu}", "# by hand"])
def test_a_saved_rule_meets_the_whole_log(write, fix, fakegen, tmp_path, mark):
    case = """
    padded = define("padded(Tensor x) -> Tensor", lambda x: x.new_zeros(-(-len(x) // 4096) * 4096))
    kept = define("kept(Tensor x) -> Tensor", lambda x: torch.cat([x.new_zeros(1), x[x > 0]]))
    sound = define("sound(Tensor x) -> Tensor", like, like)
    model, example_args = lambda x: (padded(x), kept(x), sound(x)), (torch.randn(7),)
    """
    rules = {"padded": "(4096,)", "kept": "(dynamic() + 1,)", "sound": "(7,)"}
    entries = (f"""
          - func: v::{name}(Tensor x) -> Tensor
            {mark}
            requires: [x.ndim == 1, x.numel() > 0]
            returns: x.new_empty({shape})""" for name, shape in rules.items())
    write("case.py", HEAD + case)
    write("ops.yaml", "version: 1\nops:" + textwrap.dedent("".join(entries)))
    wrong = faults(fakegen, tmp_path, "verify", "--spec", "ops.yaml")
    assert {op for op, _ in wrong} == {"v::padded", "v::sound"}
    report = fix(status=int("hand" in mark))
    assert re.findall(r"(v::\w+): (?:updated|disagrees)", report) == ["v::padded", "v::sound"]
    assert "v::kept: kept" in report
    if "inferred" in mark:
        assert "round_up(x.shape[0], 4096)" in (tmp_path / "ops.yaml").read_text()


@pytest.mark.parametrize("budget, has_calls", [(300, True), (0, True), (300, False), (0, False)])
def test_a_second_program_keeps_the_calls_of_the_first(
    write, fakegen, python, tmp_path, budget, has_calls
):
    library = """
    def resize(x, mode):
        return x.new_zeros(x.numel() * {"twice": 2, "same": 1}[mode])

    resize = define("resize(Tensor x, str mode) -> Tensor", resize)
    """
    write("ops.py", HEAD + library)
    program = "import torch, ops\nfor n in (3, 5, 8, 11, 14, 23): ops.resize(torch.ones(n), {!r})"
    record = ("record", "--budget", budget, "--out", "ops.yaml")
    fakegen(*record, write("train.py", program.format("twice")))
    if not has_calls:
        (tmp_path / "ops.calls.json").unlink()
    can_widen = bool(budget or has_calls)
    fakegen(*record, write("serve.py", program.format("same")), status=int(not can_widen))
    fakegen("--spec", "ops.yaml", "--install-dir", "gen", "--no-format")
    script = "import fakes, ops, sys, torch\nfor mode in sys.argv[1:]: print(len(ops.resize(torch.ones(5, device='meta'), mode)))"
    sizes = python("-c", script, "twice", *["same"] * can_widen, path=["gen/python"]).stdout.split()
    assert sizes == ["10", "5"][: 1 + can_widen]


def test_one_ops_death_costs_that_op_alone_and_the_gaps_are_named(write, fakegen):
    case = """
    import os, signal
    from codegen.examine import driver

    def dying(task, *rest, examine=driver.examine):
        if task.capture.name == "v::fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        return examine(task, *rest)

    driver.examine = dying

    def fatal(x):
        return like(x)

    def matrices(x):
        assert x.ndim == 2
        return like(x)

    ops = [define(f"{f.__name__}(Tensor x) -> Tensor", f, like) for f in (fatal, matrices)]
    model, example_args = lambda x: [op(x) for op in ops], (torch.ones(4, 3),)
    """
    done = fakegen("scan", "-v", write("case.py", HEAD + case), status=1)
    assert "error[op-not-examined]: v::fatal was not examined" in done.stdout
    assert done.stdout.endswith(": 1 error\n")
    counts = r"v::matrices: \d\d+ accepted, \d\d+ rejected, 0 crashed.*stopped because.*fake \d"
    assert re.search(counts, done.stderr)
    assert "v::matrices, other ranks: no probe" in done.stderr.partition("Not checked:")[2]


def test_a_slow_op_is_not_silent_on_a_terminal(write, tmp_path):
    case = """
    import time

    slow = define("slow(Tensor x) -> Tensor", lambda x: time.sleep(0.1) or like(x), like)
    model, example_args = lambda x: slow(x), (torch.ones(3),)
    """
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "codegen", "verify", write("case.py", HEAD + case)]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        while b"examining v::slow (2 s)" not in shown and b"v::slow (3 s)" not in shown:
            shown += os.read(ours, 1000)
        process.kill()


def test_torch_is_known_wherever_it_is_installed(python, tmp_path):
    import torch

    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "torch").symlink_to(os.path.dirname(torch.__file__))
    script = "import torch; from codegen.observe import stacks; print(torch.nn.__file__, stacks.is_machinery(torch.nn.__file__))"
    assert python("-c", script, path=["build"]).stdout.endswith("build/torch/nn/__init__.py True\n")


def test_a_repair_that_breaks_another_way_to_run_the_model_fails(write, fix):
    case = """
    op = define("op(Tensor x) -> Tensor", like, lambda x: like(x))

    def model(x):
        is_compiled = torch.compiler.is_dynamo_compiling()
        return op(x.flatten()).view(x.shape) if is_compiled else op(x), missing(x)

    missing = define("missing(Tensor x) -> Tensor", like)
    example_args = (torch.ones(4, 3),)
    """
    write("case.py", HEAD + case)
    rule = "x.new_empty(x.shape if x.ndim == 2 else (5,))"
    write(
        "ops.yaml",
        f"version: 1\nops:\n- {{func: v::op(Tensor x) -> Tensor, probe: false, returns: '{rule}'}}",
    )
    assert "error[repair-does-harm]: torch.compile worked without" in fix(status=1)


def test_a_sound_model_has_nothing_to_commit(write, fix):
    write("case.py", HEAD + "    model, example_args = torch.nn.ReLU(), (torch.ones(3),)")
    assert "No op needed a repair" in (report := fix()) and "Commit" not in report


def test_autocast_inside_a_kernel_reaches_the_trace(write, fix, use):
    case = """
    gram = define("gram(Tensor x) -> Tensor", lambda x: x @ x.T, lambda x: x.new_empty(x.shape[0], x.shape[0]))

    class Model(torch.nn.Module):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                narrow = gram(x)
            return narrow, gram(x)

    model, example_args, new_args = Model(), (torch.rand(5, 3),), (torch.rand(8, 3),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("case.py", HEAD + case)
    assert "autocast-dependent" in fix()
    use()


def test_a_rank_that_the_data_decides_is_made_uniform(write, fix, use):
    case = """
    def pick(x, rows):
        return x.index_select(0, rows) if rows.numel() else x.new_zeros(0)

    pick = define("pick(Tensor x, Tensor rows) -> Tensor", pick)

    class Model(torch.nn.Module):
        def forward(self, x):
            return (pick(x, (x[:, 0] > 0).nonzero().flatten()).sum(),)

    model, example_args, new_args = Model(), (torch.rand(5, 3),), (-torch.rand(8, 3),)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    """
    write("case.py", HEAD + case)
    assert "unsteady-result" in fix()
    use()


def test_what_the_program_showed_counts_though_no_probe_shows_it(write, fakegen, tmp_path):
    case = """
    dtype, fresh = torch.float32, [True]

    def once(x, buffer):
        if fresh:
            buffer.fill_(fresh.pop())
        return like(x)

    first = define("first(Tensor x, Tensor buffer) -> Tensor", once, like)
    moody = define("moody(Tensor x) -> Tensor", lambda x: like(x).to(dtype), like)
    late = define("late(Tensor x, int n) -> Tensor", lambda x, n: like(x[None] if n == 7771 else x), like)
    busy = define("busy(Tensor x, int n) -> Tensor", like, like)

    def model(x):
        global dtype
        dtype = torch.float16
        half = moody(x)
        dtype = torch.float32
        many = [late(x, n) for n in (*range(20), 7771)] + [busy(x, n) for n in range(80)]
        return first(x, x * 0), half, many

    example_args = (torch.ones(3),)
    """
    write("case.py", HEAD + case)
    done = fakegen("verify", "case.py", "--budget", 100, "--format", "json", status=1)
    assert {(f["op"], f["rule"]) for f in json.loads(done.stdout)["findings"]} == {
        ("v::first", "undeclared-mutation"),
        ("v::first", "hidden-effect"),
        ("v::moody", "mismatched-fake-kernel"),
        ("v::moody", "op-not-probed"),
        ("v::late", "mismatched-fake-kernel"),
    }
    assert re.findall(r"(\S+), some of the program's calls", done.stderr) == ["v::busy"]


def test_a_spec_that_scan_does_not_apply_hides_no_fault(write, fakegen, tmp_path):
    case = """
    op = define("op(Tensor x) -> Tensor", like, lambda x: like(x) if len(x.shape) and x.shape[0] > 2 else like(x))
    model, example_args = lambda x: op(x[x > 0]), (torch.ones(6),)
    """
    write("case.py", HEAD + case)
    write("ops.yaml", "{version: 1, ops: [{func: v::op(Tensor x) -> Tensor, returns: x.clone()}]}")
    found = faults(fakegen, tmp_path, "scan", "--no-probe", "--spec", "ops.yaml")
    assert found == {("v::op", "fake-kernel-raises")}


def test_record_sees_a_write_by_an_op_that_only_a_child_has(write, fakegen):
    child = 'define("op(Tensor x) -> Tensor", lambda x: x.add_(1) * 2, like)(torch.ones(3))'
    write("child.py", f"{HEAD}\n    {child}")
    write("run.py", "import subprocess, sys\nsubprocess.check_call([sys.executable, 'child.py'])")
    assert "undeclared-mutation" in fakegen("record", "--out", "ops.yaml", "run.py").stdout


def test_fix_says_what_it_did_not_prove(write, fakegen):
    case = """
        import os, torch

        class Model(torch.nn.Module):
            runs = []

            def forward(self, x):
                self.runs.append(os.getpid())
                if not torch.compiler.is_compiling():
                    assert self.runs.count(os.getpid()) <= {most}, "it is full"
                return {result}

        model, example_args = Model(), (torch.ones(3),)
    """

    def fix(result, most=99, status=0):
        write("case.py", case.format(result=result, most=most))
        places = ("--out", "ops.yaml", "--install-dir", "gen", "--rules", "rules.yaml")
        return fakegen("fix", "case.py", *places, status=status)

    write("rules.yaml", "{version: 1, rules: [{name: data-dependent-expression, xfail: known}]}")
    done = fix("x + 1, x * len(self.runs)", status=1)
    assert "result 1 changes from one eager run to the next, and here it does not" in done.stdout
    assert "the values of result 1: two eager runs differ" in done.stderr
    assert "export and torch.compile: they are" in fix("x if x.sum() > 0 else -x").stderr
    assert "it is full when it is run again" in fix("x + 1", most=1, status=1).stdout


def test_verify_warns_of_an_op_that_it_could_not_examine(write, python):
    script = """
    import codegen, contextlib

    op = define("op(Tensor x) -> Tensor", lambda x: 1 / 0, like)

    def model(x):
        with contextlib.suppress(ZeroDivisionError):
            op(x)

    codegen.verify(model, (torch.ones(2),))
    """
    assert "UserWarning: v::op was not examined" in python(write("run.py", HEAD + script)).stderr


def test_a_size_that_no_probe_could_change_is_reported_with_its_cure(write, fakegen):
    case = """
    def append_means(x, ids, bias):
        if ids.numpy().tolist() != [n * len(bias) // len(x) for n in range(len(x))]:
            raise ValueError("the segments must be sorted and even")
        return torch.from_numpy(x.numpy()[: len(bias)].repeat(2))

    op = define("append_means(Tensor x, Tensor ids, Tensor bias) -> Tensor", append_means)
    pairs = define("pairs(Tensor x) -> ((Tensor, Tensor)[])", lambda x: [(like(x), like(x))])

    class Model(torch.nn.Module):
        def forward(self, x, ids, bias):
            return op(x, ids, bias), pairs(x)

    model, example_args = Model(), (torch.ones(12), torch.arange(12) // 4, torch.ones(3))
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) * 3
    """
    write("case.py", HEAD + case)
    command = ("fix", "case.py", "--out", "ops.yaml", "--install-dir", "gen", "--budget", 200)
    report = fakegen(*command, status=1).stdout
    assert "a rule cannot give a result of type `(Tensor, Tensor)[]`" in report
    assert re.search(r"needs `bias.shape\[0\] == 3`.*?as the case's `extra_args`", report, re.S)
