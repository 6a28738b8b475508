#pragma once

#include <spool/tensor.h>

namespace spool::detail {

struct ProductForm {
  bool transpose_b = false;
  /// A term with a factor of 0 is 0, whatever its other factor.
  bool masked = false;
};

/// a b, for matrices with the same batch dims. It checks nothing.
Tensor batched_product(const Tensor& a, const Tensor& b, const ProductForm& form);

}  // namespace spool::detail
