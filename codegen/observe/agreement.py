"""Whether two computations of one value agree."""

from typing import Any

import torch

#: The share of a tensor's scale by which two results may differ: sums taken in another
#: order lose about this much.
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 1e-2
#: Each element may also differ by this many times that share of itself, up to a cap for halves.
_RELATIVE_FACTOR, _MAX_RELATIVE = 10, 3 * _HALF_TOLERANCE
_HALVES = (torch.float16, torch.bfloat16)
#: Characters of torch's message, and of a value, that still suit one line of a report.
_MESSAGE_LENGTH, _VALUE_LENGTH = 200, 80


def scale_of(value: Any) -> float:
    """Returns the largest finite magnitude in a floating tensor, and else 0."""
    if not _is_floating(value) or not value.numel():
        return 0.0
    dense = value.detach() if value.layout is torch.strided else value.detach().to_dense()
    return float(dense.abs().nan_to_num(0, 0, 0).max())


def mismatch(actual: Any, wanted: Any, noise: float = 0) -> str:
    """Says how two values differ, if they do. Integers and booleans must be equal.

    Floats are compared relative to the scale of `wanted`, and may differ by `noise` besides.
    """
    if isinstance(wanted, float) and isinstance(actual, float):
        actual, wanted = (torch.tensor(each, dtype=torch.float64) for each in (actual, wanted))
    if not (torch.is_tensor(wanted) and torch.is_tensor(actual)):
        is_same = not (torch.is_tensor(wanted) or torch.is_tensor(actual)) and actual == wanted
        return "" if is_same else f"{_shown(actual)} for {_shown(wanted)}"
    if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
        return f"{_shown(actual)} for {_shown(wanted)}"
    if wanted.element_size() == 1 and not wanted.is_quantized and wanted.layout is torch.strided:
        actual, wanted = actual.view(torch.uint8), wanted.view(torch.uint8)
    rtol = atol = 0.0
    if _is_floating(wanted):
        tolerance = _HALF_TOLERANCE if wanted.dtype in _HALVES else _TOLERANCE
        rtol = min(_RELATIVE_FACTOR * tolerance, _MAX_RELATIVE)
        atol = tolerance * _scale(actual, wanted) + noise
    try:
        torch.testing.assert_close(actual, wanted, rtol=rtol, atol=atol, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())[:_MESSAGE_LENGTH]
    return ""


def _scale(actual: torch.Tensor, wanted: torch.Tensor) -> float:
    """Returns the typical magnitude of `wanted`, ignoring a mask's fill value that both have."""
    if wanted.layout is not torch.strided or wanted.device != actual.device:
        return scale_of(wanted)
    differing = wanted.detach()[actual != wanted]
    if not differing.numel():
        return 0.0
    magnitudes = torch.unique(wanted.detach().abs().double().nan_to_num(0, 0, 0))
    usual = magnitudes[magnitudes > 0]
    return max(scale_of(differing), float(usual.median()) if usual.numel() else 0.0)


def _is_floating(value: Any) -> bool:
    is_wide = torch.is_tensor(value) and value.element_size() > 1
    return bool(is_wide and (value.is_floating_point() or value.is_complex()))


def _shown(value: Any) -> str:
    if torch.is_tensor(value):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value)[:_VALUE_LENGTH]
