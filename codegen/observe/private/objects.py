"""The insides of modules, script objects and scripted functions."""

from typing import Any

import torch

from codegen.observe.private.lookup import _find


def script_class(value: Any) -> str:
    """Returns `namespace.Class` for an object of a TorchBind class, and else ""."""
    name = value._type().qualified_name() if isinstance(value, torch.ScriptObject) else ""
    return str(name.partition("__torch__.torch.classes.")[2])


def has_fake_class(name: str) -> bool:
    """Returns whether the TorchBind class `namespace.Class` has a fake class."""
    registry = _find("torch._library.fake_class_registry", "has_fake_class")
    return bool(registry.has_fake_class(f"__torch__.torch.classes.{name}"))


def attributes(instance: Any) -> dict[str, Any]:
    """Returns an object's own attributes. For a module, these include its parameters.

    Buffers and submodules are included too, and nn.Module's bookkeeping is not.
    """
    own: dict[str, Any] = dict(getattr(instance, "__dict__", {}))
    if not isinstance(instance, torch.nn.Module):
        return own
    held: dict[str, Any] = own["_parameters"] | own["_buffers"] | own["_modules"]
    bookkeeping = vars(torch.nn.Module()).keys() - {"training"}
    return {n: v for n, v in own.items() if n not in bookkeeping} | held


def python_source(function: Any) -> Any:
    """Returns the Python function behind a scripted one. Anything else is returned as it is."""
    is_scripted = isinstance(function, torch.ScriptFunction)
    return getattr(function, "_torchdynamo_inline", function) if is_scripted else function
