#pragma once

#include <limits>

#include "devices/cuda/kernels/product/conv_matrices.h"
#include "devices/portable/rules/conv_body.h"

namespace spool::cuda {

/// Turns sums into results, `width` neighbours at a time.
template <int width>
struct ProductOutput {
  using Values = Pack<float, width>;

  ProductOutput(const kernels::Conv& kernel, const ConvMatrices& matrices)
      : exact{kernel, static_cast<const float*>(kernel.accumulate ? kernel.result : nullptr),
              false},
        rows(matrices.rows) {}

  portable::ConvBody<float> exact;
  Ruler<int32_t> rows;

  SPOOL_HD float* result() const { return static_cast<float*>(exact.kernel.result); }

  /// What the sums are added to.
  SPOOL_HD Values base(int32_t offset, int32_t column) const {
    const auto* const bias = static_cast<const float*>(exact.kernel.bias);
    if (exact.kernel.accumulate) return *reinterpret_cast<const Values*>(result() + offset);
    return bias ? *reinterpret_cast<const Values*>(bias + column) : Values{};
  }

  /// Writes nothing, and returns false, unless all are finite.
  SPOOL_HD bool store(int32_t offset, Values values) const {
    bool finite = true;
    for (float& value : values.lane) {
      finite &= std::fabs(value) <= std::numeric_limits<float>::max();
      if (exact.kernel.relu && value < 0) value = 0;
    }
    if (finite) *reinterpret_cast<Values*>(result() + offset) = values;
    return finite;
  }

  SPOOL_HD void finish(int32_t row, int32_t column, Values sums) const {
    const int32_t offset = rows.at(row) + column;
    const Values values = sums + base(offset, column);
    if (!store(offset, values)) repair(offset, values);
  }

  /// A tile multiplies by padding and by masked zeros, which only a result that is not finite can
  /// show. The portable kernel knows the rules for those.
  [[gnu::noinline]] SPOOL_HD void repair(int32_t offset, Values values) const {
    SPOOL_UNROLL(1)
    for (const float value : values.lane) {
      if (std::isfinite(value)) {
        result()[offset] = exact.kernel.relu && value < 0 ? 0 : value;
      } else {
        exact(offset);
      }
      ++offset;
    }
  }
};

}  // namespace spool::cuda
