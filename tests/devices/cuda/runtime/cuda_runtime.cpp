// The stand-in's streams, events, memory and launches.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "devices/cuda/kernels/executor/launch.h"
#include "tests/devices/cuda/runtime/stand_in.h"
#include "tests/devices/cuda/simulator/guarded_memory.h"

struct CUstream_st {  // NOLINT(readability-identifier-naming)
  std::deque<std::function<void()>> queue;
  int64_t finished = 0;
};

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  int64_t work_before = 0;
};

namespace spool::testing::stand_in {
namespace {

struct Object {
  int gpu;
  int64_t bytes = 0;
};

constexpr int gpus = 2;
std::map<const void*, Object> objects;
/// Of each GPU, the stream that has work queued.
std::array<cudaStream_t, gpus> busy_stream{};
thread_local int current_gpu = 0;
thread_local cudaError_t last_error = cudaSuccess;

const Object& live(const void* object) {
  require(objects.contains(object), "the object was never made, or is destroyed");
  return objects.at(object);
}

bool keeps_rules(const std::string& name, Action body) {
  try {
    body();
    return true;
  } catch (const std::logic_error& misuse) {
    FAIL_CHECK(name, ": ", std::string(misuse.what()));
    return false;
  }
}

void run_until(cudaStream_t stream, int64_t finished) {
  const int gpu = live(stream).gpu;
  const DeviceAccess access;
  for (; !stream->queue.empty() && stream->finished < finished; ++stream->finished) {
    if (machine.fault == cudaSuccess) stream->queue.front()();
    stream->queue.pop_front();
  }
  if (stream->queue.empty() && busy_stream[gpu] == stream) busy_stream[gpu] = nullptr;
}

/// The real calls may wait for the GPU, but do not promise to.
int64_t remove_block(void* block) {
  const Object object = live(block);
  objects.erase(block);
  require(!busy_stream[object.gpu], "queued work may still use the block");
  return object.bytes;
}

void check_launch(const cudaLaunchConfig_t& config, const cuda::HostKernel& kernel) {
  const auto [grid, block] = std::pair{config.gridDim, config.blockDim};
  require(grid.x >= 1 && grid.x <= INT32_MAX && grid.y == 1 && grid.z == 1, "bad grid size");
  require(block.x >= 1 && std::cmp_less_equal(block.x, std::min(kernel.max_threads, 1024)) &&
              block.y == 1 && block.z == 1,
          "bad block size");
  require(kernel.body_bytes <= 32764, "the argument is too large");
}

}  // namespace

int64_t live_objects() { return std::ssize(objects); }

cudaError_t call(const char* name, Action body) {
  cudaError_t status = machine.fault == cudaSuccess ? machine.answer(name) : machine.fault;
  if (status == cudaSuccess && !keeps_rules(name, body)) status = cudaErrorInvalidValue;
  return status == cudaSuccess ? status : last_error = status;
}

cudaError_t call_regardless(const char* name, Action body) {
  keeps_rules(name, body);
  return call(name, [] {});
}

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

void require_current(const void* handle) {
  require(live(handle).gpu == current_gpu, "another GPU is current");
}

void require_in_block(const void* address, int64_t bytes) {
  const auto after = objects.upper_bound(address);
  require(after != objects.begin(), "the address is in no block");
  const auto& [start, block] = *std::prev(after);
  const auto offset = reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(start);
  require(offset + bytes <= block.bytes, "the range is in no block");
  require_current(start);
}

void add_object(const void* object) { objects[object] = {current_gpu}; }

void remove_object(const void* object) {
  require(objects.erase(object) == 1, "the object was never made, or is destroyed");
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  require_current(stream);
  cudaStream_t& busy = busy_stream[current_gpu];
  require(!busy || busy == stream, "nothing orders this after the work on another stream");
  busy = stream;
  stream->queue.push_back(std::move(work));
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  static std::map<cudaError_t, std::string> texts;
  return texts.try_emplace(status, "CUDA status " + std::to_string(status)).first->second.c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  return call(__func__, [&] { *version = machine.driver_version; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] { *count = gpus; });
}

cudaError_t cudaGetDevice(int* gpu) {
  return call(__func__, [&] { *gpu = current_gpu; });
}

cudaError_t cudaSetDevice(int gpu) {
  return call(__func__, [&] {
    require(gpu >= 0 && gpu < gpus, "there is no such GPU");
    current_gpu = gpu;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* chip, int gpu) {
  return call(__func__, [&] {
    *chip = {};
    ("Stand-in " + std::to_string(gpu)).copy(chip->name, sizeof(chip->name) - 1);
    chip->totalGlobalMem = std::size_t{80} << 30;
    chip->major = 9;
  });
}

cudaError_t cudaMalloc(void** block, std::size_t size) {
  const auto bytes = static_cast<int64_t>(size);
  if (bytes > machine.free_bytes) return last_error = cudaErrorMemoryAllocation;
  return call(__func__, [&] {
    machine.free_bytes -= bytes;
    objects[*block = allocate_guarded(bytes)] = {current_gpu, bytes};
    // NaNs, so that a read of what nobody wrote shows.
    const DeviceAccess access;
    std::memset(*block, 0xFF, std::min<int64_t>(bytes, 1 << 16));
  });
}

cudaError_t cudaFree(void* block) {
  return call_regardless(__func__, [&] {
    const int64_t bytes = remove_block(block);
    machine.free_bytes += bytes;
    release_guarded(block, bytes);
  });
}

cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] {
    objects[*block = operator new(bytes)] = {current_gpu, static_cast<int64_t>(bytes)};
  });
}

cudaError_t cudaFreeHost(void* block) {
  return call_regardless(__func__, [&] {
    remove_block(block);
    operator delete(block);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return create(__func__, stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call_regardless(__func__, [&] {
    run_until(stream, INT64_MAX);
    remove_object(stream);
    delete stream;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call_regardless(__func__, [&] { run_until(stream, INT64_MAX); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return create(__func__, event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(__func__, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(__func__, [&] {
    require_current(event);
    require_current(stream);
    *event = {stream, stream->finished + std::ssize(stream->queue)};
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call_regardless(__func__, [&] {
    live(event);
    if (event->stream) run_until(event->stream, event->work_before);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] {
    require(is_guarded(to) == (kind != cudaMemcpyDeviceToHost) &&
                is_guarded(from) == (kind != cudaMemcpyHostToDevice),
            "the direction does not suit the addresses");
    // From the host too, since a copy of memory that is not pinned may wait for the GPU.
    require_in_block(from, static_cast<int64_t>(bytes));
    if (is_guarded(to)) require_in_block(to, static_cast<int64_t>(bytes));
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return call(__func__, [&] {
    const auto& kernel = *static_cast<const cuda::HostKernel*>(function);
    check_launch(*config, kernel);
    const auto* const first = static_cast<const std::byte*>(arguments[0]);
    enqueue(config->stream, [kernel, body = std::vector(first, first + kernel.body_bytes),
                             blocks = static_cast<int>(config->gridDim.x),
                             threads = static_cast<int>(config->blockDim.x)] {
      for (int block = 0; block < blocks; ++block) kernel.run_block(body.data(), {block, threads});
      machine.fault = machine.kernel_status;
    });
  });
}

}  // extern "C"
}  // namespace spool::testing::stand_in
