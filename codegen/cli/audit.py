"""`fakegen audit MODULE...`"""

from pathlib import Path

from codegen.cli import commands
from codegen.cli.terminal import (
    emit_report,
    print_findings,
    print_table,
    print_unchecked,
    status_line,
)


def run(arguments: list[str]) -> int:
    """Runs the command, and returns 1 if it finds an error that is not expected."""
    parser = commands.parser_for("audit")
    add = parser.add_argument
    add("modules", nargs="+", metavar="MODULE", help="a module that registers ops")
    add("--ops", action="append", metavar="GLOB", help="only these ops, as in 'my_library::*'")
    add("--write", type=Path, metavar="SPEC", help="merge a rule for each faulty op into this spec")
    about = "start from the calls that `record` saved, as in ops.calls.json"
    add("--calls", type=Path, action="append", default=[], metavar="FILE", help=about)
    add("--no-probe", action="store_true", help="call no kernel")
    for option in (commands.add_report_options, commands.add_baseline, commands.add_rules_option):
        option(parser)
    commands.add_budget(parser)
    commands.add_run_options(parser)
    options = commands.parse_run(parser, arguments)
    options.spec = [*filter(None, [options.write]), *options.calls]
    commands.check_report_file(options)

    from codegen.diagnostics.baseline import Baseline
    from codegen.repair.audit import audit

    baseline, title = Baseline(options.baseline), ", ".join(options.modules)
    given = {name: getattr(options, name) for name in ("write", "calls", "budget", "rules")}
    with status_line(f"importing {title}", options.verbose) as progress:
        result = audit(
            options.modules,
            ops=options.ops or "*",
            probe=not options.no_probe,
            progress=progress,
            **given,
        )
    findings = baseline.apply(result.findings)
    emit_report(findings, title, options.format, options.out, result.unchecked)
    if options.out and options.baseline:
        print_findings([finding for finding in findings if finding.fails])
    print_unchecked(result.unchecked)
    if options.format in (None, "text") or options.out:
        rows = ((op, column, str(count)) for op, (column, count) in result.verdicts.items())
        print_table(("op", "fake", "calls that agree"), rows)
        totals = {name: str(count) for name, count in result.counts.items() if name != "written"}
        written = f"\n{options.write}: {result.counts['written']} rules written\n"
        print(written if options.write else "")
        print_table([*totals], [[*totals.values()]])
    return int(any(finding.fails for finding in findings))
