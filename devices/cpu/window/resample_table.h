#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "devices/kernels/resample.h"

namespace spool::cpu {

/// A resampling, or its adjoint, as a weighted sum of consecutive source rows for each target row.
struct ResampleTable {
  struct Sum {
    int64_t first_source = 0;
    int64_t count = 0;
    int64_t first_weight = 0;
  };

  /// Whether the table is small, and its sums short enough to be accurate in f32.
  static bool suits(const kernels::Resample& resample) {
    const auto [shorter, longer] = std::minmax(resample.extents.length, resample.output_length);
    return longer <= 65536 && longer <= 128 * shorter;
  }

  explicit ResampleTable(const kernels::Resample& resample)
      : source_rows(resample.adjoint ? resample.output_length : resample.extents.length),
        sums(resample.adjoint ? resample.extents.length : resample.output_length) {
    // Neither end of a mix moves back, so the outputs that read an input are consecutive too.
    for (int64_t output = 0; output < resample.output_length; ++output) {
      const kernels::InputRange inputs = kernels::ResampleMix(resample, output).inputs;
      for (int64_t input = inputs.first; input <= inputs.last; ++input) {
        Sum& sum = sums[resample.adjoint ? input : output];
        if (sum.count++ == 0) sum.first_source = resample.adjoint ? output : input;
      }
    }
    int64_t terms = 0;
    for (Sum& sum : sums) sum.first_weight = std::exchange(terms, terms + sum.count);
    weights.resize(terms);
    for (int64_t output = 0; output < resample.output_length; ++output) {
      const kernels::ResampleMix mix(resample, output);
      const double total = mix.total_weight();
      for (int64_t input = mix.inputs.first; input <= mix.inputs.last; ++input) {
        const Sum& sum = sums[resample.adjoint ? input : output];
        const int64_t source = resample.adjoint ? output : input;
        weights[sum.first_weight + source - sum.first_source] = mix.weight(input) / total;
      }
    }
  }

  int64_t source_rows;
  std::vector<Sum> sums;
  std::vector<double> weights;
};

/// Writes the target rows from `begin` to `end`, counted over all outer slabs.
using ResampleRows = void (*)(const kernels::Resample& resample, const ResampleTable& table,
                              int64_t begin, int64_t end);

}  // namespace spool::cpu
