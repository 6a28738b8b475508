// A long axis is reduced in stages. Each shortens it by pieces whose size follows from the shape
// alone, so sums are as accurate as a tree and do not depend on the number of threads.
#include "devices/kernels/reduce.h"

#include <algorithm>
#include <cmath>

#include "devices/cpu/element/element_routines.h"
#include "devices/cpu/reduce/reduction_routines.h"
#include "devices/cpu/simd/traffic.h"
#include "devices/cpu/tuned.h"

namespace spool::cpu {
namespace {

using Reducer = ReductionRoutines::Reducer;

/// Shortens contiguous lines.
class LineStage {
 public:
  explicit LineStage(const kernels::AxisExtents& extents)
      : extents_(extents), pieces_(kernels::divide_up(extents.length, piece)) {}

  int64_t result_length() const { return pieces_; }

  void run(const Reducer& reducer, DType dtype, const void* x, void* y) const {
    const int64_t length = extents_.length;
    const int64_t cost = std::min(length, piece) + 32;
    parallel_for(extents_.outer * pieces_, grain_for(cost), [&](int64_t begin, int64_t end) {
      if (pieces_ == 1) {
        reducer.lines(advanced(x, begin * length, dtype), end - begin, length,
                      advanced(y, begin, dtype));
        return;
      }
      for (int64_t task = begin; task < end; ++task) {
        const int64_t start = task % pieces_ * piece;
        reducer.lines(advanced(x, task / pieces_ * length + start, dtype), 1,
                      std::min(piece, length - start), advanced(y, task, dtype));
      }
    });
  }

 private:
  static constexpr int64_t piece = 4096;

  kernels::AxisExtents extents_;
  int64_t pieces_;
};

/// Shortens columns. Narrow rows are taken several at a time, as one that fills whole vectors.
class ColumnStage {
 public:
  explicit ColumnStage(const kernels::AxisExtents& extents)
      : extents_(extents),
        joined_rows_(rows_to_join(extents)),
        width_(joined_rows_ * extents.inner),
        piece_rows_(joined_rows_ * std::clamp<int64_t>(32768 / width_, 64, 256)),
        pieces_(kernels::divide_up(extents.length, piece_rows_)) {}

  int64_t result_length() const { return pieces_ * joined_rows_; }

  void run(const Reducer& reducer, DType dtype, const void* x, void* y) const {
    const int64_t slabs = kernels::divide_up(width_, slab);
    const int64_t cost = std::min(extents_.length, piece_rows_) * std::min(extents_.inner, slab);
    parallel_for(
        extents_.outer * pieces_ * slabs, grain_for(cost), [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t piece = task / slabs;
            const int64_t column = task % slabs * slab;
            reducer.columns(x, patch(piece, column), advanced(y, piece * width_ + column, dtype));
          }
        });
  }

 private:
  static constexpr int64_t slab = 1024;

  static int64_t rows_to_join(const kernels::AxisExtents& extents) {
    const int64_t rows = extents.inner < 8 ? 64 : extents.inner < slab / 16 ? 16 : 1;
    return extents.length >= 8 * rows ? rows : 1;
  }

  Patch patch(int64_t piece, int64_t column) const {
    const int64_t row = piece % pieces_ * piece_rows_;
    const int64_t rows = std::min(piece_rows_, extents_.length - row);
    const int64_t offset = (piece / pieces_ * extents_.length + row) * extents_.inner + column;
    if (width_ <= slab) return {offset, 1, 0, rows * extents_.inner, width_};
    const int64_t width = std::min(slab, width_ - column);
    return {offset, rows, width_, width, width};
  }

