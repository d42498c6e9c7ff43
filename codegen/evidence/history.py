"""The calls that programs have made, kept beside a spec for later rules and for `audit`.

The file holds metadata alone, and never a tensor's values.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from codegen.evidence.probes import Opaque, Outcome, Probe, Status, Trial, is_list
from codegen.files import disk
from codegen.files.errors import FakegenError
from codegen.files.source import Source
from codegen.spec.devices import is_device
from codegen.spec.dtypes import DTYPES
from codegen.spec.metadata import TensorMeta

#: Trials by schema.
History = Mapping[str, Sequence[Trial]]


def history_path(spec: Path) -> Path:
    """Returns the path of the file of saved calls that belongs to `spec`."""
    return spec.with_suffix(".calls.json")


def read_history(spec: Path) -> History:
    """Returns the calls that are kept beside a spec, if any are."""
    path = history_path(spec)
    return read_calls(path) if path.exists() else {}


def read_calls(path: Path) -> History:
    """Returns the calls in a file such as `ops.calls.json`. Raises FakegenError."""
    try:
        ops = json.loads(Source.read(path).text)
        # Any other key is a cache, which holds no calls.
        found = ((schema, calls) for schema, calls in ops.items() if "::" in schema)
        return {schema: [_trial(*_decoded(c)) for c in calls] for schema, calls in found}
    except (ValueError, TypeError, AttributeError) as error:
        raise FakegenError(f"{path} is damaged ({error}); restore it or delete it") from None


def update_history(spec: Path, new: History) -> None:
    """Saves `new` beside `spec`, replacing the saved calls of the same schemas."""
    with disk.locked(spec.resolve().parent):
        blocks = []
        for schema, trials in sorted({**read_history(spec), **new}.items()):
            calls = ((p.arguments, o.results, o.copies) for p, o in trials)
            lines = ",\n  ".join(dict.fromkeys(json.dumps(_encoded(call)) for call in calls))
            blocks.append(f"{json.dumps(schema)}: [\n  {lines}\n]")
        path, text = history_path(spec), ("{" + ",\n".join(blocks) + "}\n").encode()
        if new and disk.read_if_present(path) != text:
            disk.write_users_file(path, text)


def _trial(arguments: Any, results: Any, copies: Any) -> Trial:
    return Probe(arguments), Outcome(Status.ACCEPTED, results, copies=copies)


def _encoded(value: Any) -> Any:
    if isinstance(value, (TensorMeta, Opaque)):
        return value._asdict()
    return [_encoded(item) for item in value] if is_list(value) else value


def _is_sound(tensor: TensorMeta) -> bool:
    are_sizes = all(type(n) is int and n >= 0 for n in (*tensor.shape, *tensor.strides))
    return are_sizes and tensor.dtype in DTYPES and is_device(tensor.device)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        kind: Any = Opaque if "kind" in value else TensorMeta
        found = kind(**{key: _decoded(item) for key, item in value.items()})
        if kind is TensorMeta and not _is_sound(found):
            raise ValueError(f"{json.dumps(value)} is no tensor")
        return found
    return tuple(map(_decoded, value)) if isinstance(value, list) else value
