"""The generator, from paths to files on disk."""

import keyword
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from codegen.emit.cache import Cache, fingerprint
from codegen.files.errors import FakegenError
from codegen.files.paths import PathLike, Paths, as_paths
from codegen.files.resources import library_specs, resource
from codegen.files.source import Source

DEFAULT_SHARDS = 8
MAX_SHARDS = 1024


@dataclass(frozen=True)
class Generated:
    """`outputs` is every file of the run; `changed` those that it wrote or removed, or would."""

    outputs: tuple[Path, ...]
    changed: tuple[Path, ...]
    #: What a standalone module cannot repair, each with the change that would let it.
    left_out: tuple[str, ...] = ()
    #: The functions that it defines an op for, each with the op to call in its place.
    to_replace: tuple[str, ...] = ()

    @property
    def cpp_sources(self) -> list[str]:
        """The files to compile for the Meta kernels, as `torch.utils.cpp_extension` takes them."""
        sources = (p for p in self.outputs if p.suffix == ".cpp" and p.parent.name == "cpp")
        return [str(path) for path in sources if not path.stem.endswith("Everything")]


def check_package_name(name: str) -> None:
    """Raises FakegenError unless `name` is an identifier that Python and torch do not use."""
    taken = {"torch", "codegen", *sys.stdlib_module_names}
    if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name) or name in taken:
        raise FakegenError(f"`{name}` cannot name the package: it must be a free Python identifier")


def generate(
    install_dir: PathLike,
    spec: Paths = (),
    *,
    library: str | Iterable[str] = (),
    rules: Paths = (),
    name: str = "fakes",
    shards: int = DEFAULT_SHARDS,
    format: bool = True,
    dry_run: bool = False,
    check: bool = False,
    standalone: bool = False,
) -> Generated:
    """Write the C++ and Python for spec files and packaged libraries into `install_dir`.

    `standalone` writes only a plain module of fakes. `dry_run` only names the outputs, and `check` only finds those that would change.
    Raises FakegenError on bad input, and then changes nothing.
    """
    folder = Path(install_dir)
    check_package_name(name)
    if not 1 <= shards <= MAX_SHARDS:
        raise FakegenError(f"the number of shards must be from 1 to {MAX_SHARDS}, not {shards}")
    libraries = library_specs([library] if isinstance(library, str) else library)
    groups = [list(map(Source.read, g)) for g in (as_paths(spec), libraries, as_paths(rules))]
    if not groups[0] and not groups[1]:
        raise FakegenError("give a spec or a library to generate from")
    texts = [f"{role}{source.text}" for role, group in enumerate(groups) for source in group]
    cache, inputs = Cache(folder), fingerprint([*texts, repr((name, shards, format, standalone))])
    if not standalone and (current := cache.current_outputs(inputs)) is not None:
        return Generated(tuple(folder / output for output in current), ())

    # A run that changes nothing ends above, before the cost of these imports.
    from codegen.diagnostics.errors import SpecError
    from codegen.diagnostics.policy import read_policy
    from codegen.emit.formatting import Formatter
    from codegen.emit.outputs import write_all
    from codegen.files.manager import FileManager
    from codegen.spec.reader import read_specs

    model, spec_findings = read_specs(groups[0], groups[1])
    policy, rules_findings = read_policy(groups[2])
    if spec_findings or rules_findings:
        raise SpecError([*spec_findings, *rules_findings])
    formatter = Formatter(cache.formatted_blocks())
    formatters = {".py": formatter} if format else {}
    with FileManager(folder, resource("templates"), dry_run, formatters=formatters) as files:
        left_out, to_replace = write_all(files, model, policy, name, None if standalone else shards)
        changed, digests = [] if dry_run else files.stale(), files._digests()
        if check:
            files.discard()
    if not (dry_run or check):
        cache.save(inputs, digests, formatter.used)
    return Generated(tuple(files.outputs), tuple(changed), left_out, to_replace)
