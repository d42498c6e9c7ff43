"""The commands, and the options that several of them share."""

import argparse
import functools
import os
import re
from pathlib import Path
from typing import Any

from codegen.files.disk import check_writable
from codegen.files.errors import FakegenError
from codegen.observe.cases.support import SupportLevel
from codegen.process import simulation, variables
from codegen.repair import defaults

#: Each is the module of this name, with a `run(arguments) -> int`.
COMMANDS = {
    "generate": "write C++ and Python fakes from a spec (the default)",
    "audit": "examine every op of a library, with no example call",
    "scan": "report everything that stops or endangers a model's export",
    "record": "run a program, and infer a rule for each op whose fake is missing or wrong",
    "verify": "hold fakes to their real kernels on varied inputs",
    "fix": "repair a model's ops, and prove that it exports",
    "explain": "print a rule's help, with an example",
    "examples": "list the bundled examples, or a folder of your own cases",
    "docs": "write the example gallery, the rule reference and a page per op, for Sphinx",
}
#: `--timeout` stays below this, about a day, so that infinity never reaches a timer.
_MAX_TIMEOUT = 1e5


def parser_for(command: str, epilog: str = "") -> argparse.ArgumentParser:
    """Returns a parser with the command's name and description, and no options yet."""
    summary = COMMANDS[command].removesuffix(" (the default)")
    return argparse.ArgumentParser(
        prog="fakegen" if command == "generate" else f"fakegen {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_spec_options(parser: argparse.ArgumentParser, many: str | None = "+") -> None:
    """Adds `--spec` and `--library`, with `many` as their `nargs`.

    `many` is None where a following positional argument must not be taken for a value.
    """
    action = "extend" if many else "append"
    add = functools.partial(parser.add_argument, nargs=many, action=action, default=[])
    add("--spec", type=Path, metavar="FILE", help="a spec")
    add("--library", metavar="NAME", help="a packaged spec")


def add_rules_option(parser: argparse.ArgumentParser, many: str | None = None) -> None:
    """Adds `--rules`, with `many` as its `nargs`."""
    add = functools.partial(parser.add_argument, "--rules", type=Path, default=[], metavar="FILE")
    add(nargs=many, action="extend" if many else "append", help="overrides of the failure rules")


def add_case(parser: argparse.ArgumentParser) -> None:
    """Adds the CASE argument and the run options."""
    parser.add_argument("case", metavar="CASE", help="a Python file, a module or a bundled example")
    add_run_options(parser)


def add_target(parser: argparse.ArgumentParser) -> None:
    """Adds `--strict` and `--no-grad`, which say how the model is to be exported."""
    parser.add_argument("--strict", action="store_true", help="export with strict=True")
    parser.add_argument("--no-grad", action="store_true", help="the model is only served")


def add_standalone(parser: argparse.ArgumentParser) -> None:
    """Adds `--standalone`, which asks for one plain module in the place of a package."""
    parser.add_argument(
        "--standalone",
        action="store_true",
        help="write only DIR/NAME.py, a plain module of fakes and ops",
    )


def add_baseline(parser: argparse.ArgumentParser) -> None:
    """Adds `--baseline`, which names a report of known findings."""
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="a JSON report whose findings do not fail this run",
    )


class _Jobs(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: object, count: Any, *__: Any) -> None:
        if count < 1:
            parser.error("--jobs must be 1 or more")
        os.environ[variables.JOBS] = str(count)


