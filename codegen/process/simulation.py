"""Builds the CUDA stub, restarts the tool with it preloaded, and reads what it has seen."""

import ctypes
import functools
import importlib.util
import os
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from codegen.files import disk
from codegen.files.errors import FakegenError
from codegen.files.hashing import digest
from codegen.process import cuda_api

FLAG, DEFAULT_DEVICE = "--simulate-cuda", "sm_90"
#: The CUDA stub reads the device from this, each time that it is asked.
VARIABLE = "FAKEGEN_SIMULATED_CUDA"

_SOURCE, _LIBRARY = Path(__file__).with_name("cuda_stub.c"), "libfakegen_cuda.so"


class StubState(ctypes.Structure):
    """`fakegen_state` of cuda_stub.c."""

    _fields_ = [
        # A probe is running, and how to invent the values that its kernels would have computed.
        ("inside", ctypes.c_int),
        ("seed", ctypes.c_int),
        # Its launches; then its copies to the host, and waits while it shares memory with the host.
        ("launches", ctypes.c_int),
        ("reads", ctypes.c_int),
        ("waits", ctypes.c_int),
        # Nothing is written or counted; and whether that has met something that it cannot do.
        ("rehearsing", ctypes.c_int),
        ("interrupted", ctypes.c_int),
        ("ignores_forks", ctypes.c_int),
        # A part of CUDA that is not simulated, and a library that has started its own runtime.
        ("refused", ctypes.c_char_p),
        ("foreign", ctypes.c_char * 256),
    ]


def device() -> str:
    """Returns the simulated device, such as `sm_90`; empty if there is none."""
    return os.environ.get(VARIABLE, "")


@functools.cache
def library() -> ctypes.CDLL:
    """Returns the loaded CUDA stub."""
    return ctypes.CDLL(_LIBRARY)


@functools.cache
def state() -> StubState:
    """Returns the CUDA stub's state, which can be read and written in place."""
    return StubState.in_dll(library(), "fakegen_state")


def obstacle() -> str:
    """Returns what this process has used that the CUDA stub cannot do; empty if nothing."""
    if not device():
        return ""
    name = os.fsdecode(state().foreign)
    if name.startswith("libcudart."):
        return "a function of the CUDA runtime that it calls is not simulated"
    if name:
        return f"{name} links the CUDA runtime statically, where it cannot be simulated"
    return f"{state().refused.decode()} is not simulated" if state().refused else ""


def has_true_values() -> bool:
    """Returns whether every kernel that this process has launched has run. None does in a probe."""
    return not (device() and (state().inside or state().launches))


def restart_with(wanted: str) -> None:
    """Restarts this process on the simulated device `wanted`, unless it is already on it.

    Only a library that is loaded first can hide CUDA's.
    """
    if device() == wanted:
        return
    folder = _built()
    added = {"LD_PRELOAD": _LIBRARY, "LD_LIBRARY_PATH": str(folder)}
    paths = {k: ":".join(filter(None, (v, os.environ.get(k)))) for k, v in added.items()}
    # Without torch's cache of blocks, each tensor starts as zeros.
    settings = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "TRITON_LIBCUDA_PATH": str(folder)}
    # Nothing that Triton builds or measures here may reach a run on a real GPU.
    settings["TRITON_CACHE_DIR"] = str(folder / "triton")
    unset = ("CUDA_VISIBLE_DEVICES", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    command = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, command, kept | paths | settings | {VARIABLE: wanted})


def _built() -> Path:
    """Returns the cache folder that has the CUDA stub, which is compiled if it is missing."""
    _check_torch()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torch-fakegen")
    headers = cuda_api.headers()
    texts = "".join([*headers.values(), os.uname().machine]).encode()
    sources = _SOURCE.read_bytes() + Path(cuda_api.__file__).read_bytes()
    folder = cache.absolute() / digest(sources + texts)[:16]
    if set(":;$") & set(str(folder)):
        raise FakegenError(f"no library can be loaded from {cache}; set XDG_CACHE_HOME")
    with disk.locked(folder):
        if not (folder / _LIBRARY).exists():
            for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
                (folder / name).unlink(missing_ok=True)
                (folder / name).symlink_to(_LIBRARY)
            disk.write_atomically(folder / _LIBRARY, _compiled(headers))
    return folder


def _check_torch() -> None:
    spec = importlib.util.find_spec("torch")
    if sys.platform != "linux" or not (spec and spec.origin):
        raise FakegenError(f"{FLAG} needs Linux and torch")
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    if not str(build["cuda"]).startswith("13."):
        kind = f"is for CUDA {build['cuda']}" if build["cuda"] else "has no CUDA"
        raise FakegenError(
            f"{FLAG} needs a build of torch for CUDA 13, and torch {build['__version__']} {kind}. "
            "Install one, such as PyPI's torch==2.14.1; it needs no GPU and no driver"
        )


def _compiled(headers: dict[str, str]) -> bytes:
    flags = ["-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic", "-ldl", "-pthread"]
    rest = cuda_api.missing_functions(_run_compiler("-E", str(_SOURCE)), headers)
    with tempfile.TemporaryDirectory(prefix="fakegen-") as folder:
        whole, built = Path(folder, _SOURCE.name), Path(folder, _LIBRARY)
        whole.write_bytes(_SOURCE.read_bytes() + "".join(f"{line}\n" for line in rest).encode())
        _run_compiler(str(whole), "-o", str(built), *flags)
        return built.read_bytes()


def _run_compiler(*arguments: str) -> str:
    compiler = os.environ.get("CC") or "cc"
    command = [*shlex.split(compiler), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise FakegenError(
            f"{FLAG} needs a C compiler, and `{compiler}` does not run ({error.strerror}). "
            "Install gcc or clang, or set CC"
        ) from None
    if done.returncode:
        raise FakegenError(f"`{compiler}` cannot build {_SOURCE}:\n{done.stderr.strip()}")
    return done.stdout
