"""Completes the CUDA stub from CUDA's headers, so that no call gets past it unnamed."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from codegen.files.errors import FakegenError

#: By header, the declarations of the functions that need a device. The rest of cuBLAS is host code.
_DECLARATIONS = {
    "cuda_runtime_api.h": r"cudaError_t\s+CUDARTAPI\s+(cuda\w+)\s*\(",
    "cuda.h": r"CUresult\s+CUDAAPI\s+(cu\w+)\s*\(",
    "cublas_api.h": r"CUBLASWINAPI\s+(cublas\w+)\s*\(\s*cublasHandle_t\s",
    "cublasLt.h": r"CUBLASWINAPI\s+(cublas\w+)\s*\(\s*cublasLtHandle_t\s",
}
#: `#define cuMemcpyDtoH __CUDA_API_PTDS(cuMemcpyDtoH_v2)` gives a function its current version.
_VERSION = re.compile(r"#\s*define\s+(cu\w+)\s+(?:\w+\()?(\1_v\d+)\b")
#: With `--default-stream per-thread`, a library calls these names with a suffix.
_PER_THREAD = re.compile(r"_API_(PTDS|PTSZ)\((cu\w+)\)")
_DEFINITION = re.compile(r"\b(cu\w+)\s*(?:\(|__attribute__)")


def headers() -> dict[str, str]:
    """Returns the text of each header, from torch's own CUDA packages or else from a toolkit."""
    packages = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", ())
    homes = [*(Path(each, "cu13") for each in packages), *Path(sys.prefix).glob("targets/*")]
    homes.append(Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"))
    texts = {}
    for name in _DECLARATIONS:
        path = next(filter(Path.is_file, (home / "include" / name for home in homes)), None)
        if path is None:
            raise FakegenError(
                f"a simulated device needs CUDA's header {name}. PyPI's torch installs it; "
                "with another build, set CUDA_HOME to a CUDA 13 toolkit"
            )
        texts[name] = path.read_text(encoding="utf-8", errors="replace")
    return texts


def missing_functions(stub: str, texts: dict[str, str]) -> Iterator[str]:
    """Yields a line of C for each function of the headers that the preprocessed `stub` lacks."""
    defined, everything = set(_DEFINITION.findall(stub)), "\n".join(texts.values())
    declared = {n for name, text in texts.items() for n in re.findall(_DECLARATIONS[name], text)}
    # `cuGetProcAddress` is asked for a function without its version.
    aliases = dict(_VERSION.findall(everything))
    aliases |= {f"{name}_{kind.lower()}": name for kind, name in _PER_THREAD.findall(everything)}
    for name in sorted((declared | {*aliases.values()}) - aliases.keys() - defined):
        yield f'REFUSES({name}, "{name}")'
    for name, original in aliases.items():
        if name not in defined:
            yield f"SAME_AS({name}, {original})"
