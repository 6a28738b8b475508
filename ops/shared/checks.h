// The checks and small conversions that op families share.
#pragma once

#include <spool/op.h>

#include <optional>

#include "autograd/op/registry.h"
#include "autograd/op/row_rule.h"
#include "autograd/op/views.h"
#include "core/fail.h"
#include "core/settings.h"
#include "core/tensor_access.h"
#include "devices/backend.h"

namespace spool::detail {

/// The first element of `x` on its device, for a kernel descriptor. Null if `x` is undefined.
inline const void* data_of(const Tensor& x) { return TensorAccess::data(x); }

/// For an op that has some.
inline Inputs inputs_of(const Forward& call) {
  return {&call.input(0), static_cast<std::size_t>(call.input_count())};
}

/// f32 or f64.
void require_float(std::string_view op, const Tensor& x);
/// f32, f64, i32, i64 or u8.
void require_number(std::string_view op, const Tensor& x);
/// Returns `x`.
Tensor require_bool(std::string_view op, const Tensor& x);
void require_same_dtype(std::string_view op, const Tensor& a, const Tensor& b);

/// Refuses if any of the bool `flags` holds; on a GPU, when a value is next read back. `op` and
/// `complaint` are string literals.
void require_none(const char* op, const Tensor& flags, const char* complaint);

struct CheckedLabels {
  Tensor classes;  ///< i64, with 0 in the place of what is ignored.
  Tensor counted;  ///< bool. Undefined without an index to ignore.
};
/// Refuses a label that is neither in [0, classes) nor `ignore_index`, as `require_none` would.
CheckedLabels checked_labels(const char* op, const Tensor& labels, int64_t classes,
                             std::optional<int64_t> ignore_index);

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

/// The `view` of an op that has nothing to do if the count, dtype and device stay the same.
inline void view_if_unchanged(const Views& call) {
  const auto& [shape, dtype, device] = call.specs[0];
  const Tensor& x = call.inputs[0];
  if (x.numel() == shape.numel() && x.dtype() == dtype && x.device() == device) call.declare(0, x);
}

/// A vector on the CPU whose element i is `value_at(i)`.
template <class Value>
Tensor tabulate(int64_t count, const Value& value_at) {
  using T = decltype(value_at(count));
  Tensor result = TensorAccess::allocate(count, dtype_of<T>);
  T* const values = static_cast<T*>(TensorAccess::writable(result));
  for (int64_t i = 0; i < count; ++i) values[i] = value_at(i);
  return result;
}

/// Sets every element of an output, as when a sum has no terms.
void fill_output(Forward& call, Scalar value, int output = 0);

}  // namespace spool::detail
