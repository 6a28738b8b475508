// Shapes of batches of matrices: [batch..., rows, columns].
#pragma once

#include <spool/arrange.h>

namespace spool::detail {

inline Ints leading_dims(const Shape& shape, int count) { return std::span(shape.begin(), count); }

inline Shape batch_dims(const Shape& shape) { return leading_dims(shape, shape.rank() - 2); }

inline Shape matrices(const Shape& batch, int64_t rows, int64_t columns) {
  Ints dims = batch;
  dims.push_back(rows);
  dims.push_back(columns);
  return dims;
}

inline Tensor with_batch(const Tensor& x, const Shape& batch) {
  const Shape shape = matrices(batch, x.dim(-2), x.dim(-1));
  return shape == x.shape() ? x : broadcast_to(x, shape);
}

}  // namespace spool::detail
