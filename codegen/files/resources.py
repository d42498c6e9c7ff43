"""Where the packaged templates and YAML files are."""

from collections.abc import Iterable
from pathlib import Path

from codegen.files.errors import FakegenError

PACKAGE = Path(__file__).resolve().parent.parent


def resource(folder: str) -> Path:
    """`templates` or `yaml`: inside the package in a wheel, beside it in a checkout."""
    inside = PACKAGE / folder
    return inside if inside.is_dir() else PACKAGE.parent / folder


def library_specs(names: Iterable[str]) -> list[Path]:
    """The packaged specs with these names."""
    known = {path.stem: path for path in sorted((resource("yaml") / "libraries").glob("*.yaml"))}
    wanted = dict.fromkeys(name.replace("-", "_") for name in names)
    for name in wanted:
        if name not in known:
            raise FakegenError(f"there is no library `{name}`; choose from {', '.join(known)}")
    return [known[name] for name in wanted]
