#pragma once

#include <spool/error.h>

#include <optional>

#include "core/memory/memory.h"
#include "devices/cuda/kernels/executor/block_reduce.h"
#include "devices/cuda/kernels/executor/launch.h"
#include "devices/kernels/index.h"

namespace spool::cuda {

/// What a GPU's kernels keep in its memory from one launch to the next. It starts as zeros.
struct Ledger {
  kernels::IndexFault fault;
  std::array<uint32_t, enough_blocks> arrivals;
};

/// One thread for each index.
template <class Body>
struct MapBody {
  static constexpr int threads = 256;
  static constexpr int resident_blocks = 2;
  struct Shared {};

  int64_t count;
  Body body;

  SPOOL_HD void operator()(Block block, Shared& /*shared*/) const {
    block.finally([&](int thread) {
      const int64_t index = int64_t{block.index} * block.threads + thread;
      if (index < count) body(index);
    });
  }
};

/// Runs bodies on a GPU. It has the members of portable::HostExecutor, and `blocks`.
class GpuExecutor {
 public:
  GpuExecutor(detail::Memory& memory, Ledger* ledger, Launcher& launcher)
      : memory_(memory), ledger_(ledger), launcher_(launcher) {}

  template <class Body>
  void blocks(int64_t count, const Body& body, int threads = Body::threads) const {
    // What CUDA 12.1 allows a kernel's arguments, and its static shared memory.
    static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 32764);
    static_assert(sizeof(typename Body::Shared) <= 48 << 10);
    if (count > INT32_MAX) throw Error("cuda", "a kernel needs more blocks than a GPU can launch");
    if (count <= 0) return;
    launcher_.launch({function_of<Body>(), static_cast<int>(count), threads, &body});
  }

  /// A short map gets small blocks, so that it reaches more multiprocessors.
  template <class Body>
  void map(int64_t count, const Body& body, int64_t /*cost*/ = 1) const {
    constexpr int most = MapBody<Body>::threads;
    const int threads = count < enough_blocks * most ? 64 : most;
    blocks(divide_up(count, threads), MapBody<Body>{count, body}, threads);
  }

  template <class Reducer>
  void reduce(const kernels::AxisExtents& extents, const Reducer& reducer) const {
    using Value = typename Reducer::Value;
    const ReduceShares shares(extents, sizeof(Value));
    std::optional<detail::Scratch<Value>> partials;
    if (shares.parts > 1) partials.emplace(shares.parts * extents.outer * extents.inner, memory_);
    blocks(shares.teams * shares.parts,
           ReduceBody<Reducer>{reducer, extents, shares, partials ? partials->data() : nullptr,
                               ledger_->arrivals.data()});
  }

  detail::Memory& memory() const { return memory_; }
  kernels::IndexFault* fault() const { return &ledger_->fault; }

 private:
  detail::Memory& memory_;
  Ledger* ledger_;
  Launcher& launcher_;
};

}  // namespace spool::cuda
