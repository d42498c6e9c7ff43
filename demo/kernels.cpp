// The real kernels of yaml/ops.yaml. Their declarations and registration are generated.
#include <ATen/ops/constant_pad_nd.h>

#include <limits>

#include "Library.h"

namespace demo {

std::tuple<at::Tensor, std::optional<at::Tensor>> pool(const at::Tensor& x, int64_t k,
                                                       bool with_indices) {
  TORCH_CHECK(x.dim() >= 1 && k > 0, "pool needs a dim to pool, and k > 0");
  const int64_t windows = (x.size(-1) + k - 1) / k;
  const double lowest = -std::numeric_limits<double>::infinity();
  const auto padded = at::constant_pad_nd(x, {0, windows * k - x.size(-1)}, lowest);
  const auto [values, indices] = padded.contiguous().unflatten(-1, {windows, k}).max(-1);
  return {values, with_indices ? std::optional(indices) : std::nullopt};
}

at::Tensor pad_rows(const at::Tensor& x, int64_t multiple) {
  TORCH_CHECK(x.dim() == 2 && multiple > 0, "pad_rows needs a matrix, and multiple > 0");
  const int64_t missing = (multiple - x.size(0) % multiple) % multiple;
  return at::constant_pad_nd(x, {0, 0, 0, missing}).contiguous();
}

at::Tensor above(const at::Tensor& x, double threshold) {
  return x.masked_select(x.gt(threshold));
}

void scale_(at::Tensor& x, double by) {
  x.mul_(by);
}

} // namespace demo
