"""`decompose` and `export_onnx` on exported programs, in this process."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

from codegen import generate
from codegen.observe.packages import Package


@pytest.fixture(scope="module")
def vendor():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        return importlib.import_module("deployed")


@pytest.fixture(scope="module")
def fakes(vendor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    (folder / "ops.yaml").write_text(vendor.SPEC)
    generate(folder, folder / "ops.yaml", name="torch_deployed", format=False)
    return Package(folder, "torch_deployed").load()


@pytest.fixture
def export(fakes):
    """Exports a function of one matrix with any number of rows, and inserts guards."""

    def export(function):
        model = type("Model", (torch.nn.Module,), {"forward": lambda _, x: function(x)})()
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.export.export(model, (torch.randn(4, 3),), dynamic_shapes=shapes)
        return fakes.insert_guards(program)

    return export


def custom_ops(program):
    modules = program.graph_module.modules()
    targets = (node.target for module in modules for node in module.graph.nodes)
    own = ("aten", "higher_order")
    return {op.name() for op in targets if getattr(op, "namespace", "aten") not in own}


def everything(vendor):
    def forward(x):
        out = x + torch.tensor([4.0, 5.0, 6.0])
        vendor.add_into(out, x)
        with torch.no_grad():
            longer = vendor.no_entry(out, x.shape[0])
        kept = vendor.kept(vendor.padded(vendor.halved(x), 1), above=0.1)
        return vendor.flipped(longer).view(-1), kept + 1

    return forward


def test_references_and_bodies_run_without_the_package(vendor, fakes, export, python, tmp_path):
    program = export(forward := everything(vendor))
    before = custom_ops(program)
    decomposed = fakes.decompose(program)
    assert custom_ops(decomposed) == set()
    assert custom_ops(program) == before > {"fakegen::deployed__padded__check_results"}
    torch.export.save(decomposed, tmp_path / "program.pt2")
    torch.save((x := torch.randn(9, 3), forward(x)), tmp_path / "call.pt")
    run = "torch.export.load('program.pt2').module()(x)"
    python(
        "-c", f"import torch; x, y = torch.load('call.pt'); torch.testing.assert_close({run}, y)"
    )


@pytest.mark.parametrize(
    "name",
    ["branches", "catches", "loops", "draws_numpy", "draws_python", "reads_address", "counts"],
)
def test_a_body_that_a_trace_would_get_wrong_stays(vendor, fakes, export, name):
    program = export(lambda x: vendor.twice(getattr(vendor, name)(x)))
    decomposed = fakes.decompose(program)
    assert custom_ops(decomposed) == {
        f"deployed::{name}",
        f"fakegen::deployed__{name}__check_results",
    }
    assert decomposed.module()(torch.randn(9, 3)).shape == (18, 3)


def test_native_code_is_not_called_on_fake_tensors(fakes, export):
    extension = pytest.importorskip("psutil._psutil_linux")

    @torch.library.custom_op("deployed::native", mutates_args=())
    def native(x: torch.Tensor) -> torch.Tensor:
        extension.check_pid_range(1)
        return x + 1

    native.register_fake(torch.empty_like)
    assert custom_ops(fakes.decompose(export(native))) == {"deployed::native"}


def test_a_reference_that_specialises_a_size_is_an_error(vendor, fakes, export):
    with pytest.raises(ValueError, match="reference of deployed::badly_referenced, does not trace"):
        fakes.decompose(export(vendor.badly_referenced))


def test_references_run_in_plain_onnx_runtime(vendor, fakes, export, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    fakes.export_onnx(export(forward := everything(vendor)), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in (torch.randn(9, 3), torch.randn(1, 3)):
        found = session.run(None, {"x": x.numpy()})
        torch.testing.assert_close(tuple(map(torch.from_numpy, found)), forward(x))


def test_a_custom_node_has_every_argument_and_symbolic_shapes(vendor, fakes, export):
    onnx = pytest.importorskip("onnx")

    def forward(x):
        out, rows = x.clone(), x.shape[0]
        found, _, count = vendor.awkward(out, [x, x + 1], None, rows, [rows, 5], [], torch.int32)
        return found * count, out + 1

    program = fakes.export_onnx(export(forward))
    onnx.checker.check_model(program.model_proto)
    (node,) = (node for node in program.model.graph if node.domain)
    assert (node.domain, node.op_type) == ("deployed", "awkward")
    assert [value is None for value in node.inputs] == [False, False, False, True, False, False]
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    assert list(attributes.pop("none")) == []
    assert attributes == {"parts_count": 2, "dtype": 6, "mode": "a, b", "scale": 2.0, "flag": 1}
    found, count, out = node.outputs
    assert not isinstance(found.shape[0], int) and found.shape[1] == 3
    assert count.shape.rank() == 0
    assert out.shape == program.model.graph.inputs[0].shape and out.uses()


def test_an_op_with_state_is_named(vendor, fakes, export):
    pytest.importorskip("onnx")
    with pytest.raises(ValueError, match="ONNX cannot hold deployed::counts: it keeps state"):
        fakes.export_onnx(export(vendor.counts))


def test_a_functionalised_write_is_named(vendor, fakes, export):
    pytest.importorskip("onnx")
    program = export(everything(vendor)).run_decompositions({})
    with pytest.raises(ValueError, match="deployed::add_into .* already functionalised"):
        fakes.export_onnx(program)


def test_the_import_does_not_load_this_code(fakes, python):
    folders = [Path(fakes.__file__).parents[1], Path(__file__).parent]
    loaded = "[m for m in sys.modules if m.endswith('._decomposition') or m.startswith('onnx')]"
    python("-c", f"import sys, deployed, torch_deployed; assert not {loaded}", path=folders)


@pytest.mark.parametrize("module", ["onnxscript", "codegen.observe.deploy.conversion"])
def test_only_export_onnx_needs_the_extra(vendor, fakes, export, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    program = export(vendor.twice)
    assert custom_ops(fakes.decompose(program)) == set()
    with pytest.raises(ImportError, match=r"pip install 'torch-fakegen\[onnx\]'"):
        fakes.export_onnx(program)
