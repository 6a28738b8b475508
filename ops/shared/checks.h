// The checks and small conversions that op families share.
#pragma once

#include <spool/op.h>

#include "autograd/op/registry.h"
#include "autograd/op/views.h"
#include "core/fail.h"
#include "core/settings.h"
#include "core/tensor_access.h"
#include "devices/backend.h"

namespace spool::detail {

/// The first element of `x` on its device, for a kernel descriptor. Null if `x` is undefined.
inline const void* data_of(const Tensor& x) { return TensorAccess::data(x); }

/// f32 or f64.
void require_float(std::string_view op, const Tensor& x);
/// f32, f64, i32, i64 or u8.
void require_number(std::string_view op, const Tensor& x);
/// Returns `x`.
Tensor require_bool(std::string_view op, const Tensor& x);
void require_same_dtype(std::string_view op, const Tensor& a, const Tensor& b);

/// `axis` in [0, rank), counting a negative one from the end.
int resolve_axis(std::string_view op, int64_t axis, int rank);

/// `spec` with another shape.
inline TensorSpec with_shape(const TensorSpec& spec, const Shape& shape) {
  return {shape, spec.dtype, spec.device};
}

/// In a product, the gradient of either factor reads only the other.
inline void save_other_factor(Save& call) {
  if (call.wants(0)) call.input(1);
  if (call.wants(1)) call.input(0);
}

/// The `view` of an op that has nothing to do when its output has the spec of its input.
inline void view_if_unchanged(Views& call) {
  if (call.inputs[0].spec() == call.specs[0]) call.declare(0, call.inputs[0]);
}

/// Sets every element of an output, as when a sum has no terms.
void fill_output(Forward& call, Scalar value, int output = 0);

}  // namespace spool::detail
