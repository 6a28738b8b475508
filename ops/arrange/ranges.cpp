// Tensors of regular values, and triangular masks. Every device gets the same bits.
#include <spool/arrange.h>
#include <spool/math.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/op/primitives.h"
#include "core/elements.h"
#include "devices/kernels/index.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace {

using detail::tabulate;

struct ArangeOp {
  static constexpr const char* name = "arange";
  int64_t count;
  Device device;
  SPOOL_ATTRIBUTES(count, device);

  TensorSpec infer(Inputs /*inputs*/) const { return {count, DType::i64, device}; }
  void forward(Forward& call) const {
    kernels::launch(device, kernels::Iota{count, call.output<int64_t>()});
  }
};

/// What `value` becomes in `dtype`.
double rounded_to(DType dtype, double value) {
  return detail::visit_any(
      dtype, [&]<class T>(T) { return detail::convert<double>(detail::convert<T>(value)); });
}

/// Point `i` of `steps`. Dividing last, in a wider type, makes whole numbers come out whole.
template <class Wide, class T>
T point_between(T first, T last, int64_t i, int64_t steps) {
  return i == 0 ? first : static_cast<T>((Wide{first} * (steps - i) + Wide{last} * i) / steps);
}

bool is_whole(Scalar end) { return end.is_integer() || std::trunc(end.real()) == end.real(); }

/// The points truncated, but as exact arithmetic would have them.
Tensor integer_points(Scalar first, Scalar last, int64_t count, DType dtype) {
  const auto truncated = [&](Scalar end) {
    const Scalar whole = end.is_integer() ? end : Scalar(std::trunc(end.real()));
    detail::element_bits("linspace", whole, dtype);
    return whole.is_integer() ? whole.integer() : static_cast<int64_t>(whole.real());
  };
  const int64_t from = truncated(first);
  const int64_t until = truncated(last);
  if (is_whole(first) && is_whole(last)) {
    return tabulate(
        count, [&](int64_t i) { return point_between<__int128_t>(from, until, i, count - 1); });
  }
  // An end such as 0.1 is already rounded, which must not push a point below a whole number.
  const double slack = std::numeric_limits<double>::epsilon() *
                       std::max(std::abs(first.real()), std::abs(last.real()));
  return tabulate(count, [&](int64_t i) {
    const double point = point_between<long double>(first.real(), last.real(), i, count - 1);
    const double nearest = std::round(point);
    return std::clamp(
        detail::convert<int64_t>(std::abs(point - nearest) <= slack ? nearest : point),
        std::min(from, until), std::max(from, until));
  });
}

Tensor keep_triangle(const char* op, const Tensor& x, int64_t diagonal, bool lower) {
  if (x.rank() < 2)
    detail::fail(op, "shape {} holds no matrix; it needs rank 2 or more", x.shape());
  if (x.numel() == 0) return x;
  const TensorOptions places = {.dtype = DType::i64, .device = x.device()};
  const Tensor columns = arange(x.dim(-1), places);
  const Tensor edge =
      unsqueeze(arange(x.dim(-2), places), 1) + std::clamp(diagonal, -x.dim(-2), x.dim(-1));
  return where(lower ? columns <= edge : columns >= edge, x, 0);
}

}  // namespace

detail::OpTypes detail::range_ops() { return op_types<ArangeOp>(); }

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return detail::filled({shape, options.dtype, options.device}, value);
}
Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1, options); }

Tensor full_like(const Tensor& x, Scalar value) { return detail::filled(x.spec(), value); }
Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor arange(int64_t count, const TensorOptions& options) {
  detail::require_at_least("arange", "the count", count, 0);
  // A float that holds two neighbouring whole numbers holds all below them.
  for (const int64_t value : {count - 1, count - 2}) {
    const auto exact = static_cast<double>(value);
    if (value > 0 && rounded_to(options.dtype, exact) != exact) {
      detail::fail("arange", "dtype {} cannot hold {}; ask for a dtype that can", options.dtype,
                   value);
    }
  }
  return cast(apply_op(ArangeOp{count, options.device}), options.dtype);
}

Tensor linspace(Scalar first, Scalar last, int64_t count, const TensorOptions& options) {
  detail::require_at_least("linspace", "the count", count, 0);
  const DType dtype = options.dtype;
  for (const double end : {first.real(), last.real()}) {
    if (!std::isfinite(end) || !std::isfinite(rounded_to(dtype, end))) {
      detail::fail("linspace", "its ends {} and {} must be finite in dtype {}", first.real(),
                   last.real(), dtype);
    }
  }
  const auto real_point = [&](int64_t i) {
    return point_between<long double>(first.real(), last.real(), i, count - 1);
  };
  const bool truncates = !is_floating(dtype) && dtype != DType::boolean;
  Tensor points =
      truncates ? integer_points(first, last, count, dtype) : tabulate(count, real_point);
  return to(cast(std::move(points), dtype), options.device);
}

Tensor eye(int64_t size, const TensorOptions& options) {
  detail::require_at_least("eye", "the size", size, 0);
  const Tensor positions = arange(size, {.dtype = DType::i64, .device = options.device});
  return cast(equal(unsqueeze(positions, 1), positions), options.dtype);
}

Tensor tril(const Tensor& x, int64_t diagonal) { return keep_triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, int64_t diagonal) { return keep_triangle("triu", x, diagonal, false); }

}  // namespace spool
