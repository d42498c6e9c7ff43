"""A damaged file of calls is refused by name."""

import json

import pytest

from codegen import FakegenError
from codegen.evidence.history import read_history

TENSOR = {"shape": [2], "strides": [1], "dtype": "float32", "device": "cpu"}


@pytest.mark.parametrize("damage", [{"shape": [2.5]}, {"dtype": "Float"}, {"device": None}])
def test_a_value_that_no_tensor_has(write, tmp_path, damage):
    write("ops.calls.json", json.dumps({"a::f(Tensor x) -> ()": [[[TENSOR], [], []]]}))
    assert len(read_history(tmp_path / "ops.yaml")) == 1
    write("ops.calls.json", json.dumps({"a::f(Tensor x) -> ()": [[[TENSOR | damage], [], []]]}))
    with pytest.raises(FakegenError, match="ops.calls.json is damaged"):
        read_history(tmp_path / "ops.yaml")
