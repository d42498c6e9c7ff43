"""On the path of a recorded program's children. One that imports torch is watched from then on."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _AfterTorch:
    def find_spec(self, name: str, *_: object) -> Any:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            original = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                original(module)
                if importlib.util.find_spec("codegen"):
                    importlib.import_module("codegen.observe.capture.children").watch()

            spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, _AfterTorch())
# The module that this one hides still runs.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
