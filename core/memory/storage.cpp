// The reference-counted block behind a Tensor, and the ways to make one.
#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool::detail {

void retain(Storage* storage) noexcept {
  storage->references.fetch_add(1, std::memory_order_relaxed);
}

void release(Storage* storage) noexcept {
  // A sole owner needs no locked instruction.
  if (storage->references.load(std::memory_order_acquire) != 1 &&
      storage->references.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  if (storage->data == storage->inline_bytes.data()) {
    storage->memory->count_live(-storage->bytes);
  } else if (storage->data && !storage->borrowed && !storage->source.get()) {
    storage->memory->release(storage->data, storage->bytes);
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
  x.tangent_.reset();
}

Tensor TensorAccess::without_memory(const Shape& shape, DType dtype, Memory& memory) {
  Tensor x;
  auto* storage = new Storage;
  x.storage_ = StorageRef(storage);
  x.spec_ = {shape, dtype, memory.device()};
  storage->memory = &memory;
  storage->bytes = byte_size(x.spec_);
  renew_identity(x);
  return x;
}

Tensor TensorAccess::allocate(const Shape& shape, DType dtype, Memory& memory) {
  Tensor x = without_memory(shape, dtype, memory);
  Storage& storage = *x.storage_.get();
  if (x.spec_.device.is_cpu() && storage.bytes <= std::ssize(storage.inline_bytes)) {
    storage.data = storage.inline_bytes.data();
    memory.count_live(storage.bytes);
  } else {
    if (PendingWork* work = PendingWork::of_this_thread()) work->make_room(storage.bytes);
    storage.data = static_cast<std::byte*>(memory.allocate(storage.bytes));
  }
  return x;
}

Tensor TensorAccess::pending(const Shape& shape, DType dtype, std::shared_ptr<PendingWork> work) {
  Tensor x = without_memory(shape, dtype, host_memory());
  x.storage_.get()->readiness.store(Readiness::pending, std::memory_order_relaxed);
  x.storage_.get()->keeper = std::move(work);
  return x;
}

void TensorAccess::fulfil(const Tensor& x, const Tensor& values) noexcept {
  Storage& storage = *x.storage_.get();
  const StorageRef& owner = values.storage_.get()->source;
  storage.source = owner.get() ? owner : values.storage_;
  storage.data = static_cast<std::byte*>(writable(values));
  storage.readiness.store(Readiness::ready, std::memory_order_release);
}

void TensorAccess::finish_work_of(const Tensor& x) {
  const Storage& storage = *x.storage_.get();
  if (storage.readiness == Readiness::pending) {
    static_cast<PendingWork*>(const_cast<void*>(storage.keeper.get()))->finish("a value was read");
  }
  if (is_ready(x)) return;
  if (is_mapped(x)) {
    throw MappedValuesRead(
        "vmap",
        fmt::format("this {} differs from one example to the next, so it cannot be read or "
                    "kept in a parameter; return it from the function, choose with `where`, "
                    "and run batch norms in Mode::eval",
                    x.spec_));
  }
  fail("tensor", "this {} has no values: the compiled call that was to compute them failed",
       x.spec_);
}

Tensor TensorAccess::borrow(const void* data, const Shape& shape, DType dtype, Memory& memory,
                            std::shared_ptr<const void> owner) {
  Tensor x = without_memory(shape, dtype, memory);
  Storage& storage = *x.storage_.get();
  storage.data = static_cast<std::byte*>(const_cast<void*>(data));
  storage.borrowed = true;
  storage.keeper = std::move(owner);
  return x;
}

Tensor TensorAccess::view(Tensor x, const Shape& shape, int64_t offset) {
  x.offset_ += offset * size_of(x.dtype());
  x.spec_.shape = shape;
  renew_identity(x);
  return x;
}

void TensorAccess::copy_values(const Tensor& x, void* destination, Memory& memory) {
  if (memory.device().is_cpu()) {
    TensorAccess::memory(x).download(destination, data(x), byte_size(x.spec_));
  } else {
    memory.upload(destination, data(transfer(x)), byte_size(x.spec_));
  }
}

Tensor TensorAccess::transfer(const Tensor& x, Memory& memory) {
  if (x.device() == memory.device()) return x;
  Tensor copy = allocate(x.shape(), x.dtype(), memory);
  copy_values(x, writable(copy), memory);
  return copy;
}

bool TensorAccess::has_owners(const Tensor& x, int64_t count) {
  const Storage* storage = x.storage_.get();
  if (!storage || storage->borrowed || storage->references.load(std::memory_order_acquire) != count)
    return false;
  return !storage->source.get() ||
         storage->source.get()->references.load(std::memory_order_acquire) == 1;
}

}  // namespace spool::detail
