/* A stub of CUDA 13, in which device memory is host memory and no kernel runs.
 *
 * It is preloaded, so its functions hide those of libcudart and cuBLAS. It is also the process's
 * libcuda.so.1 and NVML, so nothing reaches a real driver. It includes no header of NVIDIA's, and a
 * function leaves out the trailing parameters that it does not read.
 *
 * cuda_api.py completes it: each other function of CUDA's headers refuses, and gives its name.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, value) int name(int *out) { *out = value; return 0; }
#define MAKES_HANDLE(name) int name(void **out) { *out = new_handle(); return 0; }
#define SAME_AS(name, other) extern __typeof(other) name __attribute__((alias(#other)));

enum { INVALID_VALUE = 1, NO_MEMORY = 2, INVALID_LAUNCH = 9, NO_DEVICE = 101, UNSUPPORTED = 801 };
enum { VERSION = 13000 };

/* Shared with `State` in simulation.py, which explains the fields. */
struct {
  int inside, seed, launches, reads, waits, rehearsing, interrupted, ignores_forks;
  const char *refused;
  char foreign[256];
} fakegen_state;
#define state fakegen_state

static __thread int last_error, has_just_read;

static int fail(int error) { return last_error = error; }
int cudaPeekAtLastError(void) { return last_error; }
int cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}

const char *cudaGetErrorString(int error) {
  switch (error) {
    case 0: return "no error";
    case NO_MEMORY: return "out of memory";
    case INVALID_LAUNCH: return "invalid configuration argument";
    case NO_DEVICE: return "invalid device ordinal";
    default: return "not supported by the simulated device";
  }
}
SAME_AS(cudaGetErrorName, cudaGetErrorString)

int cuGetErrorString(int error, const char **text) {
  *text = cudaGetErrorString(error);
  return 0;
}
SAME_AS(cuGetErrorName, cuGetErrorString)

static void *new_handle(void) {
  static uintptr_t last;
  return (void *)__atomic_add_fetch(&last, 64, __ATOMIC_RELAXED);
}

/* torch forbids CUDA and autograd in a fork, through handlers. This device survives one. */
int __register_atfork(void (*before)(), void (*parent)(), void (*child)(), void *owner) {
  __typeof(&__register_atfork) original = dlsym(RTLD_NEXT, "__register_atfork");
  return state.ignores_forks ? 0 : original(before, parent, child, owner);
}

/* ---- What is not simulated ---- */

/* A copy of the real runtime, inside some library, asks for the whole driver, and only once.
 * NVIDIA's compilers do so too, and go on without it. */
static int note_runtime(void *address) {
  Dl_info caller = {.dli_fname = "a library"};
  dladdr(address, &caller);
  const char *name = basename(caller.dli_fname);
  if (strncmp(name, "libnvrtc", 8) && strncmp(name, "libnvJit", 8))
    snprintf(state.foreign, sizeof state.foreign, "%s", name);
  return UNSUPPORTED;
}

int cuGetExportTable(void) { return note_runtime(__builtin_return_address(0)); }

/* 1 is an error in each of these libraries. */
#define REFUSES(name, part) int name() { state.refused = part; return state.interrupted = 1; }
REFUSES(cudnnCreate, "cuDNN")
REFUSES(cufftCreate, "cuFFT")
REFUSES(cusolverDnCreate, "cuSOLVER")
REFUSES(cusparseCreate, "cuSPARSE")

/* ---- The device. The environment names it, as in `sm_90`, or `sm_90 smaller`. ---- */

/* Of one multiprocessor. A device that is not listed has those of the one before it. */
static const struct limits { int capability, threads, blocks, shared_kib; } architectures[] = {
    {75, 1024, 16, 64},   {80, 2048, 32, 164},  {86, 1536, 16, 100},  {87, 1536, 16, 164},
    {88, 1536, 16, 100},  {89, 1536, 24, 100},  {90, 2048, 32, 228},  {101, 1536, 24, 228},
    {103, 2048, 32, 228}, {110, 1536, 24, 228}, {120, 1536, 24, 100}, {INT32_MAX}};

