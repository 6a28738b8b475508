#pragma once

#include <spool/tensor.h>

namespace SPOOL_API spool {

/// The dtype and the device of a new tensor.
struct TensorOptions {
  detail::NamedFields named = {};
  DType dtype = DType::f32;
  Device device = {};
};

/// A tensor whose every element is `value`. An integer or bool dtype must hold it exactly.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});

/// The same with the shape, dtype and device of `x`.
Tensor full_like(const Tensor& x, Scalar value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);

}  // namespace spool
