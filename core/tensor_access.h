// What the library, but not its users, may do with a Tensor.
#pragma once

#include <spool/tensor.h>

#include <array>
#include <atomic>
#include <memory>

#include "core/memory/memory.h"
#include "core/memory/pending.h"

namespace spool::detail {

/// Where a tensor comes from: a parameter, or a file of weights in either layout. Larger stamps are
/// those of autograd/tape/open_tapes.h.
enum : uint8_t { parameter_stamp = 1, spool_weight_stamp, pytorch_weight_stamp };

/// The elements of a tensor, which its copies and views share. Each has its own offset into them.
struct Storage {
  // The tiniest CPU tensors live here, which spares them the allocator's lock.
  alignas(16) std::array<std::byte, 32> inline_bytes;
  std::atomic<int64_t> references = 1;
  Memory* memory = nullptr;
  std::byte* data = nullptr;
  int64_t bytes = 0;
  bool borrowed = false;
  std::atomic<Readiness> readiness = Readiness::ready;
  int32_t number = 0;  ///< What its PendingWork knows it by.
  /// The owner of borrowed memory, the PendingWork of a storage that began as pending, or what a
  /// mapped one stands for.
  std::shared_ptr<const void> keeper;
  StorageRef source;  ///< The owner of the memory that such a storage was given.
  /// Anything that was worked out from these values. It goes when they are overwritten.
  std::shared_ptr<void> derived;
};

struct SPOOL_API TensorAccess {
  /// A new tensor on `memory`'s device, to be filled through `writable` before anyone else sees it.
  static Tensor allocate(const Shape& shape, DType dtype, Memory& memory = host_memory());
  /// One whose storage has no data yet.
  static Tensor without_memory(const Shape& shape, DType dtype, Memory& memory);
  /// A CPU tensor that `work` will give values by `fulfil`. Its copies and views get them too.
  static Tensor pending(const Shape& shape, DType dtype, std::shared_ptr<PendingWork> work);
  static void fulfil(const Tensor& x, const Tensor& values) noexcept;
  static bool is_ready(const Tensor& x) {
    return x.storage_.get()->readiness.load(std::memory_order_acquire) == Readiness::ready;
  }
  static bool is_mapped(const Tensor& x) {
    return x.defined() &&
           x.storage_.get()->readiness.load(std::memory_order_relaxed) == Readiness::mapped;
  }
  /// Has a pending tensor computed, and throws for a lost or mapped one.
  static void wait_for(const Tensor& x) {
    if (!is_ready(x)) [[unlikely]]
      finish_work_of(x);
  }
  /// A tensor over memory that `owner` keeps alive. Spool never writes to it.
  static Tensor borrow(const void* data, const Shape& shape, DType dtype, Memory& memory,
                       std::shared_ptr<const void> owner);
  /// Consecutive elements of `x` from `offset` on, sharing its storage under a fresh identity.
  static Tensor view(Tensor x, const Shape& shape, int64_t offset = 0);
  /// Copies the elements to `destination`, which is in `memory`, through the host.
  static void copy_values(const Tensor& x, void* destination, Memory& memory);
  /// Such a copy, or `x` itself if it is on that device. No tape sees it.
  static Tensor transfer(const Tensor& x, Memory& memory = host_memory());

  /// The first element, on whichever device. Null for an undefined tensor.
  static const void* data(const Tensor& x) {
    if (!x.defined()) return nullptr;
    wait_for(x);
    return writable(x);
  }
  static void* writable(const Tensor& x) { return x.storage_.get()->data + x.offset_; }
  static Memory& memory(const Tensor& x) { return *storage(x).memory; }
  static Storage& storage(const Tensor& x) {
    if (!x.defined()) throw_undefined_tensor();
    return *x.storage_.get();
  }
  /// Where the elements start in their storage, in bytes.
  static int64_t offset(const Tensor& x) { return x.offset_; }
  /// Makes a handle of borrowed storage show other memory, which the caller keeps alive.
  static void aim(Tensor& x, const void* data) {
    x.offset_ = static_cast<const std::byte*>(data) - x.storage_.get()->data;
  }
  static void respecify(Tensor& x, const TensorSpec& spec) { x.spec_ = spec; }
  /// Whether Spool owns the storage and `x` alone refers to it, so that nobody sees an overwrite.
  static bool is_sole_owner(const Tensor& x) { return has_owners(x, 1); }
  /// The same for `count` handles, among them `x`.
  static bool has_owners(const Tensor& x, int64_t count);

  /// A number that is never reused. Copies share it.
  static uint64_t id(const Tensor& x) { return x.id_; }
  /// Makes `x` a value that no tape knows.
  static void renew_identity(Tensor& x);
  /// The serial number of the innermost tape that recorded `x`, or 0.
  static uint64_t tape(const Tensor& x) { return x.tape_; }
  static void set_tape(Tensor& x, uint64_t tape) { x.tape_ = tape; }
  /// Copies share it, and a new identity clears it to 0.
  static uint64_t stamp(const Tensor& x) { return x.stamp_; }
  static void set_stamp(Tensor& x, uint64_t stamp) { x.stamp_ = stamp; }
  /// What jvp has given it. Copies share that too, and a new identity drops it.
  static const std::shared_ptr<Tangent>& tangent(const Tensor& x) { return x.tangent_; }
  static std::shared_ptr<Tangent>& tangent(Tensor& x) { return x.tangent_; }

  /// An undefined tensor that remembers `x`'s spec and identity but keeps no memory alive.
  static Tensor without_values(const Tensor& x) {
    Tensor husk;
    husk.spec_ = x.spec_;
    husk.id_ = x.id_;
    return husk;
  }
  static const TensorSpec& remembered_spec(const Tensor& x) { return x.spec_; }

 private:
  static void finish_work_of(const Tensor& x);
};

inline int64_t byte_size(const TensorSpec& spec) {
  return spec.shape.numel() * size_of(spec.dtype);
}

}  // namespace spool::detail
