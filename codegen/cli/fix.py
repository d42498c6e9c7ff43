"""`fakegen fix CASE --out SPEC --install-dir DIR`"""

import argparse
import dataclasses
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from codegen.cli.commands import (
    add_budget,
    add_case,
    add_rules_option,
    add_standalone,
    add_target,
    add_timeout,
    check_outputs,
    parse_run,
    parser_for,
)
from codegen.cli.terminal import emit_report, print_findings, print_unchecked, status_line
from codegen.diagnostics.model import Level
from codegen.diagnostics.text import summary
from codegen.evidence.history import history_path
from codegen.files import disk
from codegen.files.errors import FakegenError
from codegen.files.escaping import printable
from codegen.repair import defaults

if TYPE_CHECKING:  # these import torch, which `--help` should not wait for
    from codegen.repair.fix import Options, Repair
    from codegen.repair.patching import Patch


def run(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status."""
    options = parse_run(parser := _parser(), arguments)
    if options.onnx and options.standalone:
        parser.error("--onnx needs the generated package, which --standalone does not write")
    outputs = {"--onnx": options.onnx, "--report": options.report, "--patch": options.patch}
    check_outputs(outputs, options)
    if options.patch:
        _check_patch_file(options.patch)

    from codegen.observe.cases.subjects import CaseFile, set_training
    from codegen.repair.fix import Options, repair
    from codegen.repair.patching import patch_for

    set_training(not options.no_grad)
    job = Options(
        **{field.name: getattr(options, field.name) for field in dataclasses.fields(Options)}
    )
    case = CaseFile(options.case, options.strict)
    with status_line(f"fixing {options.case}", options.verbose) as progress:
        result = repair(case, job, progress)
        patch = patch_for(case, job, result, progress)
    _print([*_repairs(result), *_what_to_do(result, job)])
    print_findings(result.remaining)
    if patch:
        _offer(patch, options.patch)
    _print(_verdict(result, job))
    if options.report:
        emit_report(result.remaining, options.case, None, options.report, result.unchecked)
    print_unchecked(result.unchecked)
    return int(result.failed or bool(job.onnx and not result.proof.onnx))


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("fix")
    add_case(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="SPEC", help="the spec to write or merge into")
    add("--install-dir", type=Path, required=True, metavar="DIR", help="where the code goes")
    add("--name", default="fakes", help="the Python package's name (default: fakes)")
    add("--patch", type=Path, metavar="FILE", help="write edits to your own code here, as a diff")
    add(
        "--assume",
        action="store_true",
        help="accept the example's side of a branch on an op's data-dependent size",
    )
    add(
        "--backend",
        default=defaults.backend(),
        help="of torch.compile in the proof (default: %(default)s)",
    )
    add("--onnx", type=Path, metavar="FILE", help="also write the model as ONNX, and check that")
    add("--report", type=Path, metavar="FILE", help="write the findings as .sarif, .html or .json")
    add_target(parser)
    add_standalone(parser)
    add_budget(parser)
    add_rules_option(parser)
    add_timeout(parser)
    return parser


def _check_patch_file(path: Path) -> None:
    if path.is_file() and (content := path.read_bytes()) and not content.startswith(b"--- a/"):
        raise FakegenError(f"--patch would replace {path}, which is no patch; give another file")


def _print(lines: Iterable[str]) -> None:
    print(printable("".join(f"{line}\n" for line in lines)), end="")


def _repairs(result: "Repair") -> Iterator[str]:
    """Yields a line for each change to the spec, and notes on ops that are no plain function."""
    yield from (f"{change.op}: {change.summary}" for change in result.changes)
    yield from (f"{shim.name}: in `{shim.key}`" for shim in result.scanned.shims)
    for capture in (report.capture for report in result.scanned.reports if report.entry):
        if capture.inner or capture.attributes is not None:
            why = f"it computes through {capture.called}; {capture.inner}".removesuffix("; ")
            yield f"The op {capture.name} is {capture.function}, because {why}."
        if capture.live:
            yield (
                f"{capture.name} calls live objects ({', '.join(capture.live)}). "
                "Another process that loads the program must `supply` them."
            )


def _what_to_do(result: "Repair", job: "Options") -> Iterator[str]:
    """Yields what to commit, and how to use the generated code."""
    folder = job.install_dir if job.standalone else job.install_dir / "python"
    if any(finding.rule.has("harm") for finding in result.remaining):
        yield f"Do not use {job.out} or {job.install_dir} as they are."
    elif result.scanned.shims or any(change.is_repaired for change in result.changes):
        kept = " and ".join(str(p) for p in (job.out, history_path(job.out)) if p.exists())
        module = folder / (f"{job.name}.py" if job.standalone else job.name)
        is_changed = result.spec_changed or result.files_changed
        advice = f"The repairs so far are in {kept}" if result.failed else f"Commit {kept}"
        yield f"{advice}. It generates {module}." if is_changed else "Nothing changed."
        yield f"Put {folder} on the Python path, and once the ops are defined: import {job.name}"
    elif not result.failed:
        yield "No op needed a repair, so there is nothing to commit or import."


def _offer(patch: "Patch", path: Path | None) -> None:
    """Writes the patch to `path`, or else shows it."""
    left = summary(patch.remaining)
    tried = f"`fix` gets further, and leaves {left}" if patch.remaining else "`fix` succeeds"
    if path is None:
        diff = patch.diff.decode(errors="replace").expandtabs().splitlines()
        _print([f"On a copy with this edit, {tried}. --patch FILE writes it.", *diff])
        return
    disk.write_users_file(path, patch.diff)
    is_here = patch.folder == os.getcwd()
    command = f"git apply {shlex.quote(str(path if is_here else path.absolute()))}"
    command = command if is_here else f"cd {shlex.quote(patch.folder)} && {command}"
    _print([f"On a copy with the edit in {path}, {tried}. Run `{command}`, and `fix` again."])


def _verdict(result: "Repair", job: "Options") -> Iterator[str]:
    """Yields what the proof showed, and what is left."""
    from codegen.observe.trace.modes import NO_VALUES

    if result.proof.graph and all(f.rule.level is not Level.ERROR for f in result.remaining):
        if NO_VALUES in result.proof.gaps:
            how = " in sizes and dtypes. No values were compared"
        elif result.proof.unsteady:
            how = " in sizes and dtypes. Not all values were compared"
        else:
            how = ""
        yield f"torch.export.export succeeds, and the program agrees with the eager model{how}."
    if job.onnx:
        yield result.proof.onnx or f"{job.onnx} was not written."
    yield from (f"Note: {note}" for note in result.proof.notes)
    if result.scanned.python_ops:
        yield f"These still need Python at run time: {', '.join(result.scanned.python_ops)}"
    if errors := [finding for finding in result.remaining if finding.fails]:
        state = (
            "its program is not proven" if result.proof.graph else "it has no exported program yet"
        )
        remain = "remain" if errors[1:] else "remains"
        yield f"{summary(errors)} {remain}, so the model is not repaired: {state}."
        if any(f.op for f in errors if f.rule.has("branch")) and not job.assume:
            yield "With --assume, a condition on an op's size goes into the spec."