static int attribute(int which) {
  const char *device = getenv("FAKEGEN_SIMULATED_CUDA") ?: "sm_90";
  int capability = atoi(device + 3), is_smaller = strchr(device, ' ') != NULL;
  const struct limits *limits = architectures;
  while (limits[1].capability <= capability) limits++;
  int shared = limits->shared_kib << 10, reserved = capability >= 80 ? 1024 : 0;
  switch (which) {
    case 1: case 2: case 3: return 1024;            /* threads in a block, and along x and y */
    case 4: return 64;                              /* along z */
    case 5: return INT32_MAX;                       /* blocks along x */
    case 6: case 7: return 65535;                   /* along y and z */
    case 8: return 48 << 10;                        /* shared memory of a block */
    case 9: case 12: case 82: return 65536;         /* constant memory, and registers */
    case 10: return 32;                             /* a warp */
    case 13: case 36: return 1500000;               /* clocks */
    case 14: return 512;                            /* texture alignment */
    case 16: return is_smaller ? 46 : 132;          /* multiprocessors */
    case 19: case 41: case 83: case 95: return 1;   /* mapped, unified, managed, cooperative */
    case 37: return 5120;                           /* memory bus */
    case 38: return (is_smaller ? 6 : 50) << 20;    /* L2 cache */
    case 39: return limits->threads;                /* threads on a multiprocessor */
    case 75: return capability / 10;
    case 76: return capability % 10;
    case 81: return shared;                         /* shared memory of a multiprocessor */
    case 97: return shared - reserved;              /* of a block that asks for more */
    case 106: return limits->blocks;                /* blocks on a multiprocessor */
    case 111: return reserved;                      /* shared memory that the driver takes */
    case 120: return capability >= 90;              /* clusters */
    default: return 0;
  }
}

static size_t total_memory(void) { return (size_t)attribute(16) << 29; }

int cudaDeviceGetAttribute(int *out, int which) {
  *out = attribute(which);
  return 0;
}
SAME_AS(cuDeviceGetAttribute, cudaDeviceGetAttribute)

int cudaGetDeviceProperties(char *properties) {
  /* Offsets in cudaDeviceProp, each with the attribute that is there. */
  static const short fields[][2] = {
      {296, 8},  {304, 12}, {308, 10}, {320, 1},  {324, 2},   {328, 3},  {332, 4},  {336, 5},
      {340, 6},  {344, 7},  {352, 9},  {360, 75}, {364, 76},  {368, 14}, {384, 16}, {392, 19},
      {588, 41}, {592, 37}, {596, 38}, {604, 39}, {624, 81},  {632, 82}, {636, 83}, {668, 95},
      {672, 97}, {688, 106}, {748, 120}};
  memset(properties, 0, 1008);
  strcpy(properties, "Simulated");
  *(size_t *)(properties + 288) = total_memory();
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    *(int *)(properties + fields[i][0]) = attribute(fields[i][1]);
  return 0;
}

int cudaMemGetInfo(size_t *unused, size_t *total) {
  *unused = *total = total_memory();
  return 0;
}

int cudaSetDevice(int index) { return index ? fail(NO_DEVICE) : 0; }
GIVES(cudaGetDeviceCount, 1) GIVES(cuDeviceGetCount, 1) GIVES(nvmlDeviceGetCount_v2, 1)
GIVES(cudaGetDevice, 0) GIVES(cuDeviceGet, 0) GIVES(cuCtxGetDevice, 0)
GIVES(cudaDriverGetVersion, VERSION) GIVES(cudaRuntimeGetVersion, VERSION)
GIVES(cuDriverGetVersion, VERSION)
SUCCEEDS(nvmlInit) SUCCEEDS(nvmlInit_v2) SUCCEEDS(nvmlInitWithFlags) SUCCEEDS(nvmlShutdown)
SUCCEEDS(cuInit) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cudaDeviceSetLimit)

