"""How far a case exports, and the tags that say what it is about."""

import difflib
import enum
from collections.abc import Mapping

from codegen.files.errors import FakegenError

TAGS: Mapping[str, str] = {
    "torch": "Features of PyTorch.",
    "torch.cond": "Branches that stay in the graph.",
    "torch.dynamic-shape": "Sizes that vary from call to call.",
    "torch.dynamic-value": "Numbers and sizes that depend on tensor data.",
    "torch.escape-hatch": "Ways to tell the tracer what it cannot work out.",
    "torch.map": "Loops that stay in the graph.",
    "torch.mutation": "Writes to tensors.",
    "torch.operator": "Particular operators.",
    "python": "Features of Python.",
    "python.assert": "Assertions.",
    "python.builtin": "Built-in functions.",
    "python.closure": "Functions that capture variables.",
    "python.context-manager": "`with` blocks.",
    "python.control-flow": "Branches and loops.",
    "python.data-structure": "Lists, dicts and other containers.",
    "python.standard-library": "Modules that come with Python.",
    "python.object-model": "Classes, attributes and state.",
    "custom-op": "Custom operators.",
    "custom-op.fake": "Fake kernels.",
    "custom-op.fake.missing": "Ops that have no fake.",
    "custom-op.fake.wrong": "Fakes that raise, specialise a size or disagree with their kernel.",
    "custom-op.schema": "Schemas that do not say what the kernel does.",
    "custom-op.catch-all": "Kernels that are registered for every backend at once.",
    "custom-op.autograd": "Gradients of custom ops.",
    "custom-op.function": "Python, NumPy and pybind functions that are not ops.",
}


class SupportLevel(enum.Enum):
    """Whether a case exports."""

    SUPPORTED = "supported"
    SUPPORTED_AFTER_FIX = "supported after fix"
    NOT_SUPPORTED_YET = "not supported yet"


def check_tag(tag: object, prefix: str = "") -> None:
    """Raises FakegenError, whose message starts with `prefix`, unless `tag` is in TAGS."""
    if not isinstance(tag, str) or tag not in TAGS:
        close = difflib.get_close_matches(str(tag), TAGS, n=1)
        hint = f"did you mean `{close[0]}`?" if close else f"the tags are {', '.join(TAGS)}"
        raise FakegenError(f"{prefix}`{tag}` is not a registered tag; {hint}")
