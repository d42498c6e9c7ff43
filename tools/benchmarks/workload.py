"""Made-up op libraries, each op as a schema, a rule and a kernel written directly on ATen.

Names and constants are drawn per op, so that a cache of repeated text gains no more than it
would on a real library.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template


@dataclass(frozen=True)
class Op:
    signature: str
    rule: str
    cpp: str


_KINDS = (
    Op(
        "(Tensor $x, float $k=$n.5) -> Tensor",
        "returns: torch.empty_like($x)",
        "at::Tensor $op(const at::Tensor& $x, double $k) { return at::empty_like($x); }",
    ),
    Op(
        "(Tensor $x, Tensor $y, Tensor? bias=None) -> Tensor",
        """requires: [$x.ndim >= 2, $y.ndim == 2]
        returns: $x.new_empty((*$x.shape[:-1], $y.shape[0] * $n))""",
        """at::Tensor $op(const at::Tensor& $x, const at::Tensor& $y,
                          const std::optional<at::Tensor>& bias) {
          TORCH_CHECK($x.dim() >= 2, "$op: rank");
          TORCH_CHECK($y.dim() == 2, "$op: rank");
          auto shape = $x.sym_sizes().vec();
          shape.back() = $y.sym_size(0) * $n;
          return $x.new_empty_symint(shape);
        }""",
    ),
    Op(
        "(Tensor $x, SymInt $k, bool with_indices=False) -> (Tensor, Tensor)",
        """requires: [$x.ndim >= 1, $k > 0]
        let:
          shape: (*$x.shape[:-1], ceil_div($x.shape[-1] + $n, $k))
        returns:
          - $x.new_empty(shape)
          - $x.new_empty(shape if with_indices else (0,), dtype=torch.int64)""",
        """std::tuple<at::Tensor, at::Tensor> $op(const at::Tensor& $x, c10::SymInt $k,
                                                  bool with_indices) {
          TORCH_CHECK($x.dim() >= 1, "$op: rank");
          TORCH_SYM_CHECK($k.sym_gt(0), "$op: size");
          auto shape = $x.sym_sizes().vec();
          shape.back() = (shape.back() + $n + $k - 1) / $k;
          auto kept = with_indices ? shape : std::vector<c10::SymInt>{0};
          return {$x.new_empty_symint(shape),
                  $x.new_empty_symint(kept, $x.options().dtype(at::kLong))};
        }""",
    ),
    Op(
        "(Tensor $x, int $k=$n) -> (Tensor, Tensor)",
        """requires: [$x.ndim == 2]
        returns:
          - $x.new_empty(($x.shape[0], $x.shape[1] + $n), dtype=torch.uint8)
          - $x.new_empty(($x.shape[0], $k), dtype=torch.float32)""",
        """std::tuple<at::Tensor, at::Tensor> $op(const at::Tensor& $x, int64_t $k) {
          TORCH_CHECK($x.dim() == 2, "$op: rank");
          return {$x.new_empty_symint({$x.sym_size(0), $x.sym_size(1) + $n},
                                      $x.options().dtype(at::kByte)),
                  $x.new_empty_symint({$x.sym_size(0), $k}, $x.options().dtype(at::kFloat))};
        }""",
    ),
    Op(
        "(Tensor $x, Tensor $y, *, ScalarType? dtype=None) -> Tensor",
        "returns: $x.new_empty(($y.numel() - 1, $x.shape[1] // $n), dtype=dtype)",
        """at::Tensor $op(const at::Tensor& $x, const at::Tensor& $y,
                          std::optional<at::ScalarType> dtype) {
          return $x.new_empty_symint({$y.sym_numel() - 1, $x.sym_size(1) / $n},
                                     $x.options().dtype(dtype.value_or($x.scalar_type())));
        }""",
    ),
)
_TENSORS = "x input weight values offsets indices query key grad src logits boxes scores".split()
_NUMBERS = "k stride groups block bits width scale".split()
_SUFFIXES = ("", "", "_a", "_b", "_in", "_2d", "_flat")


@dataclass(frozen=True)
class Library:
    ops: dict[str, Op]

    @classmethod
    def of(cls, count: int) -> "Library":
        draw, ops = random.Random(0), {}
        for index in range(count):
            x, y = (name + draw.choice(_SUFFIXES) for name in draw.sample(_TENSORS, 2))
            names = {"x": x, "y": y, "k": draw.choice(_NUMBERS), "n": draw.randrange(2, 500)}
            kind, op = _KINDS[index % len(_KINDS)], f"op{index}"
            texts = (Template(text).substitute(names, op=op) for text in vars(kind).values())
            ops[op] = Op(*texts)
        return cls(ops)

    def spec(self, edit: int = 0) -> str:
        """Every other op is flagged, so it gets guards too. `edit` changes the first op's rule."""
        lines = ["version: 1", "ops:"]
        for index, (name, op) in enumerate(self.ops.items()):
            lines.append(f"  - func: bench::{name}{op.signature}")
            lines += ["    flagged: [missing-fake-kernel]"] * (index % 2)
            lines += [f"    {line.removeprefix(' ' * 8)}" for line in op.rule.split("\n")]
            if edit and not index:
                first = op.signature.split()[1].rstrip(",")
                lines.append(f"    requires: {first}.numel() != {edit}")
        return _text(lines)

    def native_functions(self) -> str:
        """torchgen's input: the same schemas, each with a Meta kernel to declare and register."""
        return _text(
            [
                f"- func: {name}{op.signature}\n  dispatch:\n    Meta: {name}_meta"
                + "_symint" * ("SymInt" in op.signature)
                for name, op in self.ops.items()
            ]
        )

    def direct_cpp(self) -> str:
        return _text(
            [
                "#include <ATen/ATen.h>\n#include <torch/library.h>\nnamespace {",
                *(op.cpp for op in self.ops.values()),
                "}\nTORCH_LIBRARY_IMPL(bench, Meta, m) {",
                *(f'm.impl("{name}", {name});' for name in self.ops),
                "}",
            ]
        )


def _text(lines: Sequence[str]) -> str:
    return "\n".join(lines) + "\n"
