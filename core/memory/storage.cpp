// The reference-counted block behind a Tensor, and the ways to make one.
#include <array>
#include <atomic>

#include "core/tensor_access.h"

namespace spool::detail {

struct Storage {
  // The tiniest CPU tensors live here, which spares them the allocator's lock.
  alignas(16) std::array<std::byte, 32> inline_bytes;
  std::atomic<int64_t> references = 1;
  Memory* memory = nullptr;
  void* block = nullptr;  ///< Null when the elements are inline or borrowed.
  int64_t bytes = 0;
  bool borrowed = false;
  std::shared_ptr<const void> lender;
};

void retain(Storage* storage) noexcept {
  storage->references.fetch_add(1, std::memory_order_relaxed);
}

void release(Storage* storage) noexcept {
  // A sole owner needs no locked instruction.
  if (storage->references.load(std::memory_order_acquire) != 1 &&
      storage->references.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  if (storage->block) {
    storage->memory->release(storage->block, storage->bytes);
  } else if (storage->bytes != 0) {
    storage->memory->count_live(-storage->bytes);
  }
  delete storage;
}

void TensorAccess::renew_identity(Tensor& x) {
  // Each thread draws a run of numbers at a time, so threads do not contend.
  constexpr uint64_t run_length = uint64_t{1} << 20;
  static std::atomic<uint64_t> next_run = 1;
  thread_local uint64_t next = 0;
  if (next % run_length == 0) next = next_run.fetch_add(1) * run_length;
  x.id_ = next++;
  x.tape_ = 0;
  x.stamp_ = 0;
}

Tensor TensorAccess::allocate(const Shape& shape, DType dtype, Memory& memory) {
  Tensor x;
  auto* storage = new Storage;
  x.storage_ = StorageRef(storage);
  x.spec_ = {shape, dtype, memory.device()};
  storage->memory = &memory;
  const int64_t bytes = byte_size(x.spec_);
  if (memory.device().is_cpu() && bytes <= std::ssize(storage->inline_bytes)) {
    x.data_ = storage->inline_bytes.data();
    memory.count_live(bytes);
  } else {
    x.data_ = storage->block = memory.allocate(bytes);
  }
  storage->bytes = bytes;
  renew_identity(x);
  return x;
}

Tensor TensorAccess::borrow(const void* data, const Shape& shape, DType dtype, Memory& memory,
                            std::shared_ptr<const void> owner) {
  Tensor x;
  auto* storage = new Storage;
  x.storage_ = StorageRef(storage);
  storage->memory = &memory;
  storage->borrowed = true;
  storage->lender = std::move(owner);
  x.spec_ = {shape, dtype, memory.device()};
  x.data_ = const_cast<void*>(data);
  renew_identity(x);
  return x;
}

Tensor TensorAccess::view(Tensor x, const Shape& shape, int64_t offset) {
  x.data_ = static_cast<std::byte*>(x.data_) + offset * size_of(x.dtype());
  x.spec_.shape = shape;
  renew_identity(x);
  return x;
}

Tensor TensorAccess::transfer(const Tensor& x, Memory& memory) {
  if (x.device() == memory.device()) return x;
  Tensor copy = allocate(x.shape(), x.dtype(), memory);
  if (memory.device().is_cpu()) {
    TensorAccess::memory(x).download(copy.data_, x.data_, byte_size(x.spec_));
  } else {
    const Tensor on_host = transfer(x);
    memory.upload(copy.data_, on_host.data_, byte_size(x.spec_));
  }
  return copy;
}

Memory& TensorAccess::memory(const Tensor& x) {
  if (!x.defined()) throw_undefined_tensor();
  return *x.storage_.get()->memory;
}

bool TensorAccess::is_sole_owner(const Tensor& x) {
  const Storage* storage = x.storage_.get();
  return storage && !storage->borrowed && storage->references.load(std::memory_order_acquire) == 1;
}

}  // namespace spool::detail
