"""What importing the generated package does to a process."""

import importlib
import sys
import warnings

import pytest
import torch

META = torch.empty(3, device="meta")


@pytest.fixture
def op(namespace):
    """A custom op whose real result has two elements, and whose own fake says seven."""

    @torch.library.custom_op(f"{namespace}::f", mutates_args=())
    def f(x: torch.Tensor) -> torch.Tensor:
        return x.new_zeros(2)

    f.register_fake(lambda x: x.new_empty(7))
    return f


FUNC = "func: '$::f(Tensor x) -> Tensor'"
FLAGGED = f"{FUNC}, flagged: [mismatched-fake-kernel], returns: x.new_empty(2)"


def guarded_run(fakes, op):
    class Model(torch.nn.Module):
        def forward(self, x):
            return op(x)

    program = fakes.insert_guards(torch.export.export(Model(), (torch.ones(3),)))
    program.module()(torch.ones(3))
    return [node for node in program.graph.nodes if "fakegen" in str(node.target)]


def test_importing_again_or_beside_another_package_is_harmless(package, op):
    first, second = package(FLAGGED), package(FLAGGED)
    for name in [name for name in sys.modules if name.startswith(first.__name__)]:
        del sys.modules[name]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        again = importlib.import_module(first.__name__)
        importlib.reload(second)
    assert op(META).shape == (2,)
    assert [len(guarded_run(fakes, op)) for fakes in (first, second, again)] == [1, 1, 1]


def test_a_later_package_replaces_the_fake_and_the_guard(package, op):
    package(FLAGGED.replace("(2)", "(9)"))
    assert guarded_run(package(FLAGGED), op)


def test_a_guard_follows_the_fake_of_a_later_package(package, op):
    first = package(FLAGGED)
    package(f"{FUNC}, returns: x.new_empty(9)")
    with pytest.raises(RuntimeError, match=r"the rule says float32\[9\]"):
        guarded_run(first, op)


def test_a_stub_gives_way_to_a_fake_unless_that_is_flagged_as_wrong(package, op):
    package(FUNC)
    assert op(META).shape == (7,)
    package(f"{FUNC}, flagged: [mismatched-fake-kernel]")
    with pytest.raises(RuntimeError, match="::f: its entry in the spec has no rule"):
        op(META)


def test_a_rules_file_can_ask_for_a_guard_alone(package, op):
    fakes = package(FLAGGED, rules="{name: mismatched-*, op: '*::f', generate: [guard]}")
    assert op(META).shape == (7,)
    assert guarded_run(fakes, op)


def test_a_rules_file_can_ask_for_a_fake_alone(package, op):
    fakes = package(FLAGGED, rules="{id: FG102, generate: fake}")
    assert op(META).shape == (2,)
    assert not guarded_run(fakes, op)


@pytest.mark.parametrize(
    "live", ["(Tensor x, SymInt k=1)", "(Tensor x, int k=2)", "(Tensor y, int k=1)", "(Tensor x)"]
)
def test_a_changed_schema_stops_the_import(package, namespace, live):
    torch.library.define(f"{namespace}::f", f"{live} -> Tensor")
    with pytest.raises(ImportError, match="is defined as .*but the spec has .*schema-drift"):
        package("func: '$::f(Tensor x, int k=1) -> Tensor', returns: x.new_empty(k)")


def test_types_that_changed_places_stop_the_import(package, namespace):
    torch.library.define(f"{namespace}::f", "(Tensor x, int a, SymInt b) -> Tensor")
    with pytest.raises(ImportError, match="schema-drift"):
        package("func: '$::f(Tensor x, SymInt a, int b) -> Tensor', returns: x.new_empty(a)")


def test_a_missing_op_or_module_is_a_warning(package):
    with pytest.raises(UserWarning, match="no module not_installed.*::f: not defined"):
        package(FLAGGED, head="imports: [not_installed]")


def test_a_result_can_be_on_another_device(package, namespace):
    package(
        "func: '$::f(Tensor x, Device? to=\"cpu\") -> Tensor', define: true,"
        " returns: 'x.new_empty(1 + (x.device.type == \"meta\"), device=to)'"
    )
    result = getattr(torch.ops, namespace).f(META)
    assert (result.shape, result.device.type) == ((2,), "cpu")
