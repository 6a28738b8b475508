// Resize, by Spool's own resizes where they mean the same, and otherwise by lookups.
#include <algorithm>
#include <cmath>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

struct AxisChange {
  int64_t from;
  int64_t to;
  /// The scale is `exact_to` / `from`. Where a scale is given, `to` is that rounded down.
  double exact_to;

  bool is_whole() const { return exact_to == static_cast<double>(to); }
  bool is_none() const { return is_whole() && from == to; }
  double step() const { return static_cast<double>(from) / exact_to; }

  /// Where output `o` lies among the inputs.
  double position(std::string_view mode, int64_t o) const {
    const auto at = static_cast<double>(o);
    const auto size = static_cast<double>(from);
    if (mode == "asymmetric") return at * size / exact_to;
    if (mode == "align_corners") return to == 1 ? 0 : at * (size - 1) / static_cast<double>(to - 1);
    if (mode == "pytorch_half_pixel" && to == 1) return 0;
    const double center = (at + 0.5) * size / exact_to;
    if (mode == "tf_half_pixel_for_nn") return center;
    const double lost = mode == "half_pixel_symmetric" ? 1 - static_cast<double>(to) / exact_to : 0;
    return center - 0.5 + size / 2 * lost;
  }
};

std::vector<AxisChange> axis_changes(Call& call) {
  std::vector<AxisChange> changes;
  for (const int64_t dim : call[0].dims()) changes.push_back({dim, dim, static_cast<double>(dim)});
  Ints axes = call.axes(absent, call[0].rank());
  if (axes.empty()) axes = plain_order(call[0].rank());
  std::vector<double> wanted = call.reals("sizes", 3);
  const bool has_sizes = !wanted.empty();
  if (!has_sizes) wanted = call.reals("scales", call.node().op == "Upsample" ? 1 : 2);
  if (std::ssize(wanted) != axes.size())
    refuse("it has {} sizes or scales for {} axes", wanted.size(), axes.size());
  const std::string_view policy = call.text("keep_aspect_ratio_policy", "stretch");
  const bool keeps_aspect = has_sizes && policy != "stretch";
  if (keeps_aspect) {
    for (int i = 0; i < axes.size(); ++i) wanted[i] /= changes[axes[i]].exact_to;
    const auto [least, most] = std::ranges::minmax(wanted);
    std::ranges::fill(wanted, policy == "not_larger" ? least : most);
  }
  for (int i = 0; i < axes.size(); ++i) {
    AxisChange& change = changes[axes[i]];
    const double exact = has_sizes && !keeps_aspect ? wanted[i] : wanted[i] * change.exact_to;
    if (!(exact >= 0 && exact <= INT32_MAX) || (change.from == 0 && exact > 0))
      refuse("an axis of {} cannot become one of {}", change.from, exact);
    // A scale is an f32, and so is its product: 10 * 0.7f makes 7.
    const double rounded = has_sizes ? exact : static_cast<float>(exact);
    change.to = static_cast<int64_t>(keeps_aspect ? exact + 0.5 : rounded);
    change.exact_to = rounded == static_cast<double>(change.to) ? rounded : exact;
  }
  return changes;
}

Tensor nearest_along(const Tensor& x, int64_t place, const AxisChange& change,
                     std::string_view mode, std::string_view rounding) {
  std::vector<int64_t> sources(change.to);
  for (int64_t o = 0; o < change.to; ++o) {
    // In f32, as the runtimes have it: at a scale of 1/3, pixel 3 must not fall just short of 9.
    const double at = static_cast<float>(change.position(mode, o));
    const double nearest = rounding == "floor"               ? std::floor(at)
                           : rounding == "ceil"              ? std::ceil(at)
                           : rounding == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                             : std::ceil(at - 0.5);
    sources[o] = std::clamp<int64_t>(std::llround(nearest), 0, change.from - 1);
  }
  return take(x, to(tensor(sources), x.device()), place);
}

