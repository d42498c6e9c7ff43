"""Readies a process to be a template."""

import gc
import os

import torch

from codegen.observe import private
from codegen.observe.simulated import device
from codegen.process import accelerators, output

#: For `gc.set_threshold`: far above Python's defaults, so that full collections are rare.
_COLLECTION_THRESHOLDS = (20_000, 20, 50)


def prepare() -> None:
    """Sets up threads, output and torch once, before the user's code, so that no job has to."""
    output.print_to_stderr()
    # OpenMP's threads do not survive a fork, so torch must not start or wait for any.
    torch.set_num_threads(1)
    os.register_at_fork(after_in_child=_renew_thread_pool)
    os.environ.update(accelerators.GENTLE_CHECK | os.environ)
    # A full collection walks all of torch, and in a fork copies its pages.
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    device.prepare()
    private.preload()


def _renew_thread_pool() -> None:
    """torch replaces its pool at the first use after a fork. Two autograd threads may race there."""
    if torch.get_num_threads() == 1:
        torch.set_num_threads(1)
