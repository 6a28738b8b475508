// Shapes of batches of matrices: [batch..., rows, columns].
#pragma once

#include <spool/arrange.h>

#include <algorithm>

#include "core/fail.h"

namespace spool::detail {

inline Ints leading_dims(const Shape& shape, int count) { return std::span(shape.begin(), count); }

inline Shape batch_dims(const Shape& shape) { return leading_dims(shape, shape.rank() - 2); }

inline Shape matrices(const Shape& batch, int64_t rows, int64_t columns) {
  Ints dims = batch;
  dims.push_back(rows);
  dims.push_back(columns);
  return dims;
}

/// What the batch dims of `a` and `b` broadcast to, or an error that shows both whole shapes.
inline Shape common_batch(std::string_view op, const Shape& a, const Shape& b) {
  Ints batch;
  for (int axis = -std::max(a.rank(), b.rank()); axis < -2; ++axis) {
    const int64_t in_a = axis < -a.rank() ? 1 : a[axis];
    const int64_t in_b = axis < -b.rank() ? 1 : b[axis];
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      fail(op, "the batch dims of shapes {} and {} do not broadcast: {} against {}", a, b, in_a,
           in_b);
    }
    batch.push_back(in_a == 1 ? in_b : in_a);
  }
  return batch;
}

inline Tensor with_batch(const Tensor& x, const Shape& batch) {
  const Shape shape = matrices(batch, x.dim(-2), x.dim(-1));
  return shape == x.shape() ? x : broadcast_to(x, shape);
}

}  // namespace spool::detail
