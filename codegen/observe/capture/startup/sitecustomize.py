"""On the path of a recorded program and its children. Each is watched once it imports torch."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

#: From before the program's own folder is added, which may hide a standard module.
_PATH = list(sys.path)


def _watch() -> None:
    own, sys.path[:] = list(sys.path), _PATH
    try:
        is_wanted = "FAKEGEN_CALLS" in os.environ and importlib.util.find_spec("codegen")
        if is_wanted:
            importlib.import_module("codegen.observe.capture.recording").watch()
    finally:
        sys.path[:] = own


class _AfterTorch:
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> Any:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        # Libraries ask for the spec without importing, so this finder stays until one is run.
        if spec:
            original = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                sys.meta_path.remove(self)
                original(module)
                _watch()

            spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, _AfterTorch())
# The module that this one hides still runs.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
