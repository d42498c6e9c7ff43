"""What a run leaves for the next: a fingerprint of its inputs, and its formatted code."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from codegen.files import disk
from codegen.files.errors import GenerationError
from codegen.files.hashing import digest
from codegen.files.install_folder import InstallFolder
from codegen.files.resources import PACKAGE, resource


def _black_version() -> bytes:
    """Read from its file: importing black would take longer than the rest of a cached run."""
    found = importlib.util.find_spec("_black_version") or importlib.util.find_spec("black")
    return Path(found.origin).read_bytes() if found and found.origin else b""


def _formatter_version() -> str:
    """black, and the module that chooses its mode."""
    return digest(_black_version() + (PACKAGE / "emit" / "formatting.py").read_bytes())


def fingerprint(inputs: Iterable[str]) -> str:
    """Returns the cache key of `inputs`, the generator's own files, Python and black."""
    paths = [
        *(
            p
            for layer in ("files", "diagnostics", "spec", "emit", "runtime")
            for p in (PACKAGE / layer).glob("*.py")
        ),
        *(p for p in resource("templates").rglob("*.*") if "__pycache__" not in p.parts),
        resource("yaml") / "rules.yaml",
        PACKAGE / "__init__.py",
    ]
    own = [path.name + digest(path.read_bytes()) for path in sorted(paths)]
    return digest(json.dumps([*map(digest, inputs), *own, sys.version, digest(_black_version())]))


class Cache:
    """The cache files in an output folder: the last run's digests, and its formatted code.

    Each file has a checksum, so a damaged or half-written one counts as a cache miss.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = InstallFolder(folder, "fakegen")
        self._run, self._blocks = folder / ".fakegen-run", folder / ".fakegen-format"

    def current_outputs(self, inputs: str) -> list[str] | None:
        """The outputs' names, if they are what a run on these inputs wrote."""
        run = _load(self._run)
        return sorted(run) if run.pop("", None) == inputs and self._folder.holds(run) else None

    def formatted_blocks(self) -> Mapping[str, str]:
        """Returns the code that the last run formatted; empty if the formatter has changed."""
        blocks = _load(self._blocks)
        return blocks if blocks.pop("", None) == _formatter_version() else {}

    def save(self, inputs: str, digests: Mapping[str, str], blocks: Mapping[str, str]) -> None:
        """Records a run's cache key, outputs and formatted code. A failed write is ignored."""
        with contextlib.suppress(GenerationError), disk.locked(self._folder.root):
            if blocks:
                _store(self._blocks, {"": _formatter_version(), **blocks})
            _store(self._run, {"": inputs, **digests})


def _load(path: Path) -> dict[str, str]:
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
        return dict(json.loads(content)) if checksum == digest(content).encode() else {}
    except (OSError, ValueError, TypeError):
        return {}


def _store(path: Path, entries: Mapping[str, str]) -> None:
    content = json.dumps(entries, sort_keys=True).encode()
    content = digest(content).encode() + b"\n" + content
    if disk.read_if_present(path) != content:
        disk.write_atomically(path, content)