class _Unconfined(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> None:
        os.environ[variables.UNCONFINED] = "1"


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options of each command that runs kernels. Parse them with `parse_run`."""
    parser.add_argument(
        "--probe-unconfined",
        nargs=0,
        action=_Unconfined,
        help="probe ops that take a string even where the system cannot confine their writes",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        action=_Jobs,
        metavar="N",
        help="ops to examine at once (default: the cores, up to 8)",
    )
    parser.add_argument(
        simulation.FLAG,
        nargs="?",
        type=_device,
        metavar="=DEVICE",
        help=f"run CUDA ops with no GPU, skipping their kernels (default device: {simulation.DEFAULT_DEVICE})",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show each op's probes and times"
    )


def _device(text: str) -> str:
    if not re.fullmatch(r"sm_(7[5-9]|[89]\d|1[0-2]\d)", text):
        raise argparse.ArgumentTypeError(
            f"`{text}` is no device; give one from sm_75 to sm_129, such as sm_80"
        )
    return text


def parse_run(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Parses a command that has the run options. To simulate a device, it restarts the process."""
    words = [*arguments]
    if simulation.FLAG in words:  # alone, it would take the next word for its device
        words[words.index(simulation.FLAG)] += f"={simulation.DEFAULT_DEVICE}"
    if device := parser.parse_args(words).simulate_cuda:
        simulation.restart_with(device)
    return parser.parse_args(words if device else arguments)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """Adds `--format` and `--out`, for the report."""
    add, formats = parser.add_argument, ("text", "sarif", "html", "json")
    add("--format", choices=formats, help="default: what --out's name suggests, else text")
    add("--out", type=Path, metavar="FILE", help="write the report here; .gz compresses")


def check_report_file(options: argparse.Namespace) -> None:
    """Raises if `--out` cannot be written, or would replace an input or a source file.

    `fix` and `record` take the spec as `--out`, so that slip is an easy one.
    """
    out: Path | None = options.out
    if out is None:
        return
    inputs = [*options.spec, *options.rules, getattr(options, "case", "")]
    is_input = out.is_file() and any(os.path.isfile(path) and out.samefile(path) for path in inputs)
    is_source = out.is_file() and out.suffix in (".py", ".yaml", ".yml") and not options.format
    if is_input or is_source:
        raise FakegenError(f"--out names the report, which would replace {out}; give another file")
    check_writable(out)


def check_outputs(files: dict[str, Path | None], options: argparse.Namespace) -> None:
    """Raises unless each flag's file can be written, and is no source and no other flag's."""
    taken = {os.path.realpath(path) for path in (options.case, options.out, *options.rules)}
    for flag, path in ((flag, path) for flag, path in files.items() if path):
        is_source = path.is_file() and path.name.endswith((".py", ".yaml", ".yml", ".calls.json"))
        if is_source or os.path.realpath(path) in taken:
            raise FakegenError(f"{flag} would replace {path}; give another file")
        check_writable(path)
        taken.add(os.path.realpath(path))


def add_budget(parser: argparse.ArgumentParser, default: int = defaults.BUDGET) -> None:
    """Adds `--budget`, the number of probes per op."""

    def count(text: str) -> int:
        if int(text) < 0:
            raise ValueError
        return int(text)

    about = "probes per op; 0 calls no kernel again (default: %(default)s)"
    parser.add_argument("--budget", type=count, default=default, metavar="N", help=about)


def add_timeout(parser: argparse.ArgumentParser) -> None:
    """Adds `--timeout`, the time limit of the eager run."""

    def seconds(text: str) -> float:
        if not 0 < float(text) < _MAX_TIMEOUT:
            raise argparse.ArgumentTypeError("give more than 0 and less than 100000 seconds")
        return float(text)

    about = "for the eager run; loading and tracing get ten times this (default: %(default)g)"
    add = functools.partial(parser.add_argument, type=seconds, default=defaults.TIMEOUT)
    add("--timeout", metavar="SECONDS", help=about)


def add_bank_options(parser: argparse.ArgumentParser) -> None:
    """Adds `--cases`, `--tag` and `--level`, which choose among example cases."""
    levels = [level.name.lower().replace("_", "-") for level in SupportLevel]

    def level(text: str) -> SupportLevel:
        name = text.upper().replace("-", "_").replace(" ", "_")
        if name not in SupportLevel.__members__:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(levels)}")
        return SupportLevel[name]

    add = functools.partial(parser.add_argument, action="append", default=[])
    add("--cases", type=Path, metavar="DIR", help="your own cases, in place of the bundled ones")
    add("--tag", help="only cases with this tag, or one below it")
    add("--level", type=level, help=f"only cases at this level: {', '.join(levels)}")
