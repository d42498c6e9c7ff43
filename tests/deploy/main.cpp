// Runs an AOTInductor package on inputs of the given sizes, and prints its results.
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>

int main(int, char** argv) {
  try {
    if (dlopen(argv[1], RTLD_NOW) == nullptr) {
      throw std::runtime_error(dlerror());
    }
    torch::inductor::AOTIModelPackageLoader loader(argv[2]);
    const int64_t values = std::stol(argv[3]), bins = std::stol(argv[4]);
    const at::Tensor index = at::arange(values);
    const std::vector<at::Tensor> inputs{index.to(at::kFloat).sub(2), index.remainder(bins), at::ones({bins})};
    for (const at::Tensor& result : loader.run(inputs)) {
      for (int64_t i = 0; i < result.numel(); ++i) {
        std::cout << result.flatten()[i].item<float>() << " ";
      }
    }
  } catch (const std::exception& error) {
    std::cerr << error.what();
    return 1;
  }
}
