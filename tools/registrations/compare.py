"""Compares a `--standalone` file with the one in this folder that was written without fakegen.

    python tools/registrations/compare.py MODEL [SPEC]

MODEL names a file of tools/models. SPEC is what `fix --simulate-cuda` wrote for it, by default
the one in this folder. Both files must pass ruff, and give the model its own results and
gradients on the simulated device: eager, exported and compiled. It prints their lengths as black
formats them by default.
"""

import argparse
import importlib
import math
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import black
import yaml

from codegen import generate
from codegen.process import simulation

HERE = Path(__file__).resolve().parent


@contextmanager
def calling(ops: ModuleType, functions: list[str]) -> Iterator[None]:
    """Replaces the calls of each `autograd.Function` by those of its op, as an author would."""
    originals = {name: pkgutil.resolve_name(name) for name in functions}
    with ExitStack() as stack:
        # The ops themselves must still find the originals.
        finder = SimpleNamespace(resolve_name=originals.__getitem__)
        stack.enter_context(mock.patch.object(ops, "pkgutil", finder, create=True))
        for function in originals.values():
            op, name = getattr(ops, f"{function.__name__}_op"), function.__name__
            caller = ModuleType(name)
            caller.apply = op
            for module in list(sys.modules.values()):
                if getattr(module, "__dict__", {}).get(name) is function:
                    stack.enter_context(mock.patch.object(module, name, caller))
        yield


def outcome(model: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Returns the model's result, and the gradients of its arguments and its parameters."""
    import torch

    args = tuple(arg.clone().requires_grad_() for arg in args)
    result = model(*args)
    return result, torch.autograd.grad(result.square().sum(), [*args, *model.parameters()])


def main() -> None:
    """Checks and measures both files."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("spec", type=Path, nargs="?")
    options = parser.parse_args()
    spec = options.spec or HERE / f"{options.model}.yaml"
    simulation.restart_with("sm_90")
    import torch

    from codegen.observe.simulated import device, triton_kernels

    # A skipped launch has no true values, so the interpreter gets all the time that it needs.
    triton_kernels._INTERPRETER._seconds_left = math.inf
    device.prepare()
    functions = [op["wrap"]["function"] for op in yaml.safe_load(spec.read_text())["ops"]]
    with tempfile.TemporaryDirectory() as folder:
        generate(folder, spec, standalone=True)
        sys.path += [folder, str(HERE.parent / "models")]
        case = importlib.import_module(options.model)
        expected = outcome(case.model, case.extra_args)
        for ops in map(importlib.import_module, ("fakes", f"{options.model}_ops")):
            subprocess.run([sys.executable, "-m", "ruff", "check", "-q", ops.__file__], check=True)
            with calling(ops, functions):
                shapes = case.dynamic_shapes
                program = torch.export.export(case.model, case.example_args, dynamic_shapes=shapes)
                compiled = torch.compile(case.model, backend="aot_eager", dynamic=True)
                for model in (case.model, program.module(), compiled):
                    torch.testing.assert_close(outcome(model, case.extra_args), expected)
            text = black.format_str(Path(ops.__file__).read_text(), mode=black.Mode())
            print(f"{ops.__name__}: {len(text.splitlines())} lines, {len(text)} characters")
    if simulation.state().launches:
        sys.exit("A launch was skipped, so the values prove nothing.")


if __name__ == "__main__":
    main()
