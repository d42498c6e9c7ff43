"""Exports model.py; with an argument, after importing the package that is generated there."""

import sys

import torch
from model import dynamic_shapes, example_args, extra_args, model

if sys.argv[1:]:
    sys.path.insert(0, f"{sys.argv[1]}/python")
    import fakes  # noqa: F401

try:
    program = torch.export.export(model, example_args, dynamic_shapes=dynamic_shapes)
except Exception as error:
    sys.exit(f"export fails: {type(error).__name__}: {str(error).splitlines()[0][:160]}")
torch.testing.assert_close(program.module()(*extra_args), model(*extra_args))
print("export succeeds, and the program matches eager at other sizes")
