"""Random, well-typed expressions of the rule language that are also plain Python.

`int`, `ints` and `flag` never depend on a size, so they can be indexes and counts.
"""

import re

ARGUMENTS = (
    "Tensor x, Tensor y, Tensor[] parts, SymInt n, SymInt[] widths, SymInt? most, int k,"
    " int[] dims, float f, bool on, str mode, ScalarType? dtype"
)

# Each type has its leaves, then the forms that neither pin a size nor branch on one.
GRAMMAR = {
    "int": (
        "k; -k; 0; 1; 2; -1; -3; 7; x.ndim; y.dim(); len(dims); x.element_size()",
        """(<int> + <int>); (<int> - <int>); (<int> * <int>); (<int> // <nonzero>);
        (<int> % <nonzero>); (<int> // <int>); pow(<int>, 2); (2 ** abs(<int> % 5)); (<int> >> 1);
        (<int> << 2); min(<int>, <int>); max(<ints>, default=<int>); len(<sizes>); sum(<ints>);
        (<int>).bit_length(); next_power_of_2(<int>); <dtype>.itemsize; int(<float>); int(<flag>);
        math.floor(<float>); math.ceil(<float>); wrap_dim(<int>, <int>); dtype_class(<dtype>);
        (<int> if <flag> else <int>); (<int> or <int>); (<int> + <flag>); <ints>[<dim>]""",
    ),
    "dim": ("0; -1; 0; -1; 1; k % x.ndim", ""),
    "nonzero": ("2; 3; -2; -3; 16; (k or 5)", ""),
    "positive": ("n; 2; 3; x.shape[0]", ""),
    "size": (
        "n; x.shape[0]; x.size(-1); y.shape[-1]; x.numel(); len(y); x.stride(0); (n - 9); k; 4",
        """(<size> + <size>); (<size> - <size>); (<size> * <size>); (<size> // <nonzero>); -(<size>);
        (<size> % <nonzero>); (<size> // <positive>); (<size> % <positive>); (<size> ** 2); <int>;
        min(<size>, <size>); max(<size>, <size>); max(<size>, <size>, <size>); abs(<size>);
        min(<sizes>, default=<size>); max(s + 1 for s in <shape>); sum(<sizes>); sum(<sizes>, <size>);
        math.prod(<sizes>); torch.Size(<shape>).numel(); ceil_div(<size>, <nonzero>); int(<size>);
        ceil_div(<size>, <positive>); round_up(<size>, <positive>); size_at(<shape>, <dim>);
        windows(<size>, 3, <positive>, 1, ceil_mode=<flag>); (<size> if <test> else <size>);
        (<size> if most is None else most); (most or <size>); <sizes>[<dim>]; (<size> + <test>);
        sum(p.shape[0] for p in parts); <tensor>.size(<dim>); math.ceil(<size> / 4);
        math.floor(<size> * <float>); int(<size> * <float>)""",
    ),
    "float": (
        "f; 0.5; -1.25; 3.0",
        """(<float> + <float>); (<float> - <int>); (<float> * <float>); (<int> / <nonzero>);
        -(<float> + f); float(<int>); min(<float>, <float>); max(<float>, <float>);
        (<float> if <flag> else <float>)""",
    ),
    "flag": (
        "on; True; False; (most is None); (dtype is not None); (mode == 'a'); (mode != 'b')",
        """(<int> <order> <int>); (<float> <order> <float>); (<int> in <ints>); (not <flag>);
        (<int> not in <ints>); (<flag> and <flag>); (<flag> or <flag>); (<dtype> == <dtype>);
        (<dtype> != <dtype>); (<dtype> in (<dtype>, <dtype>)); (mode in ('a', 'c')); bool(<int>);
        <dtype>.is_floating_point; <dtype>.is_complex; x.is_floating_point(); y.is_complex();
        (<ints> == <ints>); (<flag> == <flag>); (<format> == <format>); (<format> != <format>)""",
    ),
    "order": ("==; !=; <; <=; >; >=", ""),
    "format": ("torch.contiguous_format; torch.channels_last", ""),
    "test": (
        "(n > 3); (x.shape[0] <= y.shape[0]); (x.numel() % 2 == 0); on",
        """(<size> <order> <size>); (<size> < <size> <= <size>); (not <test>); <flag>;
        (<test> and <test>); (<test> or <test>); (<sizes> == <sizes>); (<sizes> != <sizes>);
        (<size> in <sizes>); all(s > <int> for s in <sizes>); any(s < <size> for s in <sizes>);
        (<test> if <test> else <test>); (<test> == <test>); (<test> & <test>)""",
    ),
    "ints": (
        "tuple(dims); (0,); (k, -1); tuple(range(x.ndim))",
        """tuple(range(<int>, <int>)); tuple(range(<int>, <int>, <nonzero>)); (<int>, *<ints>);
        tuple(sorted(<ints>));
        tuple(i * d for i, d in enumerate(<ints>, <int>)); tuple(i for i in <ints> if i % 2); (<ints> * (<int> % 3))""",
    ),
    "shape": (
        "tuple(x.shape); tuple(y.size()); (n, 2)",
        """(*<shape>, <positive>); tuple(reversed(<shape>)); replace_dim(<shape>, <dim>, <positive>);
        insert_dim(<shape>, <dim>, <positive>); swap_dims(<shape>, <dim>, <dim>);
        insert_dims(<shape>, (0, -1), <positive>); pad_sizes((2, *<shape>), (<positive>, 1));
        moved_last((2, 0, 1), (<dim>,));
        view_shape((2, *<shape>), (2, -1)); expand_shape(x.shape, (<positive>, *(-1,) * x.ndim));
        (slice_size(<positive>, <int>, <int>, <positive>), slice_size(<positive>, None, -1));
        pad_dims(<shape>, <int> % 5); reduce_dims(<shape>, (<dim>,), True); tuple(<tensor>.shape);
        permute_dims(x.shape, tuple(range(x.ndim))[::-1]); (<shape> if <flag> else <shape>);
        tuple(torch.broadcast_shapes(<shape>, (1,), (n, 1, 1, 1, 1, 1, 1)))""",
    ),
    "sizes": (
        "tuple(widths); tuple(x.shape); tuple(x.stride()); (n,)",
        """<shape>; <ints>; <sizes>[<int>:]; <sizes>[:<int>]; <sizes>[<int>:<int>:<nonzero>];
        (<sizes> + <sizes>); (<size>, *<sizes>); tuple(s * <size> for s in <sizes>);
        tuple(a - b for a, b in zip(<sizes>, <sizes>)); reduce_dims(<shape>, dims, <flag>);
        tuple(s for i, s in enumerate(<sizes>) if i != <int>); column_major(<shape>);
        tuple(s + i for p in parts for i, s in enumerate(p.shape)); channels_last(<shape>);
        ((<size>, <size>) if <test> else (<size>, <size>)); dense_strides((n, 3, <positive>), (2, 0, 1))""",
    ),
    "dtype": (
        "x.dtype; y.dtype; torch.int8; torch.half; torch.bool; torch.cfloat; (dtype or x.dtype)",
        """torch.promote_types(<dtype>, <dtype>); torch.result_type(x, <tensor>); <dtype>.to_real();
        torch.promote_types(<dtype>, torch.float).to_complex(); torch.get_default_dtype();
        common_dtype([x, *parts]); (<dtype> if <flag> else <dtype>)""",
    ),
    "tensor": (
        "x.new_empty(y.shape); torch.empty_like(x); torch.empty_like(y); x.new_empty(n, 2)",
        """y.new_empty(<shape>, dtype=<dtype>); torch.empty_like(<tensor>, dtype=<dtype>);
        torch.empty_like(<tensor>, memory_format=torch.contiguous_format);
        x.new_empty_strided((n, 3), (1, n + 2)); <tensor>.transpose(<dim>, <dim>);
        torch.empty((2, n, 3, <positive>), dtype=<dtype>, device=x.device, memory_format=<format>);
        torch.empty_strided((3, n), (1, 3), device=y.device); x.new_empty(n, 2, 3).permute(2, 0, 1);
        y.new_empty(<positive>, 5).t(); x.new_empty((n, 4)).as_strided((2, n), (2, 4));
        (<tensor> if <flag> else <tensor>); parts[<dim>].new_empty(())""",
    ),
}
RESULTS = {"size": "SymInt", "int": "int", "float": "float", "flag": "bool", "sizes": "SymInt[]"}

