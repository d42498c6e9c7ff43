"""Finds what a spec names."""

import os
import pkgutil
import sys
from typing import Any


def find_function(name: str) -> Any:
    module, _, rest = name.partition(".")
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    # Importing the running script by its name would run a second copy of it.
    is_script = module not in sys.modules and os.path.basename(script) == f"{module}.py"
    try:
        return pkgutil.resolve_name(f"__main__:{rest}" if is_script else name)
    except (ImportError, AttributeError):
        return None
