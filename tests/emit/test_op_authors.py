"""`define`, `dispatch`, `cpp` and `python`, built through torch.utils.cpp_extension."""

from codegen import generate

SPEC = """
version: 1
ops:
  - func: own::total(Tensor x) -> Tensor
    define: true
    dispatch: {CPU: own::cpu::total}
    returns: x.new_empty(())
  - func: own::total.dim(Tensor x, int dim) -> Tensor
    define: true
    dispatch:
      CPU, CUDA: own::cpu::total
    returns: x.new_empty(reduce_dims(x.shape, dim))
  - func: own::tile(Tensor x, SymInt n, SymInt[] rest) -> (Tensor, SymInt)
    define: true
    dispatch: {CPU: own::tile}
    requires: [n > 0]
    cpp: own::tile_meta
  - func: own::by_hand(Tensor x, *, int lambda=2) -> Tensor
    define: true
    python: mine.by_hand
  - func: own::bump_(Tensor! x) -> ()
    define: true
    dispatch: {CPU: bump}
  - func: own::wide(Tensor(a!) out, Tensor? a, Tensor[] b, Tensor?[] c, int[2] d, SymInt[]? e,
      float[]? f, bool[] g, str h, str? i, Scalar j, Scalar? k, ScalarType? l, Layout? m,
      MemoryFormat? n, Generator? o, SymInt? p, float? q, str[] r, SymBool t, Device s="cpu")
      -> (Tensor(a!), Tensor[], str, float)
    define: true
    dispatch: {CPU: own::wide}
"""
KERNELS = """
#include "Library.h"

at::Tensor own::cpu::total(const at::Tensor& x) { return x.sum(); }
at::Tensor own::cpu::total(const at::Tensor& x, int64_t dim) { return x.sum(dim); }
void bump(at::Tensor& x) { x.add_(1); }

std::tuple<at::Tensor, c10::SymInt> own::tile(
    const at::Tensor& x, int64_t n, at::IntArrayRef rest) {
  return {x.new_ones({n, rest[0]}), n};
}
std::tuple<at::Tensor, c10::SymInt> own::tile_meta(
    const at::Tensor& x, c10::SymInt n, c10::SymIntArrayRef rest) {
  return {x.new_empty_symint({n, rest[0]}), n};
}
std::tuple<at::Tensor&, std::vector<at::Tensor>, std::string, double> own::wide(
    at::Tensor& out, const std::optional<at::Tensor>&, at::TensorList b,
    const c10::List<std::optional<at::Tensor>>&, at::IntArrayRef, at::OptionalIntArrayRef,
    std::optional<at::ArrayRef<double>>, c10::List<bool>, std::string_view h,
    std::optional<std::string_view>, const at::Scalar& j, const std::optional<at::Scalar>&,
    std::optional<at::ScalarType>, std::optional<at::Layout>, std::optional<at::MemoryFormat>,
    std::optional<at::Generator>, std::optional<int64_t>, std::optional<double>,
    at::ArrayRef<std::string>, c10::SymBool, at::Device) {
  return {out, {b[0].clone()}, std::string(h), j.toDouble()};
}
"""
USE = """
import json, os, sys, pytest, torch
from torch.utils.cpp_extension import load

os.environ["MAX_JOBS"] = "1"
os.mkdir("build")
load("own", ["kernels.cpp", *sys.argv[1:]], ["-Wall", "-Wextra", "-Werror"],
     extra_include_paths=["gen/cpp"], build_directory="build", is_python_module=False)
own, x = torch.ops.own, torch.ones(3, 4)

def check():
    assert own.total(x) == 12 and own.total(x, 0).shape == own.total(x.to("meta"), 0).shape
    with pytest.raises(RuntimeError, match="own::tile: requires `n > 0`"):
        own.tile(x.to("meta"), 0, [2])

    class Model(torch.nn.Module):
        def forward(self, x):
            own.bump_(y := own.tile(x, x.shape[0], [2])[0])
            return y

    program = torch.export.export(Model(), (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert program.module()(torch.ones(7, 4)).tolist() == [[2, 2]] * 7
    rest = [None, [x], [None], [1, 2], [3], [0.5], [True], "h", None, 2.5, *[None] * 7, ["r"], True]
    assert own.wide(x, *rest)[2:] == ("h", 2.5)

check()
import fakes
check()
assert own.by_hand(x.to("meta"), **{"lambda": 5}).shape == (5,)
assert own.by_hand(x.to("meta")).shape == (2,)
"""


def test_a_library_is_defined_dispatched_and_exported(tmp_path, write, python):
    # One unit for all of it: each that includes ATen costs ten seconds.
    sources = generate(tmp_path / "gen", write("ops.yaml", SPEC), shards=2).cpp_sources
    heavy = [s for s in sources if s.endswith(("Runtime.cpp", "RegisterLibrary.cpp"))]
    write("kernels.cpp", "".join(f'#include "{source}"\n' for source in heavy) + KERNELS)
    write("mine.py", "def by_hand(x, **named):\n    return x.new_empty(named['lambda'])\n")
    python(write("use.py", USE), *(s for s in sources if s not in heavy), path=["gen/python"])
