// Operators along axes, which they look for wherever those are stored.
#include <algorithm>
#include <limits>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

constexpr ReduceOptions kept = {.keepdims = true};

/// It keeps the reduced axes.
using Reducer = Tensor (*)(const Tensor& x, const Ints& places);

Value reduce_along(Call& call, const Ints& axes, bool keeps_axes, Reducer reducer) {
  const Value& x = call[0];
  Value y(cast(reducer(x.stored, detail::places_of(x.order, axes)), x.dtype()), x.order);
  if (keeps_axes) return y;
  Ints dims;
  for (const int64_t axis : x.order) {
    if (std::ranges::count(axes, axis) == 0) dims.push_back(x.dim(axis));
  }
  return {reshape(y.stored, dims), detail::without_axes(x.order, axes)};
}

Operator reducing(std::string_view name, Reducer reducer) {
  return {name, "Ds", "axes keepdims noop_with_empty_axes", [reducer](Call& call) {
            Ints axes = call.axes(1, call[0].rank());
            if (axes.empty() && call.integer("noop_with_empty_axes", 0) == 0)
              axes = plain_order(call[0].rank());
            return reduce_along(call, axes, call.integer("keepdims", 1) != 0, reducer);
          }};
}

Operator over_pixels(std::string_view name, Reducer reducer) {
  return {name, "D", "", [reducer](Call& call) {
            Ints axes;
            for (int axis = 2; axis < call[0].rank(); ++axis) axes.push_back(axis);
            return reduce_along(call, axes, true, reducer);
          }};
}

Tensor mean_of(const Tensor& x, const Ints& places) { return mean(as_float(x), places, kept); }

/// Of nothing, it is the far end of the dtype.
template <bool largest>
Tensor extreme_of(const Tensor& x, const Ints& places) {
  if (x.dtype() == DType::boolean) return largest ? any(x, places, kept) : all(x, places, kept);
  if (x.numel() > 0) return largest ? max(x, places, kept) : min(x, places, kept);
  constexpr double far = std::numeric_limits<double>::infinity();
  return full_like(as_float(sum(x, places, kept)), largest ? -far : far);
}

/// Halves are multiplied until one is left, which gives the right gradient at a 0 too.
Tensor product_along(const Tensor& values, const Ints& places) {
  Tensor x = values;
  for (const int64_t place : places) {
    while (x.dim(place) != 1) {
      Margins margins = std::vector<Margin>(x.rank());
      margins[place].after = x.dim(place) == 0 ? 2 : x.dim(place) % 2;
      const std::vector<Tensor> halves = split(pad(x, margins, 1), 2, place);
      x = halves[0] * halves[1];
    }
  }
  return x;
}

/// Its gradient at 0 is 0, as in PyTorch.
Tensor length_of(const Tensor& x, const Ints& places) {
  const Tensor squares = sum(square(as_float(x)), places, kept);
  return where(equal(squares, 0), 0, sqrt(squares));
}

template <Tensor (*find)(const Tensor&, int64_t, const ReduceOptions&)>
Value winner(Call& call) {
  const Value& x = call[0];
  const int axis = resolve(call.integer("axis", 0), x.rank());
  const int64_t place = x.places()[axis];
  const ReduceOptions options = {.keepdims = call.integer("keepdims", 1) != 0};
  return {call.integer("select_last_index", 0) == 0
              ? find(x.stored, place, options)
              : x.dim(axis) - 1 - find(flip(x.stored, place), place, options),
          options.keepdims ? x.order : detail::without_axes(x.order, axis)};
}

Value running_sum(Call& call) {
  const Value& x = call[0];
  const int64_t place = x.places()[resolve(call.integer("axis", 0, 1), x.rank())];
  const auto turned = [&](const Tensor& values) {
    return call.integer("reverse", 0) != 0 ? flip(values, place) : values;
  };
  Tensor sums = cast(cumsum(turned(x.stored), place), x.dtype());
  if (call.integer("exclusive", 0) != 0) {
    Margins margins = std::vector<Margin>(x.rank());
    margins[place].before = 1;
    sums = slice(pad(sums, margins), std::vector(x.rank(), 0), x.stored.shape());
  }
  return {turned(sums), x.order};
}

Tensor hard_max(const Tensor& x, int64_t axis) {
  const Tensor best = argmax(x, axis, kept);
  return cast(
      equal(cumsum(ones(x.shape(), {.dtype = DType::i64, .device = x.device()}), axis), best + 1),
      x.dtype());
}

/// Before opset 13, these took all axes from the given one on.
template <Tensor (*function)(const Tensor&, int64_t)>
Value over_classes(Call& call) {
  Value& x = call[0];
  const bool is_old = call.graph().opset < 13;
  const int axis = resolve(call.integer("axis", is_old ? 1 : -1), x.rank());
  if (!is_old || axis == x.rank() - 1) return {function(x.stored, x.places()[axis]), x.order};
  return reshape(function(flatten(x.plain(), axis), -1), x.dims());
}

Value unit_length(Call& call) {
  const Value& x = call[0];
  const int64_t place = x.places()[resolve(call.integer("axis", -1), x.rank())];
  const Tensor norm =
      call.integer("p", 2) == 1 ? sum(abs(x.stored), place, kept) : length_of(x.stored, place);
  return {where(equal(norm, 0), 0, x.stored / norm), x.order};
}

}  // namespace

Operators reducing_operators() {
  using In = const Tensor&;
  using At = const Ints&;
  return {
      {"ArgMax", "I", "axis keepdims select_last_index", winner<argmax>},
      {"ArgMin", "I", "axis keepdims select_last_index", winner<argmin>},
      {"CumSum", "DS", "exclusive reverse", running_sum},
      over_pixels("GlobalAveragePool", mean_of),
      over_pixels("GlobalMaxPool", extreme_of<true>),
      {"Hardmax", "I", "axis", over_classes<hard_max>},
      {"LogSoftmax", "D", "axis", over_classes<log_softmax>},
      {"LpNormalization", "D", "axis p=1|2", unit_length},
      reducing("ReduceL1", [](In x, At at) { return sum(abs(x), at, kept); }),
      reducing("ReduceL2", length_of),
      reducing("ReduceLogSum", [](In x, At at) { return log(sum(as_float(x), at, kept)); }),
      reducing("ReduceLogSumExp", [](In x, At at) { return logsumexp(as_float(x), at, kept); }),
      reducing("ReduceMax", extreme_of<true>),
      reducing("ReduceMean", mean_of),
      reducing("ReduceMin", extreme_of<false>),
      reducing("ReduceProd", product_along),
      reducing("ReduceSum", [](In x, At at) { return sum(x, at, kept); }),
      reducing("ReduceSumSquare", [](In x, At at) { return sum(square(x), at, kept); }),
      {"Softmax", "D", "axis", over_classes<softmax>},
  };
}

}  // namespace spool::importing
