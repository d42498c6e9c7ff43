"""Defines the kernels as ops with no fake. As a program, it makes their shown calls."""

import torch
from kernels import SUBJECTS

library = torch.library.Library("shown", "FRAGMENT")
for name, (signature, kernel, *_) in SUBJECTS.items():
    library.define(name + signature)
    library.impl(name, kernel, "CPU")

if __name__ == "__main__":
    torch.manual_seed(0)
    for name, (_, _, shown, *_) in SUBJECTS.items():
        for args, _ in shown:
            getattr(torch.ops.shown, name)(*args)
