// Ops with no fakes, for nvcc. The stable ABI compiles in a fraction of the time of ATen.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::stable::new_empty;
using torch::stable::Tensor;

__global__ void count(const float* x, int64_t n, int* counts) {
  int64_t i = blockIdx.x * 64L + threadIdx.x;
  if (i < n) atomicAdd(counts + (x[i] > 0), 1);
}

static void launch(const Tensor& x, void* counts) {
  count<<<(x.numel() + 63) / 64, 64>>>(x.const_data_ptr<float>(), x.numel(), (int*)counts);
}

static void checked_launch(const Tensor& x, void* counts) {
  launch(x, counts);
  cudaError_t error = cudaGetLastError();
  STD_TORCH_CHECK(error == cudaSuccess, cudaGetErrorString(error));
}

// It waits, but shares no memory with the host.
Tensor tiles(const Tensor& x, int64_t width) {
  STD_TORCH_CHECK(x.dim() == 2 && width > 0);
  Tensor out = new_empty(x, {x.size(0), (x.size(1) + width - 1) / width});
  checked_launch(x, out.data_ptr());
  cudaDeviceSynchronize();
  return out;
}

// Two counts of 4 bytes each, in one copy.
std::tuple<Tensor, Tensor> by_sign(const Tensor& x) {
  Tensor counts = new_empty(x, {2});
  int found[2] = {};
  launch(x, counts.data_ptr());
  cudaMemcpy(found, counts.data_ptr(), sizeof found, cudaMemcpyDeviceToHost);
  return {new_empty(x, {found[0]}), new_empty(x, {found[1]})};
}

// The count reaches the host with no copy.
Tensor mapped(const Tensor& x) {
  static int* counts;
  if (!counts) cudaMallocHost(&counts, 8);
  launch(x, counts);
  cudaDeviceSynchronize();
  return new_empty(x, {counts[1]});
}

// No value that is invented for the count changes the size.
Tensor rare(const Tensor& x) {
  Tensor counts = new_empty(x, {2});
  int found;
  launch(x, counts.data_ptr());
  cudaMemcpy(&found, counts.data_ptr(), sizeof found, cudaMemcpyDeviceToHost);
  return new_empty(x, {found == 123456 ? 1 : x.numel()});
}

Tensor workspace(const Tensor& x) {
  static int processors;
  if (!processors) cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
  return new_empty(x, {processors});
}

// Whether what the CUDA stub writes at fixed offsets is where CUDA's own header has it.
extern "C" bool properties_agree() {
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, 0);
  auto is = [](int64_t value, cudaDeviceAttr which) {
    int wanted;
    cudaDeviceGetAttribute(&wanted, which, 0);
    return value && value == wanted;
  };
  return sizeof p == 1008 && p.totalGlobalMem >> 30 && is(p.warpSize, cudaDevAttrWarpSize) &&
         is(p.major, cudaDevAttrComputeCapabilityMajor) &&
         is(p.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock) &&
         is(p.maxGridSize[2], cudaDevAttrMaxGridDimZ) && is(p.l2CacheSize, cudaDevAttrL2CacheSize) &&
         is(p.multiProcessorCount, cudaDevAttrMultiProcessorCount) &&
         is(p.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor) &&
         is(p.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin) &&
         is(p.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor) &&
         is(p.clusterLaunch, cudaDevAttrClusterLaunch);
}

STABLE_TORCH_LIBRARY(native, m) {
  m.def("tiles(Tensor x, int width) -> Tensor");
  m.def("by_sign(Tensor x) -> (Tensor, Tensor)");
  m.def("mapped(Tensor x) -> Tensor");
  m.def("rare(Tensor x) -> Tensor");
  m.def("workspace(Tensor x) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(native, CUDA, m) {
  m.impl("tiles", TORCH_BOX(&tiles));
  m.impl("by_sign", TORCH_BOX(&by_sign));
  m.impl("mapped", TORCH_BOX(&mapped));
  m.impl("rare", TORCH_BOX(&rare));
  m.impl("workspace", TORCH_BOX(&workspace));
}
