"""Runs a script or a module as Python itself would."""

import atexit
import contextlib
import importlib.util
import os
import runpy
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from codegen.files.errors import FakegenError
from codegen.observe import stacks
from codegen.process.accelerators import explained


@dataclass(frozen=True)
class Program:
    script: str | None
    module: str | None
    args: tuple[str, ...]

    def run(self) -> str:
        """How it failed, if it did. It becomes `__main__`, and its objects stay alive."""
        if self.module:
            sys.path.insert(0, os.getcwd())
            if importlib.util.find_spec(self.module.partition(".")[0]) is None:
                raise FakegenError(f"there is no module {self.module}")
        last = 0.0

        def interrupt(*_: Any) -> None:
            # Ctrl-C arrives twice: from the terminal, and from the parent.
            nonlocal last
            is_new, last = time.monotonic() - last > 0.5, time.monotonic()
            if is_new:
                raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt)
        try:
            stacks.run_users_code(self._start)
            for thread in threading.enumerate():
                if not thread.daemon and thread is not threading.current_thread():
                    thread.join()
        except KeyboardInterrupt:
            return "the program was interrupted"
        except SystemExit as stop:
            status = "with status " if isinstance(stop.code, int) else "with: "
            return f"the program exited {status}{stop.code}" if stop.code else ""
        except Exception as error:
            entry = error.__traceback__
            while entry and stacks.is_machinery(entry.tb_frame.f_code.co_filename):
                entry = entry.tb_next
            traceback.print_exception(type(error), error, entry)
            return f"the program raised {explained(error)}"
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        return ""

    def _start(self) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        sys.argv = [self.script or "-m", *self.args]
        if self.module:
            # `run_module` would clear the globals afterwards, and with them a Library's ops.
            vars(runpy)["_run_module_as_main"](self.module)
        elif self.script and os.path.isdir(self.script):
            sys.path.insert(0, self.script)
            vars(runpy)["_run_module_as_main"]("__main__", alter_argv=False)
        elif self.script:
            main.__file__ = os.path.abspath(self.script)
            sys.path.insert(0, os.path.dirname(os.path.realpath(self.script)))
            with open(self.script, "rb") as file:
                code = compile(file.read(), main.__file__, "exec", dont_inherit=True)
            exec(code, vars(main))


@contextlib.contextmanager
def own_exit_handlers() -> Iterator[None]:
    """In a forked child, which Python does not shut down: runs the handlers that the block adds."""
    atexit._clear()
    try:
        yield
    finally:
        atexit._run_exitfuncs()
