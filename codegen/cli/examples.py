"""`fakegen examples`"""

from codegen.cli.commands import add_bank_options, parser_for
from codegen.cli.terminal import print_table, say


def run(arguments: list[str]) -> int:
    """Prints a table of the cases, and returns 2 if one of them cannot be read."""
    parser = parser_for("examples")
    add_bank_options(parser)
    options = parser.parse_args(arguments)

    from codegen.gallery.bank import listings

    cases = listings(options.cases, options.tag, options.level)
    rows = ((case.name, case.level.value, ", ".join(case.tags)) for case in cases if not case.error)
    print_table(("name", "level", "tags"), rows)
    for case in cases:
        if case.error:
            say(f"fakegen: error: {case.error}")
    return 2 if any(case.error for case in cases) else 0
