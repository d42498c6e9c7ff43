"""`fakegen explain RULE`"""

import textwrap

from codegen.cli.commands import parser_for
from codegen.diagnostics.catalog import catalog, find_rule
from codegen.diagnostics.document import suggestion
from codegen.files.errors import FakegenError


def run(arguments: list[str]) -> int:
    """Prints one failure rule's help, or a list of them all, and returns 0."""
    parser = parser_for("explain")
    parser.add_argument("rule", nargs="?", metavar="RULE", help="a name or an id; none lists all")
    name = parser.parse_args(arguments).rule
    if name is None:
        for each in catalog().values():
            print(f"{each.id}  {each.name:28}{each.summary}")
        return 0
    rule = find_rule(name)
    if rule is None:
        hint = suggestion(name, catalog()) or "`fakegen explain` lists them"
        raise FakegenError(f"there is no rule `{name}`; {hint}")
    print(f"{rule.id} {rule.name} ({rule.level.value}): {rule.summary}\n")
    print(textwrap.fill(rule.help, 88))
    print(f"\nExample:\n\n{textwrap.indent(rule.example.rstrip(), '    ')}")
    if rule.next_step:
        print(f"\n{textwrap.fill(f'Next: {rule.next_step}', 88)}")
    if rule.generate:
        print(f"\nAn op that is flagged with it gets: {', '.join(rule.generate)}.")
    return 0
