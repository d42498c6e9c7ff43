"""`fakegen fix CASE --out SPEC --install-dir DIR`"""

import dataclasses
from pathlib import Path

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
from codegen.evidence.history import history_path
from codegen.files.escaping import printable
from codegen.repair import defaults


def run(arguments: list[str]) -> int:
    parser = parser_for("fix")
    add_case(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="SPEC", help="the spec to write or merge into")
    add("--install-dir", type=Path, required=True, metavar="DIR", help="where the code goes")
    add("--name", default="fakes", help="the Python package's name (default: fakes)")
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
    options = parse_run(parser, arguments)
    if options.onnx and options.standalone:
        parser.error("--onnx needs the generated package, which --standalone does not write")
    check_outputs({"--onnx": options.onnx, "--report": options.report}, options)

    from codegen.observe.cases.subjects import loader, set_training
    from codegen.repair.fix import Options, repair

    set_training(not options.no_grad)
    job = Options(
        **{field.name: getattr(options, field.name) for field in dataclasses.fields(Options)}
    )
    with status_line(f"fixing {options.case}", options.verbose) as progress:
        result = repair(loader(options.case, strict=options.strict), job, progress)
    lines = [f"{change.op}: {change.summary}" for change in result.changes]
    lines += (f"{shim.name}: in `{shim.key}`" for shim in result.survey.shims)
    wrapped = (report.capture for report in result.survey.reports if report.entry)
    for capture in (c for c in wrapped if c.inner or c.attributes is not None):
        why = f"it computes through {capture.called}; {capture.inner}".removesuffix("; ")
        lines.append(f"The op {capture.name} is {capture.function}, because {why}.")
    kept = " and ".join(str(p) for p in (job.out, history_path(job.out)) if p.exists())
    is_changed = result.spec_changed or result.files_changed
    folder = job.install_dir if job.standalone else job.install_dir / "python"
    module = folder / (f"{job.name}.py" if job.standalone else job.name)
    written = f"It generates {module}."
    use = f"Put {folder} on the Python path, and once the ops are defined"
    if any(f.rule.has("harm") for f in result.remaining):
        lines.append(f"Do not use {job.out} or {job.install_dir} as they are.")
    elif lines:
        lines.append(f"Commit {kept}. {written}" if is_changed else "Nothing changed.")
        lines.append(f"{use}: import {job.name}")
    elif not result.failed:
        lines.append("No op needed a repair, so there is nothing to commit or import.")
    print(printable("".join(f"{line}\n" for line in lines)), end="")
    print_findings(result.remaining)
    if result.proof.graph and all(f.rule.level is not Level.ERROR for f in result.remaining):
        how = " in sizes and dtypes. Not all values were compared" if result.proof.unsteady else ""
        how = " in sizes and dtypes. No values were compared" if options.simulate_cuda else how
        print(f"torch.export.export succeeds, and the program agrees with the eager model{how}.")
    if job.onnx:
        print(printable(result.proof.onnx or f"{job.onnx} was not written."))
    for note in result.proof.notes:
        print(printable(f"Note: {note}"))
    if result.survey.python_ops:
        print(
            printable(f"These still need Python at run time: {', '.join(result.survey.python_ops)}")
        )
    if result.failed:
        is_repaired = not job.standalone and any(change.is_repaired for change in result.changes)
        rest = "; the rest is repaired" if is_repaired else ""
        print(f"What is reported above is yours to decide{rest}.")
        branches = (f.op for f in result.remaining if f.rule.has("branch"))
        if any(branches) and not job.assume:
            print("With --assume, a condition on an op's size goes into the spec.")
    if options.report:
        emit_report(result.remaining, options.case, None, options.report, result.unchecked)
    print_unchecked(result.unchecked)
    return int(result.failed or bool(job.onnx and not result.proof.onnx))
