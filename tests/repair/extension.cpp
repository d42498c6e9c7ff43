// Kernels that are bound with pybind, and a few ops. Few headers keep the build short.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/custom_class.h>
#include <torch/library.h>

namespace py = pybind11;
using at::Tensor;

namespace {

Tensor checked(const Tensor& x) {
  TORCH_CHECK(x.dim() == 1 && x.scalar_type() == at::kFloat, "expected a float vector");
  return x.contiguous();
}

Tensor times(const Tensor& given, double factor) {
  auto x = checked(given);
  auto result = at::empty({x.numel()}, x.options());
  for (int64_t i = 0; i < x.numel(); ++i) {
    result.data_ptr<float>()[i] = x.data_ptr<float>()[i] * factor;
  }
  return result;
}

std::tuple<Tensor, Tensor> every(const Tensor& given, std::optional<Tensor> bias, int64_t step) {
  TORCH_CHECK(step > 0, "step must be positive");
  auto x = checked(given);
  int64_t count = (x.numel() + step - 1) / step;
  auto values = at::empty({count}, x.options());
  auto places = at::empty({count}, x.options().dtype(at::kLong));
  for (int64_t i = 0; i < count; ++i) {
    values.data_ptr<float>()[i] = x.data_ptr<float>()[i * step] + (bias ? bias->item<float>() : 0);
    places.data_ptr<int64_t>()[i] = i * step;
  }
  return {values, places};
}

void times_into(const Tensor& x, Tensor out) {
  TORCH_CHECK(out.sizes() == x.sizes() && checked(out).is_same(out), "expected a like buffer");
  auto result = times(x, 3);
  std::copy_n(result.data_ptr<float>(), x.numel(), out.data_ptr<float>());
}

Tensor counted(const Tensor& x, const Tensor& calls) {
  TORCH_CHECK(calls.numel() == 1 && checked(calls).is_same(calls), "expected one counter");
  *calls.data_ptr<float>() += 1;
  return checked(x).mul(2);
}

Tensor outer(const Tensor& x) {
  auto inner = c10::Dispatcher::singleton().findSchemaOrThrow("native::inner", "");
  return inner.typed<Tensor(const Tensor&)>().call(x).mul(2);
}

struct Options {};
struct Box : torch::CustomClassHolder {};

}  // namespace

TORCH_LIBRARY(native, m) {
  m.def("counted(Tensor x, Tensor calls) -> Tensor", &counted);
  m.def("outer(Tensor x) -> Tensor", &outer);
  m.def("inner(Tensor x) -> Tensor");
  m.class_<Box>("Box").def(torch::init());
  m.def("with_box(__torch__.torch.classes.native.Box box, Tensor x) -> Tensor");
}

TORCH_LIBRARY_IMPL(native, CPU, m) {
  m.impl("inner", [](const Tensor& x) { return times(x, 2); });
  m.impl("with_box", [](const c10::intrusive_ptr<Box>&, const Tensor& x) { return times(x, 2); });
}

PYBIND11_MODULE(extension, m) {
  m.def("times", &times);
  m.def("every", &every, py::arg("x"), py::arg("bias") = py::none(), py::kw_only(),
        py::arg("step") = 2);
  m.def_submodule("inplace").def("times_into", &times_into, py::arg("x"), py::arg("out"));
  m.def("overloaded", [](const Tensor& x) { return times(x, 2); });
  m.def("overloaded", &times);
  py::class_<Options>(m, "Options").def(py::init());
  m.def("configured", [](const Tensor& x, Options) { return times(x, 2); }, py::arg("x"),
        py::arg("options"));
  for (int i = 0; i < 500; ++i) {
    m.def(("unused" + std::to_string(i)).c_str(), &times);
  }
}
