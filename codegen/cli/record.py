"""`fakegen record --out SPEC SCRIPT [ARGS]`"""

import argparse
from pathlib import Path

from codegen.cli.commands import add_budget, add_run_options, parse_run, parser_for
from codegen.cli.terminal import print_findings, print_table, print_unchecked, say, status_line


def run(arguments: list[str]) -> int:
    """Runs the command, and returns 1 if the program fails or an error remains."""
    parser = parser_for("record")
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="SPEC", help="the spec to write or merge into")
    add_budget(parser)
    add_run_options(parser)
    add("-m", dest="module", nargs=argparse.REMAINDER, help="a module and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]")
    options = parse_run(parser, arguments)
    has_separator = options.script[:1] == ["--"]
    given = options.script[1:] if has_separator else options.script
    words = given if options.module is None else options.module + options.script
    if not words:
        parser.error("give a script, or -m and a module")

    from codegen.repair.record import record

    script, module = (words[0], None) if options.module is None else (None, words[0])
    with status_line("", options.verbose) as progress:
        result = record(
            options.out, script, words[1:], module=module, budget=options.budget, progress=progress
        )
    print_findings(result.findings)
    if result.outcomes:
        print_table(("op", "outcome"), result.outcomes.items())
        say(f"fakegen: the spec is {options.out}")
        print_unchecked(result.unchecked)
    if result.failure:
        say(f"fakegen: {result.failure}")
    return int(not result.successful())
