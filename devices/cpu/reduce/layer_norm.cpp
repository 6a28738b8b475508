// Layer norm of ordinary rows. One that is extreme or not finite makes these kernels decline.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "devices/cpu/reduce/reduction_routines.h"
#include "devices/cpu/simd/traffic.h"
#include "devices/cpu/tuned.h"
#include "devices/kernels/reduce.h"

namespace spool::cpu {

kernels::Path run_tuned(const kernels::NormalizeRows& norm) {
  const ReductionRoutines* routines = reduction_routines(norm.dtype);
  if (!routines) return kernels::declined;
  const bool stream = outgrows_cache(2 * norm.rows * norm.length * size_of(norm.dtype));
  std::atomic<kernels::Path> path = "runs";
  parallel_for(norm.rows, grain_for(norm.length + 64), [&](int64_t begin, int64_t end) {
    if (!routines->layer_norm(norm, begin, end, stream)) path = kernels::declined;
    finish_stores(stream);
  });
  return path;
}

/// Each piece of the rows sums into a dscale and a dbias of its own.
kernels::Path run_tuned(const kernels::NormalizeRowsGrad& grad) {
  const DType dtype = grad.forward.dtype;
  const int64_t rows = grad.forward.rows;
  const int64_t length = grad.forward.length;
  const ReductionRoutines* routines = reduction_routines(dtype);
  if (!routines) return kernels::declined;
  const int64_t row_bytes = length * size_of(dtype);
  const bool stream = outgrows_cache(3 * rows * row_bytes);
  const int64_t piece_rows = std::clamp<int64_t>(rows / 128, 16, 256);
  const int64_t pieces = kernels::divide_up(rows, piece_rows);
  const detail::Scratch<std::byte> dscales(pieces * row_bytes);
  const detail::Scratch<std::byte> dbiases(pieces * row_bytes);
  std::atomic<kernels::Path> path = "runs";
  parallel_for(pieces, grain_for(piece_rows * (length + 64)), [&](int64_t begin, int64_t end) {
    kernels::NormalizeRowsGrad own = grad;
    for (int64_t piece = begin; piece < end; ++piece) {
      own.dscale = std::memset(dscales.data() + piece * row_bytes, 0, row_bytes);
      own.dbias = std::memset(dbiases.data() + piece * row_bytes, 0, row_bytes);
      const int64_t first = piece * piece_rows;
      if (!routines->layer_norm_grad(own, first, std::min(first + piece_rows, rows), stream))
        path = kernels::declined;
    }
    finish_stores(stream);
  });
  constexpr auto sum = kernels::ReduceFn::sum;
  run_tuned(kernels::Reduce{sum, dtype, {1, pieces, length}, dscales.data(), grad.dscale});
  run_tuned(kernels::Reduce{sum, dtype, {1, pieces, length}, dbiases.data(), grad.dbias});
  return path;
}

}  // namespace spool::cpu