int nvmlDeviceGetHandleByIndex_v2(int index, void **device) {
  *device = &state;
  return index ? INVALID_VALUE : 0;
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
  *major = attribute(75), *minor = attribute(76);
  return 0;
}

int nvmlDeviceGetName(void *device, char *name, unsigned size) {
  snprintf(name, size, "Simulated");
  return 0;
}

int nvmlDeviceGetMemoryInfo(void *device, size_t *total_unused_used) {
  total_unused_used[2] = 0;
  return cudaMemGetInfo(total_unused_used + 1, total_unused_used);
}

/* Libraries link to these to learn how several GPUs are connected. 3 is "not supported". */
int nvmlDeviceGetPciInfo_v3(void) { return 3; }
SAME_AS(nvmlDeviceGetNvLinkState, nvmlDeviceGetPciInfo_v3)
SAME_AS(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlDeviceGetPciInfo_v3)

int cuCtxGetCurrent(void **context) {
  *context = &state;
  return 0;
}
SAME_AS(cuDevicePrimaryCtxRetain, cuCtxGetCurrent)

int cuDevicePrimaryCtxGetState(int device, int *flags, int *is_active) {
  *flags = 0, *is_active = 1;
  return 0;
}

int cuCtxGetLimit(size_t *limit) {
  *limit = 1 << 20;
  return 0;
}

int cudaGetDriverEntryPoint(const char *name, void **out, long flags, int *is_missing) {
  *out = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
  if (is_missing) *is_missing = !*out;
  return 0;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **out, int version, long flags,
                                     int *is_missing) {
  return cudaGetDriverEntryPoint(name, out, flags, is_missing);
}

int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *is_missing) {
  if (!strcmp(name, "cuGetProcAddress")) note_runtime(__builtin_return_address(0));
  return cudaGetDriverEntryPoint(name, out, flags, is_missing);
}

/* ---- Memory. It starts as zeros, which are valid indices, and the same in every run. ---- */

enum kind { UNKNOWN, PINNED, DEVICE, MANAGED };
struct block { char *start; size_t size; enum kind kind; int is_destination; };

static void *blocks;
/* The blocks that a kernel may write, and the host read with no copy; and those of them that a
 * copy to the host has filled. */
static long shared_blocks, destinations;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void start(void) { pthread_atfork(lock, unlock, unlock); }

static int order(const void *left, const void *right) {
  const struct block *a = left, *b = right;
  return a->start + a->size <= b->start ? -1 : a->start >= b->start + b->size;
}

static void add_block(struct block *block, void *start, size_t size, enum kind kind) {
  *block = (struct block){start, size, kind};
  lock();
  tsearch(block, &blocks, order);
  shared_blocks += kind != DEVICE;
  unlock();
}

static int allocate(void **out, size_t size, enum kind kind) {
  enum { ALIGNMENT = 512 };
  struct block *block = size > total_memory() ? NULL : calloc(1, size + 2 * ALIGNMENT);
  if (!block) return fail(NO_MEMORY);
  *out = (void *)(((uintptr_t)(block + 1) + ALIGNMENT) & -(uintptr_t)ALIGNMENT);
  add_block(block, *out, size + 1, kind);
  return 0;
}

/* The caller holds the lock. */
static struct block *block_at(const void *address) {
  struct block **found = tfind(&(struct block){(char *)address, 1}, &blocks, order);
  return found ? *found : NULL;
}

static enum kind kind_at(const void *address) {
  lock();
  struct block *block = block_at(address);
  enum kind kind = block ? block->kind : UNKNOWN;
  unlock();
  return kind;
}

int cudaFree(void *address) {
  lock();
  struct block *block = block_at(address);
  if (block) {
    shared_blocks -= block->kind != DEVICE;
    destinations -= block->is_destination;
    tdelete(block, &blocks, order);
    free(block);
  }
  unlock();
  return 0;
}

