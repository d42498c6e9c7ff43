"""The formatter breaks most lines itself, and must give what black gives."""

import black
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.emit.formatting import Formatter

NAMES = st.integers(1, 45).map(lambda length: "n" * length)
STRINGS = st.text("ab (,)", max_size=100).map(lambda text: f'"{text}"')
LEAVES = NAMES | STRINGS | st.sampled_from(["1", "-1", "x.shape[1:]", "x.shape[0]", "None"])


def listed(items, least=1):
    return st.lists(items, min_size=least, max_size=5).map(", ".join)


def calls(values):
    keywords = st.builds("{}, {}={}".format, listed(values), NAMES, values)
    return st.builds(
        "{}{}({})".format, st.sampled_from(["", "x."]), NAMES, listed(values) | keywords
    )


def compound(values):
    return st.one_of(
        calls(values),
        listed(values, 2).map("({})".format),
        values.map("({},)".format),
        listed(values).map("[{}]".format),
        st.builds("{} * {}".format, NAMES, values),
        st.builds("{} if {} else {}".format, NAMES, NAMES, values),
    )


VALUES = st.recursive(LEAVES, compound, max_leaves=8)
STATEMENTS = st.one_of(
    calls(VALUES),
    st.builds("{} = {}".format, NAMES, VALUES),
    listed(VALUES).map("return {}".format),
)
PARAMETERS = listed(st.builds("{}: {}".format, NAMES, st.sampled_from(["Tensor", "int | None"])))
RESULTS = st.sampled_from(["Tensor", "None", "tuple[Tensor, Tensor | None, list[Tensor]]"])
OPTIONS = st.builds("{}, {}={}".format, STRINGS, NAMES, calls(LEAVES)) | STRINGS
KERNELS = st.builds(
    "@kernel({})\ndef {}({}) -> {}:\n    {}".format, OPTIONS, NAMES, PARAMETERS, RESULTS, STATEMENTS
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(KERNELS)
def test_it_formats_a_kernel_as_black_does(code):
    mode = black.Mode({black.mode.TargetVersion.PY310})
    assert Formatter({})(code) == black.format_str(code, mode=mode)
