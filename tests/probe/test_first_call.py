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


def test_dtypes_that_a_message_repeats_do_not_use_up_the_search(runner):
    def kernel(x, y, z, dtype):
        if {x.dtype, y.dtype} != {"uint8"} or z.dtype != "float32":
            raise ValueError(f"expected uint8, but got {x.dtype}, {y.dtype} and {z.dtype}")
        if dtype != "bfloat16":
            raise ValueError("unsupported result")
        return x

    assert search("Tensor x, Tensor y, Tensor z, ScalarType dtype", runner(kernel)).find()


def test_a_known_error_is_followed_up_at_another_rank(runner):
    def kernel(image, boxes):
        if boxes.shape[1:] != (5,):
            raise ValueError("boxes must have shape [K, 5]")
        if image.ndim != 4:
            raise ValueError("out of range")
        return image

    [(image, boxes)] = search("Tensor image, Tensor boxes", runner(kernel)).find()
    assert (image.ndim, boxes.shape[1]) == (4, 5)


def test_an_optional_is_given_if_the_kernel_needs_it(runner):
    def kernel(x, scale, shift):
        if scale.shape != (1, 1):
            raise ValueError(f"shape '[1, 1]' is invalid for input of size {scale.numel}")
        if shift != scale:
            raise ValueError("unsupported operand: 'NoneType'")
        return x

    assert search("Tensor x, Tensor scale, Tensor? shift", runner(kernel)).find()


def test_a_repaired_call_keeps_only_the_changes_that_it_needs(runner):
    def kernel(x, weight, scale):
        if scale.ndim != 1:
            raise ValueError("the sizes do not match")
        if x.ndim != 2:
            raise ValueError("no")
        return x

    [(x, weight, scale)] = search("Tensor x, Tensor weight, Tensor scale", runner(kernel)).find()
    assert (x.ndim, weight.ndim, scale.ndim) == (2, 2, 1)