Tensor filtered_along(const Call& call, const Tensor& x, int64_t place, const AxisChange& change,
                      std::string_view mode) {
  const bool is_cubic = call.text("mode", "") == "cubic";
  const bool drops_outside = call.integer("exclude_outside", 0) != 0;
  const double a = call.real("cubic_coeff_a", -0.75);
  const double width = call.integer("antialias", 0) != 0 ? std::max(change.step(), 1.0) : 1;
  const auto filter = [&](double d) {
    if (!is_cubic) return std::max(1 - d, 0.0);
    if (d < 1) return (d - 1) * (((a + 2) * d - 1) * d - 1);
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
  };
  const int64_t reach = change.to == 0 ? 1 : std::llround(std::ceil(width * (is_cubic ? 2 : 1)));
  std::vector<int64_t> sources;
  std::vector<double> weights;
  for (int64_t o = 0; o < change.to; ++o) {
    const double at = change.position(mode, o);
    const int64_t below = std::llround(std::floor(at));
    for (int64_t i = below - reach + 1; i <= below + reach; ++i) {
      sources.push_back(std::clamp<int64_t>(i, 0, change.from - 1));
      const bool is_dropped = drops_outside && sources.back() != i;
      weights.push_back(is_dropped ? 0 : filter(std::abs(static_cast<double>(i) - at) / width));
    }
  }
  Ints dims = {change.to, 2 * reach};
  const Tensor taken = take(x, to(tensor(sources, dims), x.device()), place);
  while (dims.size() < taken.rank() - place) dims.push_back(1);
  const Tensor shares = tensor(weights, dims) / sum(tensor(weights, dims), 1, {.keepdims = true});
  return sum(taken * to(cast(shares, x.dtype()), x.device()), place + 1);
}

/// Undefined unless one of Spool's resizes does just this.
Value by_own_resize(Call& call, const std::vector<AxisChange>& changes, std::string_view mode,
                    std::string_view rounding) {
  const int rank = call[0].rank();
  if (rank < 3 || rank > 5 || !changes[0].is_none() || !changes[1].is_none() ||
      call.integer("antialias", 0) != 0 || call.integer("exclude_outside", 0) != 0) {
    return {};
  }
  Ints sizes;
  for (const AxisChange& change : std::span(changes).subspan(2)) {
    if (!change.is_whole() || change.to < 2) return {};
    sizes.push_back(change.to);
  }
  ResizeOptions options = {.layout = images_layout(rank),
                           .alignment = mode == "asymmetric"      ? PixelAlignment::origins
                                        : mode == "align_corners" ? PixelAlignment::corners
                                                                  : PixelAlignment::centers};
  auto* resize = resize_bilinear;
  if (call.text("mode", "nearest") == "nearest") {
    if (mode != "asymmetric" || rounding != "floor") return {};
    resize = resize_nearest;
  } else if (mode == "tf_half_pixel_for_nn" || !is_floating(call[0].dtype())) {
    return {};
  } else if (call.text("mode", "") == "cubic") {
    options.cubic_coefficient = call.real("cubic_coeff_a", -0.75);
    resize = resize_bicubic;
  }
  return {resize(call[0].in_order(channels_last(rank)), sizes, options), channels_last(rank)};
}

Value resize_node(Call& call) {
  const bool is_old = call.node().op == "Upsample";
  const std::string_view mode =
      call.text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  const std::string_view rounding = call.text("nearest_mode", is_old ? "floor" : "");
  const std::vector<AxisChange> changes = axis_changes(call);
  if (Value y = by_own_resize(call, changes, mode, rounding); y.stored.defined()) return y;
  const Value& x = call[0];
  Tensor y = x.stored;
  for (int place = 0; place < x.rank(); ++place) {
    const AxisChange& change = changes[x.order[place]];
    if (change.is_none()) continue;
    y = call.text("mode", "nearest") == "nearest"
            ? nearest_along(y, place, change, mode, rounding)
            : filtered_along(call, as_float(y), place, change, mode);
  }
  return {y.dtype() == x.dtype() ? y : cast(round(y), x.dtype()), x.order};
}

}  // namespace

Operators resizing_operators() {
  return {
      {"Resize", "Dsss",
       "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
       "align_corners|asymmetric|tf_half_pixel_for_nn",
       resize_node},
      {"Upsample", "Ds", "mode=nearest|linear scales", resize_node},
  };
}

}  // namespace spool::importing
