import dataclasses

import pytest
import torch

from codegen import ExportCase, FakegenError, SupportLevel, export_rewrite_case

FIELDS = {
    "name": "relu",
    "description": "A case.",
    "model": torch.nn.ReLU(),
    "example_args": (torch.ones(2),),
}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"example_args": torch.ones(2)}, "`example_args` must be a tuple"),
        ({"example_kwargs": {1: 2}}, "keys of `example_kwargs` must be strings"),
        ({"extra_args": [1]}, "`extra_args` must be a tuple"),
        ({"model": 3}, "`model` must be a torch.nn.Module, not int"),
        ({"description": " "}, "the description is empty"),
        ({"tags": "torch.cond"}, "`tags` must be a set"),
        ({"tags": {"torch.cnod"}}, "did you mean `torch.cond`"),
        ({"support_level": "supported"}, "must be a SupportLevel"),
    ],
)
def test_a_wrong_field_is_named(change, message):
    with pytest.raises(FakegenError, match=message):
        ExportCase(**FIELDS | change)


def test_a_case_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        ExportCase(**FIELDS).name = "other"


def test_a_rewrite_inherits_inputs_and_tags_but_not_the_level():
    parent = ExportCase(**FIELDS, tags={"torch.cond"}, support_level=SupportLevel.NOT_SUPPORTED_YET)

    @export_rewrite_case(parent=parent)
    def rewritten(x):
        """Clamps."""
        return x.clamp(min=0)

    assert (rewritten.name, rewritten.description) == ("relu_rewrite", "Clamps.")
    assert (rewritten.tags, rewritten.support_level) == ({"torch.cond"}, SupportLevel.SUPPORTED)
    assert rewritten.model(*rewritten.example_args).tolist() == [1, 1]


def test_the_decorator_is_used_once_per_file(write, fakegen):
    one = '@export_case(example_args=(torch.ones(1),))\ndef f(x):\n    "A case."\n    return x\n'
    write("twice.py", "import torch\nfrom codegen import export_case\n" + one * 2)
    assert "twice.py:7: " in (error := fakegen("scan", "twice.py", status=2).stderr)
    assert "once per file" in error
