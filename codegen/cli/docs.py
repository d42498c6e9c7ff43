"""`fakegen docs --out DIR`"""

from pathlib import Path

from codegen.cli import commands
from codegen.cli.terminal import say


def run(arguments: list[str]) -> int:
    """Writes the site's sources, and returns 0. An example at the wrong level is a warning."""
    parser = commands.parser_for("docs")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the reST")
    commands.add_spec_options(parser)
    commands.add_rules_option(parser)
    commands.add_bank_options(parser)
    parser.add_argument("--no-examples", action="store_true", help="write only the reference")
    commands.add_timeout(parser)
    options = parser.parse_args(arguments)

    from codegen.diagnostics.policy import load_policy
    from codegen.files.resources import library_specs
    from codegen.gallery import bank, reference, site

    policy = load_policy(options.rules)
    ops = list(reference.op_pages(options.spec, library_specs(options.library), policy))
    cases = [] if options.no_examples else bank.listings(options.cases, options.tag, options.level)
    exhibits = site.run_examples(cases, options.timeout, say)
    outputs = site.write_site(options.out, cases, exhibits, ops)
    for each in exhibits.values():
        if each.case.error or each.level is not each.case.level:
            claim = f"it claims to be {each.case.level.value}, but is {each.level.value}"
            say(f"fakegen: warning: {each.case.name}: {each.case.error or claim}")
    print(
        f"{len(outputs)} files in {options.out}. Build them with: sphinx-build -W {options.out} site"
    )
    return 0
