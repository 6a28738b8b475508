#include "devices/kernels/elementwise.h"

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/narrow_walk.h"

namespace spool::cuda {
namespace {

/// Whether the walk's last dim splits into packs, and `operand` has one element for each.
bool repeats_in_packs(const kernels::Walk<2>& walk, int operand) {
  const int last = walk.rank - 1;
  return last >= 0 && walk.dims[last] % lanes == 0 && walk.strides[last][operand] == 0;
}

template <class Kernel>
bool stays_f32(const Kernel& kernel) {
  return kernel.dtype == DType::f32 && traits_of(kernel.fn).gives == kernels::Gives::same;
}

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
    for (float& value : values.lane) value = kernels::unary_value<fn>(value);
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
  float slope;
  Floats* y;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = walk.offsets(i * lanes);
    const Floats left = a.at(at[0]);
    const Floats right = b.at(at[1]);
    Floats result;
    for (int k = 0; k < lanes; ++k) {
      result.lane[k] = kernels::binary_value<fn>(left.lane[k], right.lane[k], slope);
    }
    y[i] = result;
  }
};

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
  if (!stays_f32(kernel) || kernel.count % lanes != 0 || !are_aligned(kernel.x, kernel.y)) {
    return kernels::declined;
  }
  visit_function(kernel.fn, [&]<kernels::UnaryFn fn>() {
    if constexpr (!kernels::gives_bool<fn>) {
      executor.map(kernel.count / lanes, PackedUnaryBody<fn>{static_cast<const Floats*>(kernel.x),
                                                             static_cast<Floats*>(kernel.y)});
    }
  });
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::Binary& kernel) {
  const kernels::Walk<2>& walk = kernel.walk;
  const PackedOperand a{static_cast<const float*>(kernel.a), repeats_in_packs(walk, 0)};
  const PackedOperand b{static_cast<const float*>(kernel.b), repeats_in_packs(walk, 1)};
  const bool packs = (a.repeats || runs_in_packs(walk, 0, a.data)) &&
                     (b.repeats || runs_in_packs(walk, 1, b.data)) && are_aligned(kernel.y);
  if (!stays_f32(kernel) || !packs || !is_narrow(walk)) return kernels::declined;
  visit_function(kernel.fn, [&]<kernels::BinaryFn fn>() {
    if constexpr (!kernels::gives_bool<fn>) {
      executor.map(walk.count() / lanes,
                   PackedBinaryBody<fn>{NarrowWalk(walk), a, b, static_cast<float>(kernel.slope),
                                        static_cast<Floats*>(kernel.y)});
    }
  });
  return packed_path;
}

}  // namespace spool::cuda
