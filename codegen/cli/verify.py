"""`fakegen verify CASE`"""

from codegen.cli import commands
from codegen.cli.terminal import emit_report, print_table, print_unchecked, status_line
from codegen.repair import defaults


def run(arguments: list[str]) -> int:
    """Runs the command, and returns 1 if it finds an error that is not expected."""
    parser = commands.parser_for("verify")
    commands.add_case(parser)
    commands.add_spec_options(parser, many=None)
    commands.add_budget(parser, defaults.VERIFY_BUDGET)
    commands.add_report_options(parser)
    commands.add_rules_option(parser)
    commands.add_timeout(parser)
    options = commands.parse_run(parser, arguments)
    commands.check_report_file(options)

    from codegen.diagnostics.policy import load_policy
    from codegen.observe.cases.subjects import loader
    from codegen.repair.reporting import tidy
    from codegen.repair.verify import verified

    policy, given = load_policy(options.rules), (options.spec, options.library, options.budget)
    with status_line(f"verifying {options.case}", options.verbose) as progress:
        result = verified(loader(options.case), *given, options.timeout, progress)
    findings = policy.apply(tidy(result.findings))
    if options.format in (None, "text") or options.out:
        rows = ((r.capture.name, str(r.agreed), str(r.refused), r.summary) for r in result.reports)
        print_table(("op", "calls agree", "refused", "verdict"), sorted(rows))
    emit_report(findings, options.case, options.format, options.out, result.unchecked)
    print_unchecked(result.unchecked)
    return int(any(finding.fails for finding in findings))