int cudaMalloc(void **out, size_t size) { return allocate(out, size, DEVICE); }
int cudaMallocManaged(void **out, size_t size) { return allocate(out, size, MANAGED); }
int cudaHostAlloc(void **out, size_t size) { return allocate(out, size, PINNED); }
int cudaHostRegister(void) { return allocate(&(void *){NULL}, 0, PINNED); }
SAME_AS(cudaMallocAsync, cudaMalloc) SAME_AS(cudaMallocHost, cudaHostAlloc)
SAME_AS(cudaFreeAsync, cudaFree) SAME_AS(cudaFreeHost, cudaFree)
SUCCEEDS(cudaHostUnregister) SUCCEEDS(cudaMemcpyToSymbol) SUCCEEDS(cudaMemcpyToSymbolAsync)

/* A `__device__` variable lives in its shadow on the host. */
void __cudaRegisterVar(void *module, char *shadow, char *on_device, char *name, int is_extern,
                       size_t size) {
  struct block *block = size ? malloc(sizeof *block) : NULL;
  if (block) add_block(block, shadow, size, DEVICE);
}

/* The host reaches a `__managed__` variable through a pointer, which the runtime sets. */
void __cudaRegisterManagedVar(void *module, void **pointer, char *on_device, char *name,
                              int is_extern, size_t size) {
  allocate(pointer, size, MANAGED);
}

/* For a device variable, that is its shadow on the host. */
int cudaHostGetDevicePointer(void **out, void *address) {
  *out = address;
  return 0;
}
SAME_AS(cudaGetSymbolAddress, cudaHostGetDevicePointer) SAME_AS(__cudaGetKernel, cudaHostGetDevicePointer)

struct pointer_attributes { enum kind kind; int device; void *on_device, *on_host; };

int cudaPointerGetAttributes(struct pointer_attributes *out, void *address) {
  enum kind kind = kind_at(address);
  *out = (struct pointer_attributes){kind, kind ? 0 : -2, address, address};
  return 0;
}

int cuPointerGetAttribute(void **out, int which, void *address) {
  enum { DEVICE_POINTER = 3 };
  if (which != DEVICE_POINTER || !kind_at(address)) return INVALID_VALUE;
  *out = address;
  return 0;
}

int cudaMemset(void *to, int value, size_t size) {
  if (!state.rehearsing) memset(to, value, size);
  return 0;
}
SAME_AS(cudaMemsetAsync, cudaMemset)

/* ---- Reading what a kernel would have computed ---- */

/* Rising numbers, because they may be offsets. No two are alike, so no two sizes seem to be one.
 * Their type is not known, so it changes with the seed, and so does their spread. */
static void invent(char *to, size_t size) {
  enum type { LONG, INT, FLOAT };
  static const struct { int spread; enum type type; } styles[] = {
      {3, LONG}, {9, LONG}, {0, LONG}, {7, INT}, {2000, LONG}, {5, FLOAT}, {60, LONG}};
  static __thread uint64_t random, number;
  if (state.reads == 1) random = state.seed, number = 0;
  int spread = styles[state.seed % 7].spread, type = styles[state.seed % 7].type;
  for (size_t at = 0, width = type == LONG ? 8 : 4; at < size; at += width) {
    random = random * 6364136223846793005 + 1442695040888963407;
    number += spread ? 1 + spread / 2 + (random >> 33) % spread : 0;
    float real = number;
    memcpy(to + at, type == FLOAT ? (void *)&real : &number, size - at < width ? size - at : width);
  }
}

static void note_destination(const void *address) {
  lock();
  struct block *block = block_at(address);
  if (block && block->kind == PINNED && !block->is_destination)
    block->is_destination = 1, destinations++;
  unlock();
}

enum direction { TO_DEVICE = 1, TO_HOST = 2, INFERRED = 4 };

int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction) {
  int is_read = direction == TO_HOST ||
                (direction == INFERRED && kind_at(from) >= DEVICE && kind_at(to) != DEVICE);
  has_just_read = is_read;
  if (is_read) note_destination(to);
  if (state.rehearsing) {
    state.interrupted |= is_read;
    return is_read ? fail(UNSUPPORTED) : 0;
  }
  if (is_read && state.inside && state.launches) {
    state.reads++;
    invent(to, size);
  } else {
    memmove(to, from, size);
  }
  return 0;
}

