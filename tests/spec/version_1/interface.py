"""Prints the public interface: each name's parameters, each command's flags, and CMake's options."""

import contextlib
import inspect
import io
import json
import re

import codegen
from codegen.cli.main import main


def parameters(thing):
    found = inspect.signature(thing).parameters.values()
    return [f"{p.name} {p.kind.name}" + " required" * (p.default is p.empty) for p in found]


def output_of(*arguments):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
        main(list(arguments))
    return text.getvalue()


interface = {}
for name in codegen.__all__:
    thing = getattr(codegen, name)
    members = vars(thing).items() if inspect.isclass(thing) else [("", thing)]
    for member, value in members:
        if inspect.isfunction(value) and (member == "__init__" or not member.startswith("_")):
            interface[f"{name}.{member}".rstrip(".")] = parameters(value)
for command in ("generate", "scan", "record", "verify", "fix", "explain", "examples", "docs"):
    interface[f"fakegen {command}"] = sorted(
        {*re.findall(r"--[a-z-]+[a-z]", output_of(command, "--help"))}
    )
with open(f"{output_of('--cmake-dir').strip()}/TorchFakegenConfig.cmake") as file:
    declared = re.findall(r"function\((fakegen_\w+).*\n.* arg (.*)", file.read())
interface |= {name: re.findall(r"\w+", options) for name, options in declared}
print(json.dumps(interface, indent=0))
