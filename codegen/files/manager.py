"""FileManager: renders templates into a folder that it keeps exact."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

from codegen.files.errors import GenerationError
from codegen.files.escaping import cmake_text, one_line
from codegen.files.hashing import digest, stable_hash
from codegen.files.install_folder import InstallFolder

if TYPE_CHECKING:
    import jinja2

Item = TypeVar("Item")
Environment = Mapping[str, Any]

_COMMENTS = {
    **dict.fromkeys((".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".inc", ".rs"), "// {}"),
    **dict.fromkeys((".py", ".pyi", ".cmake", ".yaml", ".yml", ".toml", ".sh"), "# {}"),
    ".rst": ".. {}",
    ".css": "/* {} */",
    ".md": "<!-- {} -->",
}


class FileManager:
    """Writes generated files into `install_dir`, atomically and only where they changed.

    In a `with` block nothing is written until the block ends without an error; then files
    that an earlier run wrote and this one did not are removed. Outside a block, each call
    writes at once and `finish` does the removing.

    `generator` is named in each file's banner. Generators that share a folder need
    different names. `formatters` maps a suffix, such as `.py`, to a function of a file's text.
    A dry run calls no environment and writes nothing.
    """

    def __init__(
        self,
        install_dir: str | os.PathLike[str],
        template_dir: str | os.PathLike[str] = ".",
        dry_run: bool = False,
        *,
        generator: str = "fakegen",
        formatters: Mapping[str, Callable[[str], str]] | None = None,
    ) -> None:
        self._folder = InstallFolder(Path(install_dir), one_line(generator))
        self._template_dir = Path(template_dir)
        self._dry_run = dry_run
        self._formatters = formatters or {}
        self._names: dict[str, str] = {}
        self._folders: set[str] = set()
        self._everything: set[str] = set()
        self._pending: dict[str, bytes] = {}
        self._deferred = False

    def __enter__(self) -> FileManager:
        self._deferred = True
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._deferred = False
        if error_type is None:
            self.finish()

    @property
    def outputs(self) -> list[Path]:
        """Every file named so far, sorted. The same in a dry run and a real one."""
        return [self._folder.root / name for name in sorted(self._names.values())]

    def write(self, filename: str, env_callable: Callable[[], Environment | str]) -> None:
        """Write the text that `env_callable` returns, or the template of the same name."""
        self.write_with_template(filename, filename, env_callable)

    def write_with_template(
        self, filename: str, template: str, env_callable: Callable[[], Environment | str]
    ) -> None:
        """Write `template`, rendered with what `env_callable` returns, to `filename`."""
        name = self._claim(filename)
        if self._dry_run:
            return
        with _working_on(f"{name} from template {template}"):
            env = env_callable()
            text = env if isinstance(env, str) else self._jinja.get_template(template).render(env)
            text = self._formatters.get(PurePosixPath(name).suffix, str)(text)
            self._pending[name] = self._with_banner(name, text).encode()
        if not self._deferred:
            self._flush(keep=None)

    def write_sharded(
        self,
        filename: str,
        items: Iterable[Item],
        *,
        key_fn: Callable[[Item], str],
        env_callable: Callable[[Item], Mapping[str, Sequence[Any]]],
        num_shards: int,
        sharded_keys: Collection[str],
        base_env: Environment | None = None,
        template: str | None = None,
        everything: bool = True,
    ) -> None:
        """Spread `items` over `name_0.ext`, `name_1.ext`, ... by a stable hash of their keys.

        `env_callable` gives an item's lists, under `sharded_keys`. A shard's template gets
        them joined, after any list that `base_env` has under that key, and its `shard_id`.
        `nameEverything.ext` holds all items.
        """
        if num_shards < 1:
            raise GenerationError(f"{filename}: num_shards is {num_shards}; it must be 1 or more")
        template, base = template or filename, base_env or {}
        shards: dict[str, dict[str, Any]] = {
            shard: {**base, "shard_id": shard, **{k: list(base.get(k, ())) for k in sharded_keys}}
            for shard in (*(f"_{n}" for n in range(num_shards)), "Everything")
        }
        for item in () if self._dry_run else items:
            key = key_fn(item)
            with _working_on(f"{key} for template {template}"):
                for variable, values in env_callable(item).items():
                    if variable not in sharded_keys:
                        raise ValueError(f"`{variable}` is not one of sharded_keys")
                    if isinstance(values, str):
                        raise TypeError(f"`{variable}` must be a list, not a string")
                    for shard in (f"_{stable_hash(key) % num_shards}", "Everything"):
                        shards[shard][variable].extend(values)
        path = PurePosixPath(filename)
        for shard, env in shards.items():
            name = str(path.with_name(path.stem + shard + path.suffix))
            if shard == "Everything":
                if not everything:
                    continue
                self._everything.add(name)
            self.write_with_template(name, template, env.copy)

    def write_outputs(self, variable_name: str, filename: str) -> None:
        """Write a CMake file that sets `variable_name` to the files written so far.

        Everything files repeat their shards, so they are listed in `<variable>_EVERYTHING`.
        Paths are relative to the CMake file, so the folder can move.
        """
        if not variable_name.isidentifier():
            raise GenerationError(f"`{variable_name}` is not a CMake variable name")
        root = "${CMAKE_CURRENT_LIST_DIR}/" + "../" * (len(PurePosixPath(filename).parts) - 1)
        lists = {
            variable_name: set(self._names.values()) - self._everything,
            f"{variable_name}_EVERYTHING": self._everything,
        }
        lines = []
        for variable, names in lists.items():
            entries = (f'  "{root}{cmake_text(name)}"' for name in sorted(names))
            lines += [f"set({variable}", *entries, ")"]
        self.write(filename, lambda: "\n".join(lines) + "\n")

    def stale(self) -> list[Path]:
        """The files that the end of this `with` block would write or remove."""
        names = self._folder.differing(self._pending) + self._folder.obsolete(self._names.values())
        return [self._folder.root / name for name in sorted(names)]

    def discard(self) -> None:
        """Drop what this `with` block has rendered: its end will change nothing."""
        self._dry_run = True

    def finish(self) -> None:
        """Write what is pending, and remove the files of earlier runs that this one lacks."""
        if not self._dry_run:
            self._flush(keep=set(self._names.values()))

    @cached_property
    def _jinja(self) -> jinja2.Environment:
        # Importing Jinja is a large part of a dry run's time.
        from codegen.files.templates import environment

        return environment(self._template_dir)

    def _digests(self) -> dict[str, str]:
        return {name: digest(content) for name, content in self._pending.items()}

    def _claim(self, filename: str) -> str:
        self._folder.path(filename)
        name = str(PurePosixPath(filename))
        # Names that differ only in case are one file on macOS and Windows.
        if name.casefold() in self._names:
            raise GenerationError(f"{name} is written twice")
        folders = set(map(str, PurePosixPath(name.casefold()).parents))
        if name.casefold() in self._folders or not self._names.keys().isdisjoint(folders):
            raise GenerationError(f"{name} needs one path to be both a file and a folder")
        self._names[name.casefold()] = name
        self._folders |= folders
        return name

    def _with_banner(self, name: str, text: str) -> str:
        comment = _COMMENTS.get(PurePosixPath(name).suffix)
        if comment is None:
            return text
        banner = comment.format(f"{self._folder.mark} Do not edit.") + "\n"
        if text.startswith("#!"):
            first, _, rest = text.partition("\n")
            return f"{first}\n{banner}{rest}"
        return f"{banner}\n{text}" if text else banner

    def _flush(self, keep: Collection[str] | None) -> None:
        self._folder.install(self._pending, keep)
        self._pending = {}


@contextlib.contextmanager
def _working_on(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise GenerationError(
            f"while generating {what}: {type(error).__name__}: {error}"
        ) from error
