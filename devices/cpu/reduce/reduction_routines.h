// The SIMD inner loops of reductions, norms and softmax.
#pragma once

#include "devices/kernels/normalize.h"
#include "devices/kernels/softmax.h"
#include "devices/shortcuts.h"

namespace spool::cpu {

/// Part of a tensor: `runs` runs of `length` contiguous elements. Each run is cut into rows of
/// `width`, the last of which may be short, and a routine treats each column of those rows alike.
struct Patch {
  int64_t offset;
  int64_t runs;
  int64_t run_stride;
  int64_t length;
  int64_t width;
};

/// The widest that a patch of batch norm may be.
inline constexpr int64_t widest_patch = 1024;

/// How many strided lines softmax takes at once: a few cache lines of each row.
inline constexpr int64_t softmax_columns_together = 64;

/// Batch norm's numbers for each column of a patch.
template <class T>
struct alignas(64) NormColumns {
  using Row = std::array<T, widest_patch>;

  Row mean;
  Row gain;
  Row bias;
  /// What the gradient loses by way of the statistics: a constant, and a multiple of x - mean.
  Row mean_slope;
  Row variance_slope;
  /// The routines that sum add to these.
  Row first_sum;
  Row second_sum;
};

struct NormJob {
  const void* x;
  const void* dy = nullptr;
  void* result = nullptr;
  bool relu = false;
  bool stream = false;
  int64_t result_step = 0;  ///< Between its rows, if they are not adjacent.
};

struct ReductionRoutines {
  struct Reducer {
    /// Reduces each of `lines` contiguous lines to one element.
    void (*lines)(const void* x, int64_t lines, int64_t length, void* y);
    /// Reduces each column of a patch.
    void (*columns)(const void* x, const Patch& patch, void* y);
  };
  /// `columns` is a NormColumns.
  using Norm = void (*)(NormJob job, Patch patch, void* columns);

  Reducer sum;
  Reducer max;
  Reducer min;
  /// Adds rows `first`, `next[first]` and so on of `updates` to the row `y`, in f64.
  void (*add_chain)(const void* updates, int64_t width, const int64_t* next, int64_t first,
                    void* y);

  Norm sum_moments;  ///< Sums x - mean, and its square.
  Norm normalize;
  Norm sum_slopes;  ///< Sums dy, and dy * (x - mean).
  Norm input_grad;  ///< Through the batch's own statistics, once the slopes are known.
  Norm fixed_grad;  ///< Those sums and dx at once, for statistics that are constants.

  // The same for channels `begin` to `end` when each is one short run, as in group norm.
  void (*run_moments)(const kernels::Moments& moments, int64_t begin, int64_t end);
  void (*normalize_runs)(const kernels::Normalize& norm, int64_t begin, int64_t end);
  void (*run_gradients)(const kernels::NormalizeGrad& grad, int64_t begin, int64_t end);

  // False if a row is not ordinary. The gradient adds to dscale and dbias.
  bool (*layer_norm)(const kernels::NormalizeRows& norm, int64_t begin, int64_t end, bool stream);
  bool (*layer_norm_grad)(const kernels::NormalizeRowsGrad& grad, int64_t begin, int64_t end,
                          bool stream);

  // These are for f32 only. Each handles the lines from `begin` to `end`.
  void (*softmax)(const kernels::Softmax& softmax, int64_t begin, int64_t end);
  void (*softmax_grad)(const kernels::SoftmaxGrad& grad, int64_t begin, int64_t end);
  void (*cross_entropy)(const kernels::CrossEntropy& loss, int64_t begin, int64_t end);
};

/// Null unless the CPU has SIMD and the dtype is f32 or f64.
const ReductionRoutines* reduction_routines(DType dtype);

}  // namespace spool::cpu
