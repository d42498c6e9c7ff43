"""An op that no program has called gets a first call from its schema and its error messages."""

from codegen.probe.first_call import FirstCalls
from codegen.spec.metadata import empty
from codegen.spec.schema_parser import parse_schema


def search(signature, run, words=()):
    schema = parse_schema(f"a::f({signature}) -> Tensor")
    return FirstCalls(schema, run, lambda arguments: list(words), "cpu")


def test_a_lenient_op_gets_calls_of_different_ranks(runner):
    calls = search("Tensor x", runner(lambda x: x)).find()
    assert [x.ndim for (x,) in calls] == [2, 1, 3]


def test_names_and_defaults_shape_the_guess(runner):
    signature = "Tensor x, Tensor offsets, Tensor mask, int dim, float eps=0.125"
    x, offsets, mask, dim, eps = search(signature, runner(lambda x, *rest: x)).find()[0]
    assert (offsets.shape, offsets.dtype) == ((x.shape[0] + 1,), "int64")
    assert (mask.dtype, dim, eps) == ("bool", 0, 0.125)


def test_error_messages_lead_past_one_check_after_another(runner):
    def kernel(x, weight):
        if weight.dtype != "uint8":
            raise ValueError("weight must be a Byte tensor")
        if weight.shape != (3, 77):
            raise ValueError("weight must have shape [3, 77]")
        return x

    [(_, weight)] = search("Tensor x, Tensor weight", runner(kernel)).find()
    assert (weight.shape, weight.dtype) == ((3, 77), "uint8")


def test_a_string_comes_from_the_kernels_code(runner):
    def kernel(x, mode):
        if mode != "bicubic":
            raise ValueError("no")
        return x

    [(_, mode)] = search("Tensor x, str mode", runner(kernel), ["bicubic"]).find()
    assert mode == "bicubic"


def test_a_recorded_call_is_preferred_to_a_guess(runner):
    recorded = [(empty((5, 7), "float16", "cpu"),)]
    assert search("Tensor x", runner(lambda x: x)).find(recorded) == recorded


def test_an_op_that_accepts_nothing_leaves_its_error(runner):
    def kernel(x):
        raise ValueError("not built for this device")

    first_calls = search("Tensor x", runner(kernel))
    assert first_calls.find() == []
    assert first_calls.last_error.message == "not built for this device"
