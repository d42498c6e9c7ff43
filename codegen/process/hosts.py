"""The templates that one command has."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from codegen.process import templates
from codegen.process.jobs import Origin


class Hosts(NamedTuple):
    """The templates from which one command starts its jobs."""

    #: The run's private folder.
    folder: str
    #: A new interpreter, with none of the user's code.
    blank: Origin
    #: The user's case or library, imported and not yet run.
    clean: Origin | None = None
    #: The user's program as it was after its calls were watched.
    watched: Origin | None = None

    def scratch(self) -> str:
        """Makes a new folder for a confined job."""
        return tempfile.mkdtemp(prefix="scratch-", dir=self.folder)

    @property
    def cheapest(self) -> Origin:
        """The origin for a job that runs only the tool's own code."""
        origins = (origin for origin in (self.clean, self.watched) if origin)
        return Origin(next(origins, self.blank).address)


@contextlib.contextmanager
def for_a_command() -> Iterator[Hosts]:
    """Makes a command's folder and its blank template, and removes both afterwards."""
    with templates.run_folder() as folder:
        with templates.blank(folder, "codegen.observe.startup:prepare") as blank:
            yield Hosts(folder, blank)
