// Elementwise functions and strided copies.
#include <algorithm>
#include <cstdlib>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/pack.h"
#include "devices/cuda/kernels/table.h"
#include "devices/kernels/copy.h"
#include "devices/portable/element_math.h"

namespace spool::cuda {
namespace {

using Words = Pack<uint32_t>;

bool is_narrow(const kernels::Walk<2>& walk) {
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
bool runs_in_packs(const kernels::Walk<2>& walk, int operand, const void* data) {
  const int last = walk.rank - 1;
  if (last < 0 || walk.dims[last] % lanes != 0 || walk.strides[last][operand] != 1) return false;
  for (int axis = 0; axis < last; ++axis) {
    if (walk.strides[axis][operand] % lanes != 0) return false;
  }
  return are_aligned(data);
}

/// Whether the walk's last dim splits into packs, and `operand` has one element for each.
bool repeats_in_packs(const kernels::Walk<2>& walk, int operand) {
  const int last = walk.rank - 1;
  return last >= 0 && walk.dims[last] % lanes == 0 && walk.strides[last][operand] == 0;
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

struct PackedFillBody {
  uint32_t bits;
  Words* y;

  SPOOL_HD void operator()(int64_t i) const { y[i] = splat(bits); }
};

template <kernels::UnaryFn fn>
struct PackedUnaryBody {
  const Floats* x;
  Floats* y;

  SPOOL_HD void operator()(int64_t i) const {
    Floats values = x[i];
    for (float& value : values.lane) value = portable::unary_value<fn>(value);
    y[i] = values;
  }
};

struct PackedOperand {
  const float* data;
  bool repeats;

  SPOOL_HD Floats at(int32_t offset) const {
    if (repeats) return splat(data[offset]);
    return *reinterpret_cast<const Floats*>(data + offset);
  }
};

template <kernels::BinaryFn fn>
struct PackedBinaryBody {
  NarrowWalk walk;
  PackedOperand a;
  PackedOperand b;
  std::array<double, 2> weights;
  Floats* y;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = walk.offsets(i * lanes);
    const Floats left = a.at(at[0]);
    const Floats right = b.at(at[1]);
    Floats result;
    for (int k = 0; k < lanes; ++k) {
      result.lane[k] = portable::binary_value<fn>(left.lane[k], right.lane[k], weights);
    }
    y[i] = result;
  }
};

/// `Unit` is one 4-byte element, or a pack of them.
template <class Unit>
struct NarrowCopyBody {
  static constexpr int64_t width = sizeof(Unit) / 4;
  NarrowWalk walk;
  const uint32_t* x;
  uint32_t* y;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = walk.offsets(i * width);
    *reinterpret_cast<Unit*>(y + at[1]) = *reinterpret_cast<const Unit*>(x + at[0]);
  }
};

bool is_narrow(const kernels::Copy& copy) {
  return size_of(copy.dtype) == 4 && is_narrow(copy.walk);
}

bool moves_packs(const kernels::Copy& copy) {
  return is_narrow(copy) && runs_in_packs(copy.walk, 0, copy.x) &&
         runs_in_packs(copy.walk, 1, copy.y);
}

template <class Unit>
NarrowCopyBody<Unit> copy_in_units(const kernels::Copy& copy) {
  return {NarrowWalk(copy.walk), static_cast<const uint32_t*>(copy.x),
          static_cast<uint32_t*>(copy.y)};
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Fill& kernel) {
  if (size_of(kernel.dtype) != 4 || kernel.count % lanes != 0 || !are_aligned(kernel.y)) {
    return kernels::declined;
  }
  executor.map(kernel.count / lanes,
               PackedFillBody{static_cast<uint32_t>(kernel.bits), static_cast<Words*>(kernel.y)});
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::Unary& kernel) {
  if (kernel.dtype != DType::f32 || portable::gives_bool(kernel.fn) || kernel.count % lanes != 0 ||
      !are_aligned(kernel.x, kernel.y)) {
    return kernels::declined;
  }
  portable::visit_enum<kernels::UnaryFn::floor>(kernel.fn, [&](auto chosen) {
    using Body = PackedUnaryBody<decltype(chosen)::value>;
    executor.map(kernel.count / lanes,
                 Body{static_cast<const Floats*>(kernel.x), static_cast<Floats*>(kernel.y)});
  });
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::Binary& kernel) {
  const kernels::Walk<2>& walk = kernel.walk;
  const PackedOperand a{static_cast<const float*>(kernel.a), repeats_in_packs(walk, 0)};
  const PackedOperand b{static_cast<const float*>(kernel.b), repeats_in_packs(walk, 1)};
  const bool packs = (a.repeats || runs_in_packs(walk, 0, a.data)) &&
                     (b.repeats || runs_in_packs(walk, 1, b.data)) && are_aligned(kernel.y);
  if (kernel.dtype != DType::f32 || portable::gives_bool(kernel.fn) || !packs || !is_narrow(walk)) {
    return kernels::declined;
  }
  portable::visit_enum<kernels::BinaryFn::weighted_sum>(kernel.fn, [&](auto chosen) {
    using Body = PackedBinaryBody<decltype(chosen)::value>;
    executor.map(walk.count() / lanes,
                 Body{NarrowWalk(walk), a, b, kernel.weights, static_cast<Floats*>(kernel.y)});
  });
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::Copy& kernel) {
  if (!is_narrow(kernel)) return kernels::declined;
  if (moves_packs(kernel)) {
    executor.map(kernel.walk.count() / lanes, copy_in_units<Words>(kernel));
    return packed_path;
  }
  executor.map(kernel.walk.count(), copy_in_units<uint32_t>(kernel));
  return narrow_path;
}

kernels::Path run_tuned(const Executor& executor, const std::vector<kernels::Copy>& copies) {
  if (!kernels::settings().tuned || !std::ranges::all_of(copies, moves_packs))
    return kernels::declined;
  TableBody<NarrowCopyBody<Words>, 8> table;
  for (const kernels::Copy& copy : copies) {
    table.add(executor, copy.walk.count() / lanes, copy_in_units<Words>(copy));
  }
  table.launch(executor);
  return "table";
}

}  // namespace spool::cuda
