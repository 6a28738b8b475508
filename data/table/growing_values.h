#pragma once

#include <sys/mman.h>

#include <bit>

#include "core/tensor_access.h"

namespace spool::detail {

/// An f64 array of unknown length. The system moves its pages as it grows, so that a table is never
/// copied, or in memory twice.
class GrowingValues {
 public:
  GrowingValues() = default;
  GrowingValues(const GrowingValues&) = delete;
  GrowingValues& operator=(const GrowingValues&) = delete;
  ~GrowingValues() {
    if (data_) ::munmap(data_, bytes_);
  }

  double* data() const { return static_cast<double*>(data_); }

  void reserve(std::size_t count) {
    if (count * sizeof(double) > bytes_) remap(std::bit_ceil(count * sizeof(double)));
  }

  /// A tensor of the first values, which keeps `values` alive.
  static Tensor finish(const std::shared_ptr<GrowingValues>& values, const Shape& shape) {
    values->remap(shape.numel() * sizeof(double));
    return TensorAccess::borrow(values->data_, shape, DType::f64, host_memory(), values);
  }

 private:
  void remap(std::size_t bytes) {
    void* const moved =
        data_ ? ::mremap(data_, bytes_, bytes, MREMAP_MAYMOVE)
              : ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (moved == MAP_FAILED) throw std::bad_alloc();
    data_ = moved;
    bytes_ = bytes;
    ::madvise(data_, bytes_, MADV_HUGEPAGE);
  }

  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace spool::detail
