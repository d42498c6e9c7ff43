"""`fakegen scan CASE`"""

from codegen.cli.commands import (
    add_case,
    add_report_options,
    add_rules_option,
    add_timeout,
    check_report_file,
    parser_for,
)
from codegen.cli.terminal import emit_report, status_line


def run(arguments: list[str]) -> int:
    parser = parser_for("scan")
    add_case(parser)
    add_report_options(parser)
    parser.add_argument(
        "--no-probe", action="store_true", help="call kernels only with the case's own inputs"
    )
    parser.add_argument(
        "--spec", action="append", default=[], metavar="FILE", help="obey its `probe` keys"
    )
    add_rules_option(parser)
    add_timeout(parser)
    options = parser.parse_args(arguments)
    check_report_file(options)

    from codegen.diagnostics.errors import SpecError
    from codegen.repair.scan import scan

    try:
        with status_line(f"scanning {options.case}") as progress:
            report = scan(
                options.case,
                probe=not options.no_probe,
                rules=options.rules,
                spec=options.spec,
                timeout=options.timeout,
                progress=progress,
            )
    except SpecError as error:
        if options.format or options.out:
            emit_report(error.findings, options.case, options.format, options.out)
        raise
    emit_report(report.findings, options.case, options.format, options.out)
    return int(not report.successful())