/* A wait may show the host what a kernel wrote to shared memory. It is only the end of a copy to
 * the host if it follows one, and every shared block is the destination of such a copy. */
int cudaDeviceSynchronize(void) {
  state.waits += state.inside && state.launches && shared_blocks > has_just_read * destinations;
  has_just_read = 0;
  return 0;
}
SAME_AS(cudaStreamSynchronize, cudaDeviceSynchronize) SAME_AS(cudaStreamQuery, cudaDeviceSynchronize)
SAME_AS(cudaEventSynchronize, cudaDeviceSynchronize) SAME_AS(cudaEventQuery, cudaDeviceSynchronize)
SAME_AS(cuStreamSynchronize, cudaDeviceSynchronize) SAME_AS(cuCtxSynchronize, cudaDeviceSynchronize)

int cudaMemcpy(void *to, const void *from, size_t size, int direction) {
  return cudaMemcpyAsync(to, from, size, direction) ?: cudaDeviceSynchronize();
}

#define COPIES(name, copy, direction) \
  int name(void *to, const void *from, size_t size) { return copy(to, from, size, direction); }
COPIES(cuMemcpyDtoH_v2, cudaMemcpy, TO_HOST) COPIES(cuMemcpyDtoHAsync_v2, cudaMemcpyAsync, TO_HOST)
COPIES(cuMemcpyHtoD_v2, cudaMemcpy, TO_DEVICE) COPIES(cuMemcpyHtoDAsync_v2, cudaMemcpyAsync, TO_DEVICE)
COPIES(cuMemcpy, cudaMemcpy, INFERRED) COPIES(cuMemcpyAsync, cudaMemcpyAsync, INFERRED)

int cudaMemcpy2DAsync(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width,
                      size_t rows, int direction) {
  int error = 0;
  for (size_t row = 0; row < rows && !error; row++)
    error = cudaMemcpyAsync(to + row * to_pitch, from + row * from_pitch, width, direction);
  return error;
}

int cudaMemcpyFromSymbol(void *to, const char *symbol, size_t size, size_t offset) {
  return cudaMemcpy(to, symbol + offset, size, TO_HOST);
}
SAME_AS(cudaMemcpyFromSymbolAsync, cudaMemcpyFromSymbol)

/* ---- Streams and events ---- */

MAKES_HANDLE(cudaStreamCreate) MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreate) MAKES_HANDLE(cudaEventCreateWithFlags)
SUCCEEDS(cudaStreamDestroy) SUCCEEDS(cudaStreamWaitEvent) SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventRecord) SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
SAME_AS(cudaStreamGetCaptureInfo, cudaStreamIsCapturing)

int cudaDeviceGetStreamPriorityRange(int *least, int *most) {
  *least = 0, *most = -5;
  return 0;
}

int cudaEventElapsedTime(float *milliseconds) {
  *milliseconds = 1;
  return 0;
}

/* ---- Kernels ---- */

typedef struct { unsigned x, y, z; } dim3;
struct launch { dim3 grid, block; size_t shared; void *stream; };
static __thread struct launch pending;

static int count_launch(void) {
  state.launches += !state.rehearsing;
  has_just_read = 0;
  return 0;
}

/* An empty grid is an error, as on a GPU. That is how a kernel rejects an empty input. */
int cudaLaunchKernel(void *kernel, dim3 grid, dim3 block) {
  double threads = (double)block.x * block.y * block.z;
  int fits = grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535 && block.z <= 64;
  int is_valid = fits && grid.x && grid.y && grid.z && threads >= 1 && threads <= 1024;
  return is_valid ? count_launch() : fail(INVALID_LAUNCH);
}
SAME_AS(__cudaLaunchKernel, cudaLaunchKernel) SAME_AS(cudaLaunchCooperativeKernel, cudaLaunchKernel)
SAME_AS(__cudaLaunchKernel_ptsz, cudaLaunchKernel)

