"""The commands, and the options that several of them share."""

import argparse
from pathlib import Path

#: Each is the module of this name, with a `run(arguments) -> int`.
COMMANDS = {
    "generate": "write C++ and Python fakes from a spec (the default)",
    "explain": "print a rule's help, with an example",
}


def parser_for(command: str, epilog: str = "") -> argparse.ArgumentParser:
    summary = COMMANDS[command].removesuffix(" (the default)")
    return argparse.ArgumentParser(
        prog="fakegen" if command == "generate" else f"fakegen {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_spec_options(parser: argparse.ArgumentParser, many: str | None = "+") -> None:
    """`many` is None where a following positional argument must not be taken for a value."""
    action = "extend" if many else "append"
    parser.add_argument(
        "--spec", type=Path, nargs=many, action=action, default=[], metavar="FILE", help="a spec"
    )
    parser.add_argument(
        "--library", nargs=many, action=action, default=[], metavar="NAME", help="a packaged spec"
    )


def add_rules_option(parser: argparse.ArgumentParser, many: str | None = None) -> None:
    parser.add_argument(
        "--rules",
        type=Path,
        nargs=many,
        action="extend" if many else "append",
        default=[],
        metavar="FILE",
        help="overrides of the failure rules",
    )
