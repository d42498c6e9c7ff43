"""The built-ins that are written in the rule language. One entry here serves every back end."""

from codegen.spec.builtin import Builtin

# A native `python` spelling is given where torch has the method itself.
DERIVED = (
    Builtin("abs(a: SymInt) -> int", "The absolute value.", python="sym_abs", returns="max(a, -a)"),
    Builtin(
        "ceil_div(a: SymInt, b: SymInt) -> int",
        "`a / b`, rounded up.",
        returns="(a + b - 1) // b if b > 0 else -(-a // b)",
    ),
    Builtin(
        "round_up(a: SymInt, b: SymInt) -> int",
        "The first multiple of `b` that is not below `a`.",
        returns="ceil_div(a, b) * b",
    ),
    Builtin(
        "next_power_of_2(n: SymInt) -> int!",
        "The first power of two that is not below `n`. It guards on a range of the size.",
        returns="2 ** max(n - 1, 0).bit_length()",
    ),
    Builtin(
        "windows(size: SymInt, kernel: SymInt, stride: SymInt, padding: SymInt = 0, "
        "dilation: SymInt = 1, ceil_mode: bool = False) -> int",
        "How many positions a convolution or pooling window takes along one dim.",
        requires=("stride > 0",),
        let={"room": "size + 2 * padding - dilation * (kernel - 1) - 1"},
        returns="min(ceil_div(room, stride) + 1, ceil_div(size + padding, stride))"
        " if ceil_mode else room // stride + 1",
    ),
    Builtin(
        "wrap_dim(dim: int, ndim: int) -> int!",
        "`dim` counted from the front. As in torch, a scalar has the dims 0 and -1.",
        requires=("-max(ndim, 1) <= dim < max(ndim, 1)",),
        returns="dim % max(ndim, 1)",
    ),
    Builtin(
        "reduce_dims(shape: SymInt[], dims: int[], keepdim: bool = False) -> int[]",
        "`shape` without `dims`, or with 1 there. `dims` may be one int.",
        let={"reduced": "[wrap_dim(d, len(shape)) for d in dims]"},
        returns="[1 if d in reduced else n for d, n in enumerate(shape)"
        " if keepdim or d not in reduced]",
    ),
    Builtin(
        "replace_dim(shape: SymInt[], dim: int, size: SymInt) -> int[]",
        "`shape` with `size` at `dim`.",
        let={"at": "wrap_dim(dim, len(shape))"},
        returns="[size if d == at else n for d, n in enumerate(shape)]",
    ),
    Builtin(
        "insert_dim(shape: SymInt[], dim: int, size: SymInt) -> int[]",
        "`shape` with one more dim, which is `dim` in the result.",
        let={"at": "wrap_dim(dim, len(shape) + 1)"},
        returns="(*shape[:at], size, *shape[at:])",
    ),
    Builtin(
        "insert_dims(shape: SymInt[], dims: int[], size: SymInt) -> int[]",
        "`shape` with one more dim for each of `dims`, which count in the result.",
        let={"added": "[wrap_dim(d, len(shape) + len(dims)) for d in dims]"},
        returns="[size if d in added else shape[d - len([at for at in added if at < d])]"
        " for d in range(len(shape) + len(dims))]",
    ),
    Builtin(
        "permute_dims(shape: SymInt[], dims: int[]) -> int[]",
        "`shape` in the order of `dims`.",
        requires=("sorted(wrap_dim(d, len(shape)) for d in dims) == range(len(shape))",),
        returns="[shape[d] for d in dims]",
    ),
    Builtin(
        "swap_dims(shape: SymInt[], dim0: int, dim1: int) -> int[]",
        "`shape` with two dims exchanged.",
        let={"a": "wrap_dim(dim0, len(shape))", "b": "wrap_dim(dim1, len(shape))"},
        returns="[shape[b if d == a else a if d == b else d] for d in range(len(shape))]",
    ),
    Builtin(
        "size_at(shape: SymInt[], dim: int) -> int",
        "`shape[dim]`, or 1 for a scalar.",
        returns="(shape or (1,))[dim]",
    ),
    Builtin(
        "pad_dims(shape: SymInt[], ndim: int) -> int[]",
        "`shape` with 1s in front, up to `ndim` dims.",
        returns="(1,) * (ndim - len(shape)) + shape",
    ),
    Builtin(
        "pad_sizes(shape: SymInt[], padding: SymInt[]) -> int[]",
        "`shape` after `torch.nn.functional.pad`: a pair of amounts per dim, from the last.",
        requires=("len(padding) % 2 == 0", "len(padding) <= 2 * len(shape)"),
        returns="reversed([n + sum(padding[2 * d : 2 * d + 2]) for d, n in enumerate(reversed(shape))])",
    ),
    Builtin(
        "view_shape(shape: SymInt[], sizes: SymInt[]) -> int[]",
        "`sizes`, with a -1 worked out as `view` does.",
        let={"given": "prod(abs(n) for n in sizes)"},
        returns="[prod(shape) // given if n == -1 else n for n in sizes]",
    ),
    Builtin(
        "expand_shape(shape: SymInt[], sizes: SymInt[]) -> int[]",
        "`sizes`, with each -1 worked out as `expand` does.",
        requires=("len(sizes) >= len(shape)",),
        returns="[old if n == -1 else n for old, n in zip(pad_dims(shape, len(sizes)), sizes)]",
    ),
    Builtin(
        "slice_size(size: SymInt, start: SymInt? = None, stop: SymInt? = None, step: SymInt = 1) -> int",
        "The length of `[start:stop:step]` of `size` items.",
        requires=("step > 0",),
        let={
            "first": "0 if start is None else max(start + size, 0) if start < 0 else start",
            "last": "size if stop is None else stop + size if stop < 0 else min(stop, size)",
        },
        returns="ceil_div(max(last - first, 0), step)",
    ),
    Builtin(
        "dense_strides(shape: SymInt[], order: int[]) -> int[]",
        "The strides of a tensor with no gaps whose dims lie in `order`, outermost first.",
        let={"dims": "permute_dims(range(len(shape)), order)"},
        returns="[prod(max(shape[inner], 1) for inner in dims[at + 1 :])"
        " for d in range(len(shape)) for at, dim in enumerate(dims) if dim == d]",
    ),
    Builtin(
        "moved_last(order: int[], dims: int[]) -> int[]",
        "An order of dims, with `dims` taken out and put at its end.",
        let={"last": "[wrap_dim(d, len(order)) for d in dims]"},
        returns="(*[d for d in order if d not in last], *last)",
    ),
    Builtin(
        "column_major(shape: SymInt[]) -> int[]",
        "The strides of a batch of matrices that are each stored by columns.",
        let={"dims": "range(len(shape))"},
        returns="dense_strides(shape, (*dims[:-2], *reversed(dims[-2:])))",
    ),
    Builtin(
        "channels_last(shape: SymInt[]) -> int[]",
        "The strides that put dim 1 innermost, at any rank.",
        let={"dims": "range(len(shape))"},
        returns="dense_strides(shape, (*dims[:1], *dims[2:], *dims[1:2]))",
    ),
    Builtin(
        "is_channels_last(x: Tensor) -> SymBool",
        "Whether torch would suggest a channels-last format for results like `x`.",
        let={
            "dims": "(1, *range(x.ndim - 1, 1, -1), 0)",
            "reach": "[x.stride(d) * x.size(d) for d in dims if d < x.ndim]",
        },
        returns="x.ndim in (4, 5) and x.numel() > 0 and x.stride(1) > 0"
        " and all(x.stride(d) >= inner for d, inner in zip(dims[1:], reach))"
        " and reach[-2] != x.stride(1)",
    ),
    Builtin(
        "is_row_major(x: Tensor) -> SymBool",
        "Whether the dims lie in memory in their own order, with or without gaps.",
        let={"steps": "[step for step, size in zip(x.stride(), x.shape) if size != 1]"},
        returns="x.numel() == 0 or all(a > b for a, b in zip(steps, (*steps[1:], 0)))",
    ),
    Builtin(
        "is_dense(x: Tensor) -> SymBool",
        "Whether the elements fill their memory, in any order, with no gaps or overlaps.",
        returns="x.numel() == 0 or all(size == 1 or step == dense for size, step, dense"
        " in zip(x.shape, x.stride(), dense_strides(x.shape, x.dim_order())))",
    ),
    Builtin(
        "common_dtype(tensors: Tensor[]) -> dtype",
        "The dtype that all of `tensors` promote to.",
        let={"pairs": "[torch.promote_types(a.dtype, b.dtype) for a in tensors for b in tensors]"},
        returns="[p for p in pairs if all(torch.promote_types(p, q) == p for q in pairs)][0]",
    ),
    Builtin(
        "dtype_class(dtype: dtype) -> int!",
        "0 for bool, 1 for an integer, 2 for a float and 3 for a complex dtype.",
        returns="3 if dtype.is_complex else 2 if dtype.is_floating_point else dtype != torch.bool",
    ),
    Builtin(
        "torch.result_type(a: Tensor, b: Tensor) -> dtype",
        "As in torch: a scalar tensor counts only if it is of a higher class.",
        python="torch.result_type",
        let={
            "lead": "a.dtype if a.ndim > 0 else b.dtype",
            "scalar": "b.dtype if a.ndim > 0 else a.dtype",
        },
        returns="torch.promote_types(a.dtype, b.dtype) if (a.ndim > 0) == (b.ndim > 0)"
        " else lead if dtype_class(lead) >= dtype_class(scalar)"
        " else lead.to_complex() if lead.is_floating_point else scalar",
    ),
    Builtin("len(x: Tensor) -> SymInt", python="{0}.shape[0]", returns="x.shape[0]"),
    Builtin(
        ".element_size(self: Tensor) -> int!",
        "Bytes per element.",
        python=".element_size",
        returns="self.dtype.itemsize",
    ),
    Builtin(
        ".is_floating_point(self: Tensor) -> bool!",
        "As in torch.",
        python=".is_floating_point",
        returns="self.dtype.is_floating_point",
    ),
    Builtin(
        ".is_complex(self: Tensor) -> bool!",
        "As in torch.",
        python=".is_complex",
        returns="self.dtype.is_complex",
    ),
    Builtin(
        ".permute(self: Tensor, dims: int[]) -> Tensor",
        "A view with its dims in this order.",
        python=".permute",
        view=True,
        spread=True,
        returns="self.as_strided(permute_dims(self.shape, dims),"
        " permute_dims(self.stride(), dims))",
    ),
    Builtin(
        ".transpose(self: Tensor, dim0: int, dim1: int) -> Tensor",
        "A view with two dims exchanged.",
        python=".transpose",
        view=True,
        returns="self.permute(swap_dims(range(self.ndim), dim0, dim1))",
    ),
    Builtin(
        ".t(self: Tensor) -> Tensor",
        "A view of a matrix, transposed.",
        python=".t",
        cpp="transpose_matrix",
        view=True,
        requires=("self.ndim <= 2",),
        returns="self.transpose(0, -1)",
    ),
)