int cudaLaunchKernelExC(struct launch *launch) {
  return cudaLaunchKernel(NULL, launch->grid, launch->block);
}

int cuLaunchKernelEx(struct launch *launch) {
  int before = last_error, error = cudaLaunchKernelExC(launch);
  last_error = before;
  return error ? INVALID_VALUE : 0;
}

int cuLaunchKernel(void *kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z) {
  return cuLaunchKernelEx(&(struct launch){{x, y, z}, {block_x, block_y, block_z}});
}
SAME_AS(cuLaunchCooperativeKernel, cuLaunchKernel)

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  pending = (struct launch){grid, block, shared, stream};
  return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  *grid = pending.grid, *block = pending.block, *shared = pending.shared, *stream = pending.stream;
  return 0;
}

void *__cudaRegisterFatBinary(void) { return new_handle(); }
SUCCEEDS(__cudaRegisterFatBinaryEnd) SUCCEEDS(__cudaUnregisterFatBinary) SUCCEEDS(__cudaInitModule)
SUCCEEDS(__cudaRegisterFunction)
SUCCEEDS(cudaFuncSetAttribute) SUCCEEDS(cudaFuncSetCacheConfig)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuTensorMapEncodeTiled) SUCCEEDS(cuTensorMapEncodeIm2col)
MAKES_HANDLE(cuModuleLoad) MAKES_HANDLE(cuModuleLoadData) MAKES_HANDLE(cuModuleLoadDataEx)
MAKES_HANDLE(cuModuleGetFunction)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, 2)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, 2)
GIVES(cudaOccupancyMaxActiveClusters, attribute(16) / 8)
GIVES(cuOccupancyMaxActiveClusters, attribute(16) / 8)

struct function_attributes { size_t memory[3]; int threads, registers, ptx, binary, others[4]; };

int cudaFuncGetAttributes(struct function_attributes *out) {
  int capability = 10 * attribute(75) + attribute(76);
  *out = (struct function_attributes){{0}, 1024, 32, capability, capability};
  return 0;
}

int cuFuncGetAttribute(int *out, int which) {
  enum { THREADS = 0, REGISTERS = 4 };
  *out = which == THREADS ? 1024 : which == REGISTERS ? 32 : 0;
  return 0;
}

/* ---- cuBLAS: the products, which write only to the device ---- */

#define LAUNCHES(name) SAME_AS(cublas##name, count_launch)
#define EACH_TYPE(name) LAUNCHES(S##name) LAUNCHES(D##name) LAUNCHES(C##name) LAUNCHES(Z##name)
EACH_TYPE(gemm_v2) EACH_TYPE(gemv_v2) EACH_TYPE(gemmStridedBatched) EACH_TYPE(gemmBatched)
LAUNCHES(Hgemm) LAUNCHES(GemmEx) LAUNCHES(SgemmEx) LAUNCHES(GemmStridedBatchedEx)
LAUNCHES(GemmBatchedEx) LAUNCHES(LtMatmul)
MAKES_HANDLE(cublasCreate_v2) MAKES_HANDLE(cublasLtCreate)
SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasLtDestroy) SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2) SUCCEEDS(cublasSetMathMode) SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetPointerMode_v2)
SAME_AS(cublasGetMathMode, cudaStreamIsCapturing) SAME_AS(cublasGetPointerMode_v2, cudaStreamIsCapturing)

int cublasGetVersion_v2(void *handle, int *version) { return cudaRuntimeGetVersion(version); }

/* These may write their result to the host. */
int cublasDotEx(void) {
  state.waits += state.inside && !state.rehearsing;
  return count_launch();
}
SAME_AS(cublasSdot_v2, cublasDotEx) SAME_AS(cublasDdot_v2, cublasDotEx)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  memset(results, 0, 96);
  *found = 1;
  return 0;
}
