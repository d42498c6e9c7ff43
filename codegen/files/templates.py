"""Jinja, set up for generating code."""

from pathlib import Path

import jinja2

from codegen.files.escaping import FILTERS


def environment(template_dir: Path) -> jinja2.Environment:
    """Templates in which an unknown name is an error, and HTML is escaped."""
    result = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_dir),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(("html", "html.jinja"), default_for_string=False),
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    result.filters.update(FILTERS)
    return result
