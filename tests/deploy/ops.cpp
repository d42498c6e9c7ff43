// Catch-all ops that read their data, as most small extensions are written.
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <vector>

namespace {

at::Tensor tally(const at::Tensor& values, const at::Tensor& bins, int64_t count) {
  TORCH_CHECK(values.dim() == 1 && bins.sizes() == values.sizes() && count >= 0);
  const at::Tensor dense = values.contiguous(), where = bins.contiguous();
  at::Tensor totals = at::zeros({count}, values.options());
  for (int64_t i = 0; i < dense.numel(); ++i) {
    const int64_t bin = where.data_ptr<int64_t>()[i];
    TORCH_CHECK(0 <= bin && bin < count, "bin out of range");
    totals.data_ptr<float>()[bin] += dense.data_ptr<float>()[i];
  }
  return totals;
}

at::Tensor positives(const at::Tensor& values) {
  const at::Tensor dense = values.contiguous();
  std::vector<float> kept;
  for (int64_t i = 0; i < dense.numel(); ++i) {
    if (dense.data_ptr<float>()[i] > 0) {
      kept.push_back(dense.data_ptr<float>()[i]);
    }
  }
  return at::from_blob(kept.data(), {static_cast<int64_t>(kept.size())}).clone();
}

// Another storage object, on the memory of its argument.
at::Tensor borrowed(const at::Tensor& values) {
  const at::Tensor dense = values.contiguous();
  return at::from_blob(dense.data_ptr<float>(), dense.sizes(), [dense](void*) {});
}

// The same tensor at every call.
at::Tensor cached(const at::Tensor&) {
  static const at::Tensor kept = at::zeros({1});
  return kept;
}

// Writes how often it has been called.
void count(at::Tensor& out) {
  static float calls = 0;
  out.fill_(++calls);
}

} // namespace

TORCH_LIBRARY(census, m) {
  m.def("tally", &tally);
  m.def("positives", &positives);
  m.def("borrowed", &borrowed);
  m.def("cached", &cached);
  m.def("count(Tensor(a!) out) -> ()");
  m.impl("count", c10::kCPU, &count);
}
