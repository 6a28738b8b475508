#include "ops/shared/checks.h"

#include "devices/kernels/elementwise.h"

namespace spool::detail {

void require_float(std::string_view op, const Tensor& x) {
  if (!is_full_float(x.dtype())) {
    fail(op, "it takes dtype f32 or f64, but was given {}; convert with cast(x, DType::f32)",
         x.spec());
  }
}

void require_number(std::string_view op, const Tensor& x) {
  if (!is_number(x.dtype())) {
    fail(op, "it takes dtype f32, f64, i32, i64 or u8, but was given {}; convert with cast",
         x.spec());
  }
}

Tensor require_bool(std::string_view op, const Tensor& x) {
  if (x.dtype() != DType::boolean) {
    fail(op, "it needs dtype bool, but was given {}; compare first, as in x > 0", x.spec());
  }
  return x;
}

void require_same_dtype(std::string_view op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    fail(op, "{} and {} differ in dtype; convert one with cast", a.spec(), b.spec());
  }
}

int resolve_axis(std::string_view op, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(op, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void fill_output(Forward& call, Scalar value, int output) {
  const auto& [shape, dtype, device] = call.output_spec(output);
  if (shape.numel() == 0) return;
  kernels::launch(device, kernels::Fill{dtype, shape.numel(), element_bits("full", value, dtype),
                                        call.output_data(output)});
}

}  // namespace spool::detail