#: Expressions that may guard on a size, or that only Python can compute.
GUARDING = (
    ("size", "next_power_of_2(<size>)"),
    ("size", "(<size>).bit_length()"),
    ("sizes", "tuple(sorted(<sizes>))"),
    ("sizes", "tuple(s for s in <sizes> if s > 3)"),
    ("sizes", "tuple(d for d in x.dim_order() if x.size(d) > 1 and x.numel())"),
    ("size", "int(<tensor>.is_contiguous())"),
    ("size", "int(x.is_contiguous(memory_format=torch.channels_last))"),
    ("size", "int(is_channels_last(x))"),
    ("size", "int(is_row_major(x))"),
    ("size", "int(is_dense(x))"),
    (
        "sizes",
        "tuple(d for d in shared_order([x.new_empty(()), x]) if x.size(d) > 1 and x.numel())",
    ),
    ("tensor", "(<tensor> if <test> else <tensor>)"),
)
_HOLE = re.compile(r"<([a-z]+)>")


def _forms(text):
    return [form.strip() for form in text.split(";") if form.strip()]


def expand(form, random, depth):
    def fill(hole):
        leaves, forms = map(_forms, GRAMMAR[hole[1]])
        choices = forms if forms and depth and random.random() < 0.6 else leaves
        return expand(random.choice(choices), random, depth - 1)

    return _HOLE.sub(fill, form)


def corpus(random, depth):
    """Every form once at the top, as (result type, expression, whether it may guard)."""
    tops = [(kind, form, False) for kind, (_, forms) in GRAMMAR.items() for form in _forms(forms)]
    tops += [
        ("flag", f"(<{kind}> {order} <{kind}>)", False)
        for kind in ("int", "float")
        for order in _forms(GRAMMAR["order"][0])
    ]
    for kind, form, guards in [*tops, *((kind, form, True) for kind, form in GUARDING)]:
        text = expand(form, random, depth)
        if kind in ("test", "dtype"):
            kind, text = "tensor", (
                f"x.new_empty((3 if {text} else 4,))"
                if kind == "test"
                else f"x.new_empty((), dtype={text})"
            )
        yield "Tensor" if kind == "tensor" else RESULTS.get(kind, "SymInt[]"), text, guards
