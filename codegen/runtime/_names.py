"""Finds what a spec names."""

import inspect
import os
import pkgutil
import sys
import types
from typing import Any, NamedTuple


class Nested(NamedTuple):
    """The code of the closures that a factory function makes."""

    factory: Any
    code: types.CodeType


def find_function(name: str) -> Any:
    """Returns what has this dotted name, or None.

    `factory.inner` and `factory.lambda_` give a Nested.
    """
    module, _, rest = name.partition(".")
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    # Importing the running script by its name would run a second copy of it.
    is_script = module not in sys.modules and os.path.basename(script) == f"{module}.py"
    try:
        return pkgutil.resolve_name(f"__main__:{rest}" if is_script else name)
    except (ImportError, AttributeError):
        parent, _, last = name.rpartition(".")
        return _nested(find_function(parent), last) if "." in parent else None


def _nested(factory: Any, name: str) -> Nested | None:
    if not inspect.isfunction(factory):
        return None
    factory, wanted = inspect.unwrap(factory), name.replace("lambda_", "<lambda>")
    codes = [
        c for c in factory.__code__.co_consts if getattr(c, "co_name", "") == wanted
    ]
    return Nested(factory, codes[0]) if len(codes) == 1 else None
