"""`fakegen verify CASE`"""

from codegen.cli.commands import (
    add_budget,
    add_case,
    add_report_options,
    add_rules_option,
    add_spec_options,
    add_timeout,
    check_report_file,
    parser_for,
)
from codegen.cli.terminal import emit_report, print_table, status_line
from codegen.repair import defaults


def run(arguments: list[str]) -> int:
    parser = parser_for("verify")
    add_case(parser)
    add_spec_options(parser, many=None)
    add_budget(parser, defaults.VERIFY_BUDGET)
    add_report_options(parser)
    add_rules_option(parser)
    add_timeout(parser)
    options = parser.parse_args(arguments)
    check_report_file(options)

    from codegen.diagnostics.policy import load_policy
    from codegen.observe.cases.subjects import loader
    from codegen.repair.reporting import tidy
    from codegen.repair.verify import Check, verdicts

    policy, results = load_policy(options.rules), []
    check = Check(options.spec, options.library, options.budget, options.timeout)
    with status_line(f"verifying {options.case}") as progress:
        for verdict in verdicts(loader(options.case), check):
            results.append(verdict)
            progress(f"{verdict.op}: {verdict.summary}")
    results.sort(key=lambda verdict: verdict.op)
    findings = policy.apply(tidy(verdict.finding for verdict in results if verdict.finding))
    if options.format in (None, "text") or options.out:
        rows = ((v.op, str(v.agreed), str(v.refused), v.summary) for v in results)
        print_table(("op", "calls agree", "refused", "verdict"), rows)
    emit_report(findings, options.case, options.format, options.out)
    return int(any(finding.fails for finding in findings))
