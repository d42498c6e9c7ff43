"""Jinja, set up for generating code."""

import functools
from collections.abc import MutableMapping
from pathlib import Path
from types import CodeType
from typing import Any

import jinja2

from codegen.files.escaping import FILTERS


@functools.lru_cache(maxsize=128)
def _compiled(source: str, name: str, filename: str | None) -> CodeType:
    """Compiles a template once per process, because that is most of a small run's time."""
    return environment(Path()).compile(source, name, filename)


class _Loader(jinja2.FileSystemLoader):
    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        source, filename, _ = self.get_source(environment, name)
        return jinja2.Template.from_code(
            environment, _compiled(source, name, filename), globals or {}
        )


def environment(template_dir: Path) -> jinja2.Environment:
    """Templates in which an unknown name is an error, and HTML is escaped."""
    result = jinja2.Environment(
        loader=_Loader(template_dir),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(("html", "html.jinja"), default_for_string=False),
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    result.filters.update(FILTERS)
    return result
