"""`fakegen --install-dir DIR`"""

import argparse
import gc
from pathlib import Path

from codegen import __version__
from codegen.cli import commands
from codegen.cli.terminal import emit_report, print_list, say
from codegen.diagnostics.errors import SpecError
from codegen.emit.generate import DEFAULT_SHARDS, generate
from codegen.files.resources import PACKAGE, resource

#: Allocations between garbage collections while black runs. Python's default is far lower.
_GC_THRESHOLD = 200_000


def run(arguments: list[str]) -> int:
    """Runs the command, and returns 1 if an op is left out or `--check` finds a stale file."""
    parser = _parser()
    if arguments and not arguments[0].startswith("-"):
        parser.error(
            f"`{arguments[0]}` is not a command; choose from {', '.join(commands.COMMANDS)}"
        )
    options = parser.parse_args(arguments)
    if options.cmake_dir:
        print(PACKAGE / "cmake")
        return 0
    if options.install_dir is None:
        parser.error("--install-dir is required")
    if not options.spec and not options.library:
        local = Path("yaml", "ops.yaml")
        options.spec = [local if local.exists() else resource("yaml") / "ops.yaml"]
        say(f"fakegen: using {local if local.exists() else 'the packaged demo spec'}")
    commands.check_report_file(options)
    reports = options.format or options.out
    if options.format and not options.out and (options.dry_run or options.check):
        parser.error("--dry-run and --check print paths, so --format needs --out with them")
    title = ", ".join(map(str, [*options.spec, *options.library]))
    # The model has no cycles, and collecting it again and again takes a third of a large run.
    # Only black's trees need the collector.
    thresholds = gc.get_threshold()
    gc.set_threshold(0 if options.no_format else _GC_THRESHOLD)
    try:
        status = _generate(options)
    except SpecError as error:
        if reports:
            emit_report(error.findings, title, options.format, options.out)
        raise
    finally:
        gc.set_threshold(*thresholds)
    if reports:
        emit_report((), title, options.format, options.out)
    return status


def _generate(options: argparse.Namespace) -> int:
    result = generate(
        options.install_dir,
        options.spec,
        library=options.library,
        rules=options.rules,
        name=options.name,
        shards=options.shards,
        format=not options.no_format,
        dry_run=options.dry_run,
        check=options.check,
        standalone=options.standalone,
    )
    print_list("Left out:", result.left_out)
    print_list("These functions have ops now:", result.to_replace)
    if options.dry_run or options.check:
        for path in result.outputs if options.dry_run else result.changed:
            print(path)
    if not options.dry_run:
        state = "stale" if options.check else "changed"
        files = "1 file" if len(result.outputs) == 1 else f"{len(result.outputs)} files"
        counts = f"{files} in {options.install_dir}, {len(result.changed)} {state}"
        say(f"fakegen: {counts}")
    return int(bool(result.left_out or (options.check and result.changed)))


def _parser() -> argparse.ArgumentParser:
    listed = "".join(f"\n  {name:10}{summary}" for name, summary in commands.COMMANDS.items())
    parser = commands.parser_for("generate", f"commands (`fakegen COMMAND --help`):{listed}")
    add = parser.add_argument
    add("--install-dir", type=Path, metavar="DIR", help="where the outputs go")
    commands.add_spec_options(parser)
    commands.add_rules_option(parser, "+")
    commands.add_report_options(parser)
    add("--name", default="fakes", help="the Python package's name (default: fakes)")
    add("--shards", type=int, default=DEFAULT_SHARDS, metavar="N", help="default: %(default)s")
    commands.add_standalone(parser)
    add("--no-format", action="store_true", help="do not run black")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--dry-run", action="store_true", help="list the outputs and write nothing")
    mode("--check", action="store_true", help="list stale outputs, and exit 1 if there are any")
    mode("--cmake-dir", action="store_true", help="print the folder for TorchFakegen_DIR")
    add("--version", action="version", version=f"fakegen {__version__}")
    return parser
