#pragma once

#include <cstdlib>

#include "devices/cuda/kernels/pack.h"
#include "devices/kernels/walk.h"

namespace spool::cuda {

inline bool is_narrow(const kernels::Walk<2>& walk) {
  for (int operand = 0; operand < 2; ++operand) {
    int64_t reach = 0;
    for (int axis = 0; axis < walk.rank; ++axis) {
      reach += (walk.dims[axis] - 1) * std::abs(walk.strides[axis][operand]);
    }
    if (!fits_32_bits(reach)) return false;
  }
  return fits_32_bits(walk.count());
}

/// Whether the walk's last dim splits into packs, and `operand` holds each as an aligned one.
inline bool runs_in_packs(const kernels::Walk<2>& walk, int operand, const void* data) {
  const int last = walk.rank - 1;
  if (last < 0 || walk.dims[last] % lanes != 0 || walk.strides[last][operand] != 1) return false;
  for (int axis = 0; axis < last; ++axis) {
    if (walk.strides[axis][operand] % lanes != 0) return false;
  }
  return are_aligned(data);
}

/// A kernels::Walk that fits 32 bits.
class NarrowWalk {
 public:
  NarrowWalk() = default;

  explicit NarrowWalk(const kernels::Walk<2>& walk) : rank_(walk.rank) {
    for (int axis = 0; axis < rank_; ++axis) {
      dims_[axis] = Divisor(walk.dims[axis]);
      strides_[axis] = {static_cast<int32_t>(walk.strides[axis][0]),
                        static_cast<int32_t>(walk.strides[axis][1])};
    }
  }

  SPOOL_HD std::array<int32_t, 2> offsets(int64_t step) const {
    auto index = static_cast<int32_t>(step);
    std::array<int32_t, 2> result{};
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      const int32_t position = dims_[axis].peel(index);
      result[0] += position * strides_[axis][0];
      result[1] += position * strides_[axis][1];
    }
    return result;
  }

 private:
  int rank_ = 0;
  std::array<Divisor, max_rank> dims_{};
  std::array<std::array<int32_t, 2>, max_rank> strides_{};
};

}  // namespace spool::cuda
