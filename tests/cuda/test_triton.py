"""Triton launchers on the simulated device, which needs a CUDA build of torch and no GPU."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="this build of torch has no CUDA")

DEVICE = """
    from codegen.process import simulation

    simulation.restart_with("sm_86")
    import ctypes, pytest, torch, triton_layers as layers
    from triton.tools.tensor_descriptor import TensorDescriptor
    from codegen.observe.simulated import device

    device.prepare()
    cuda, state = simulation.library(), simulation.state()
    x, ids = torch.tensor([3.0, 5.0]).cuda(), torch.tensor([1, 0]).cuda()
"""
CASE = """
    import torch, triton_layers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.rand(5))

        def forward(self, x):
            return {}

    model, example_args = Model().cuda(), (torch.randn(3, 5, device="cuda"),)
    dynamic_shapes = ({{0: torch.export.Dim.DYNAMIC}},)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "a cache"))
    shutil.copy(Path(__file__).with_name("triton_layers.py"), tmp_path)


@pytest.fixture
def fix(fakegen, write, tmp_path):
    """Gives the entries, and all that was printed."""

    def fix(expression, *flags):
        options = ("--simulate-cuda", "--budget", 150, "--out", "ops.yaml", "--install-dir", "gen")
        done = fakegen("fix", write("case.py", CASE.format(expression)), *options, *flags)
        return yaml.safe_load((tmp_path / "ops.yaml").read_text())["ops"], done.stdout + done.stderr

    return fix


def test_a_launch_has_true_values_or_marks_what_it_stores_to(python, write):
    script = """
    def changed(kind):
        given = dict(x=x.clone(), ids=ids.clone(), out=x * 0, total=x * 0)
        before = {name: tensor.cpu() for name, tensor in given.items()}
        layers.scatter[(1,)](**given, n=2, KIND=kind)
        return {n: t.tolist() for n, t in given.items() if not torch.equal(t.cpu(), before[n])}

    assert changed(7) == {"out": [5, 3], "total": [1, 0]} and simulation.has_true_values()
    layers.scale(torch.ones(2**19).cuda(), 2.0)
    assert not simulation.has_true_values()
    assert [[*changed(kind)] for kind in (6, 7, 6)] == [["out"], ["out", "total"], ["out"]]
    pair = [torch.zeros(16, 16).cuda() for _ in range(2)]
    layers.described[(1,)](*(TensorDescriptor.from_tensor(t, [16, 16]) for t in pair))
    assert [bool(t.cpu().view(torch.int32).any()) for t in pair] == [False, True]

    compiled = layers.scatter.warmup(torch.float32, ids, x, x, 2, 6, grid=(1,), num_warps=2)
    assert compiled.metadata.num_warps == 2 and compiled.n_regs
    compiled[(1, 1, 1)](x, ids, x, torch.empty(0), 2, 6)
    with pytest.raises(ValueError, match="cannot read total"):
        compiled[(1, 1, 1)](x, ids, x, torch.empty(1), 2, 6)
    """
    python(write("launch.py", DEVICE + script))


def test_the_stub_has_each_function_and_sees_each_read(python, write):
    script = """
    limits = torch.cuda.get_device_properties()
    assert limits.max_threads_per_multi_processor == 1536
    assert limits.shared_memory_per_multiprocessor == 100 << 10
    for name in ("cudaGraphLaunch_ptsz", "cuMemAlloc_v2", "cublasStrsm_v2"):
        assert getattr(cuda, name)()
        assert simulation.obstacle() == f"{name.removesuffix('_ptsz')} is not simulated"

    size, variable, found = ctypes.c_size_t(4), ctypes.c_int(), ctypes.c_int()
    register = getattr(cuda, "__cudaRegisterVar")
    register(None, ctypes.byref(variable), None, None, 0, size)
    state.inside = state.launches = 1
    cuda.cudaMemcpy_ptds(ctypes.byref(found), ctypes.byref(variable), size, 4)
    cuda.cuMemcpyDtoH_v2_ptds(ctypes.byref(found), ctypes.byref(variable), size)
    assert (state.reads, state.waits) == (2, 0)

    # The wait that ends a copy to pinned memory shows nothing more, unless other memory is shared.
    cuda.cudaMallocHost(ctypes.byref(pinned := ctypes.c_void_p()), size)
    cuda.cudaMemcpy(pinned, ctypes.byref(variable), size, 2)
    assert state.waits == 0
    cuda.cudaMemcpyAsync(ctypes.byref(variable), ctypes.byref(found), size, 1)
    cuda.cuStreamSynchronize_ptsz()
    assert state.waits == 1
    register = getattr(cuda, "__cudaRegisterManagedVar")
    register(None, ctypes.byref(managed := ctypes.c_void_p()), None, None, 0, size)
    cuda.cudaMemcpy(pinned, ctypes.byref(variable), size, 2)
    assert managed.value and state.waits == 2
    """
    python(write("stub.py", DEVICE + script))


def test_a_function_that_works_in_place_keeps_its_writes_and_its_gradient(fix):
    (entry,), said = fix("triton_layers.Double.apply(x * self.weight).sin()")
    assert entry["flagged"] == ["not-an-op", "backward-writes"]
    assert entry["wrap"]["schema"] == "(Tensor(a!) x) -> Tensor"
    assert entry["wrap"]["differentiable"] == ["x"] and entry["wrap"]["backward_writes"]
    assert "has skipped a launch" not in said and "Note:" not in said


def test_a_launcher_that_strict_export_traces_is_left_alone(fix):
    assert fix("triton_layers.scale(x, 2.0)", "--strict")[0] == []
    (entry,), _ = fix("triton_layers.scale(x, 2.0)")
    assert entry["wrap"] == {"function": "triton_layers.scale"}