  kernels::AxisExtents extents_;
  int64_t joined_rows_;
  int64_t width_;
  int64_t piece_rows_;
  int64_t pieces_;
};

template <class Stage>
void reduce_in_stages(const Reducer& reducer, DType dtype, const kernels::AxisExtents& extents,
                      const void* x, void* y) {
  const Stage stage(extents);
  if (stage.result_length() == 1) {
    stage.run(reducer, dtype, x, y);
    return;
  }
  const kernels::AxisExtents shorter{extents.outer, stage.result_length(), extents.inner};
  const detail::Scratch<std::byte> partial(shorter.count() * size_of(dtype));
  stage.run(reducer, dtype, x, partial.data());
  reduce_in_stages<Stage>(reducer, dtype, shorter, partial.data(), y);
}

/// One result of a sum or a mean, by a sum that cannot overflow on the way.
template <class T>
T sum_again(const kernels::Reduce& reduce, int64_t output) {
  const auto [outer, length, inner] = reduce.extents;
  const T* x = static_cast<const T*>(reduce.x) + output / inner * length * inner + output % inner;
  const double scale = kernels::overflow_guard(length);
  double total = 0;
  for (int64_t i = 0; i < length && !std::isnan(total); ++i) total += x[i * inner] * scale;
  return static_cast<T>(total / (reduce.divisor * scale));
}

/// Divides the sums, and takes again those that may have overflowed.
template <class T>
void finish_sums(const kernels::Reduce& reduce) {
  T* const sums = static_cast<T*>(reduce.y);
  const ElementRoutines* routines = element_routines(reduce.dtype);
  const double divisor = reduce.divisor;
  const int64_t count = reduce.extents.outer * reduce.extents.inner;
  parallel_elements(count, divisor == 1 ? 1 : 4, false, [&](int64_t begin, int64_t end) {
    if (const auto narrow = static_cast<T>(divisor); narrow != divisor) {
      for (int64_t i = begin; i < end; ++i) sums[i] = static_cast<T>(sums[i] / divisor);
    } else if (divisor != 1) {
      routines->binary(kernels::BinaryFn::div)({sums + begin, 1, 0}, {&narrow, 0, 0},
                                               {sums + begin, 1, end - begin, 0, false}, 0);
    }
    if (!routines->find_specials(sums + begin, end - begin).spoilt) return;
    for (int64_t i = begin; i < end; ++i) {
      if (!std::isfinite(sums[i])) sums[i] = sum_again<T>(reduce, i);
    }
  });
}

/// Finds each contiguous line's winning value, and then the first place that holds it.
template <class T>
void find_winners(const Reducer& reducer, const kernels::Reduce& reduce) {
  const int64_t length = reduce.extents.length;
  const detail::Scratch<T> values(reduce.extents.outer);
  reduce_in_stages<LineStage>(reducer, reduce.dtype, reduce.extents, reduce.x, values.data());
  parallel_for(reduce.extents.outer, grain_for(length), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const T* x = static_cast<const T*>(reduce.x) + line * length;
      const T value = values.data()[line];
      const T* winner = std::isnan(value)
                            ? std::find_if(x, x + length, [](T v) { return std::isnan(v); })
                            : std::find(x, x + length, value);
      static_cast<int64_t*>(reduce.y)[line] = winner - x;
    }
  });
}

}  // namespace

kernels::Path run_tuned(const kernels::Reduce& reduce) {
  using Fn = kernels::ReduceFn;
  const ReductionRoutines* routines = reduction_routines(reduce.dtype);
  if (!routines) return kernels::declined;
  const kernels::AxisExtents& extents = reduce.extents;
  const auto& extreme =
      reduce.fn == Fn::max || reduce.fn == Fn::argmax ? routines->max : routines->min;
  if (gives_index(reduce.fn)) {
    if (extents.inner > 1) return kernels::declined;
    detail::visit_float(reduce.dtype, [&]<class T>(T) { find_winners<T>(extreme, reduce); });
    return "simd";
  }
  const auto run = extents.inner == 1 ? reduce_in_stages<LineStage> : reduce_in_stages<ColumnStage>;
  run(reduce.fn == Fn::sum ? routines->sum : extreme, reduce.dtype, extents, reduce.x, reduce.y);
  if (reduce.fn == Fn::sum) {
    detail::visit_float(reduce.dtype, [&]<class T>(T) { finish_sums<T>(reduce); });
  }
  return "simd";
}

/// Takes a few of the outer slices at a time, whose products stay in cache until they are summed.
kernels::Path run_tuned(const kernels::SumOfProducts& sum) {
  const ElementRoutines* routines = element_routines(sum.dtype);
  if (!routines) return kernels::declined;
  const DType dtype = sum.dtype;
  const int64_t slice = sum.extents.length * sum.extents.inner;
  const int64_t turn = kernels::divide_up(4096, slice);
  parallel_for(sum.extents.outer, grain_for(slice), [&](int64_t begin, int64_t end) {
    const WorkingAlone alone;
    const detail::Scratch<std::byte> products(turn * slice * size_of(dtype));
    for (int64_t first = begin; first < end; first += turn) {
      kernels::AxisExtents part = sum.extents;
      part.outer = std::min(turn, end - first);
      routines->binary(sum.product)({advanced(sum.a, first * slice, dtype), 1, 0},
                                    {advanced(sum.b, first * slice, dtype), 1, 0},
                                    {products.data(), 1, part.count(), 0, false}, 0);
      run_tuned(kernels::Reduce{kernels::ReduceFn::sum, dtype, part, products.data(),
                                advanced(sum.y, first * part.inner, dtype)});
    }
  });
  return "simd";
}

}  // namespace spool::cpu
