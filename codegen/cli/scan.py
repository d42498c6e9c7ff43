"""`fakegen scan CASE`"""

from codegen.cli import commands
from codegen.cli.terminal import emit_report, print_unchecked, status_line


def run(arguments: list[str]) -> int:
    """Runs the command, and returns 1 if it finds an error that is not expected."""
    parser = commands.parser_for("scan")
    commands.add_case(parser)
    commands.add_report_options(parser)
    add = parser.add_argument
    add("--no-probe", action="store_true", help="call kernels only with the case's own inputs")
    add("--spec", action="append", default=[], metavar="FILE", help="obey its `probe` keys")
    commands.add_baseline(parser)
    commands.add_target(parser)
    commands.add_rules_option(parser)
    commands.add_timeout(parser)
    options = commands.parse_run(parser, arguments)
    commands.check_report_file(options)

    from codegen.diagnostics.baseline import Baseline
    from codegen.diagnostics.errors import SpecError
    from codegen.observe.cases.subjects import set_training
    from codegen.repair.scan import scan

    baseline = Baseline(options.baseline)
    set_training(not options.no_grad)
    try:
        with status_line(f"scanning {options.case}", options.verbose) as progress:
            given = {
                name: getattr(options, name) for name in ("rules", "spec", "timeout", "strict")
            }
            report = scan(options.case, probe=not options.no_probe, progress=progress, **given)
    except SpecError as error:
        if options.format or options.out:
            emit_report(error.findings, options.case, options.format, options.out)
        raise
    findings = baseline.apply(report.findings)
    emit_report(findings, options.case, options.format, options.out, report.unchecked)
    print_unchecked(report.unchecked)
    return int(any(finding.fails for finding in findings))
