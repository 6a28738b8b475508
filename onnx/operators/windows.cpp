// Convolutions and pools, which run channels-last.
#include <algorithm>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

/// The attributes that all of them share, for input 0.
struct Windows {
  Windows(Call& call, const Ints& extents)
      : count(spatial_count(call[0])),
        order(channels_last(count + 2)),
        layout(images_layout(count + 2)),
        window(call.sizes("kernel_shape", count, 0)),
        strides(call.sizes("strides", count, 1)),
        dilations(call.sizes("dilations", count, 1)),
        auto_pad(call.text("auto_pad", "NOTSET")) {
    if (!extents.empty()) window = extents;
    const std::vector<int64_t> pads = call.sizes("pads", 2 * count, 0);
    for (int dim = 0; dim < count; ++dim) {
      if (strides[dim] < 1) refuse("strides {} must be positive", strides);
      const int64_t size = call[0].dim(2 + dim);
      const int64_t reach = (size - 1) / strides[dim] * strides[dim] + span(dim);
      margins.push_back(is_same()             ? shared_out(std::max<int64_t>(reach - size, 0))
                        : auto_pad == "VALID" ? Margin()
                                              : Margin(pads[dim], pads[count + dim]));
    }
  }

  static int spatial_count(const Value& x) {
    if (x.rank() < 3 || x.rank() > 5)
      refuse("input {} must be [N, C] and one to three spatial dims", x.dims());
    return x.rank() - 2;
  }

  int64_t span(int dim) const { return (window[dim] - 1) * dilations[dim] + 1; }
  bool is_same() const { return auto_pad.starts_with("SAME"); }
  Margin shared_out(int64_t total) const {
    const int64_t half = total >> 1;
    return auto_pad == "SAME_UPPER" ? Margin(half, total - half) : Margin(total - half, half);
  }

  int count;
  AxisOrder order;
  Layout layout;
  Ints window;
  Ints strides;
  Ints dilations;
  std::string_view auto_pad;
  Margins margins;
};

/// Input 1 as Spool's [spatial..., second axis, first axis], and the windows that it has.
std::pair<Tensor, Windows> filter_and_windows(Call& call) {
  const int count = Windows::spatial_count(call[0]);
  if (call[1].rank() != count + 2)
    refuse("filter {} must have the rank of input {}", call[1].dims(), call[0].dims());
  const Tensor filter = call[1].in_order(filter_order(count + 2));
  return {filter, Windows(call, std::span(filter.shape().begin(), count))};
}

Value convolve(Call& call) {
  const auto [filter, at] = filter_and_windows(call);
  return {conv(call[0].in_order(at.order), filter,
               {.strides = at.strides,
                .dilations = at.dilations,
                .padding = at.margins,
                .layout = at.layout,
                .groups = call.integer("group", 1),
                .bias = call.plain(2),
                .activation = call.node().activation,
                .precision = call.graph().store.precision}),
          at.order};
}

Value convolve_transposed(Call& call) {
  const auto [filter, at] = filter_and_windows(call);
  const std::vector<int64_t> extra = call.sizes("output_padding", at.count, 0);
  const std::vector<int64_t> wanted = call.sizes("output_shape", at.count, -1);
  Margins crops;
  Ints output_padding;
  // What no window reaches, and conv_transpose would refuse to add.
  Margins beyond = std::vector<Margin>(at.count + 2);
  for (int dim = 0; dim < at.count; ++dim) {
    const int64_t size = call[0].dim(2 + dim);
    const int64_t whole = (size - 1) * at.strides[dim] + at.span(dim) + extra[dim];
    auto [before, after] = wanted[dim] >= 0 ? at.shared_out(whole - wanted[dim])
                           : at.is_same()   ? at.shared_out(whole - size * at.strides[dim])
                                            : at.margins[dim];
    after -= extra[dim];
    crops.push_back({std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)});
    output_padding.push_back(std::min(crops[dim].after - after, at.strides[dim] - 1));
    beyond[1 + dim] = {crops[dim].before - before, crops[dim].after - after - output_padding[dim]};
  }
  Tensor y = conv_transpose(call[0].in_order(at.order), filter,
                            {.strides = at.strides,
                             .dilations = at.dilations,
                             .padding = crops,
                             .layout = at.layout,
                             .groups = call.integer("group", 1),
                             .output_padding = output_padding,
                             .precision = call.graph().store.precision});
  if (std::ranges::count(beyond, Margin()) < beyond.size()) y = pad(y, beyond);
  return {call.has(2) ? std::move(y) + call.plain(2) : y, at.order};
}

PoolOptions pool_options(const Call& call, const Windows& at) {
  const bool rounds_up = call.integer("ceil_mode", 0) != 0 && at.auto_pad == "NOTSET";
  return {.window = at.window,
          .strides = at.strides,
          .dilations = at.dilations,
          .padding = at.margins,
          .rounding = rounds_up ? Rounding::ceil : Rounding::floor,
          .layout = at.layout,
          .count_padding = call.integer("count_include_pad", 0) != 0};
}

Value max_pool_node(Call& call) {
  const Windows at(call, {});
  PoolOptions options = pool_options(call, at);
  options.nans = Nans::propagate;
  if (!call.wants(1)) return {max_pool(call[0].in_order(at.order), options), at.order};
  options.layout = "NC" + std::string("DHW").substr(3 - at.count);
  options.batch_in_index = true;
  const auto [values, indices] = max_pool_with_argmax(call.plain(0), options);
  call.give(1, indices);
  return values;
}

Value average_pool(Call& call) {
  const Windows at(call, {});
  return {avg_pool(call[0].in_order(at.order), pool_options(call, at)), at.order};
}

/// An average pool and then a 1×1 convolution, as in Inception. They commute, and the pool has less
/// to do once there are fewer channels.
Value narrow_then_pool(Call& call) {
  const Node& mixing = call.node().parts[1];
  const auto is_all = [](const auto& values, int64_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
  };
  Call pool = call.first_part();
  const Windows at(pool, {});
  const Ints dims = call[1].dims();
  if (dims.size() != at.count + 2 || !is_all(std::span(dims).subspan(2), 1) || dims[0] >= dims[1] ||
      dims[1] != call[0].dim(1) || !is_all(at.strides, 1) ||
      !is_all(mixing.attribute("strides").integers, 1) ||
      !is_all(mixing.attribute("pads").integers, 0) ||
      !is_all(mixing.attribute("group").integers, 1) ||
      (call.has(2) && call[2].dims() != Ints(dims[0]))) {
    return {};
  }
  Tensor y = avg_pool(conv(call[0].in_order(at.order), call[1].in_order(filter_order(dims.size())),
                           {.layout = at.layout, .precision = call.graph().store.precision}),
                      pool_options(pool, at));
  if (call.has(2)) y = std::move(y) + call.plain(2);
  return {mixing.activation == Activation::relu ? relu(std::move(y)) : y, at.order};
}

}  // namespace

Operators window_operators() {
#define SPOOL_WINDOWS "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations pads strides "
  return {
      {"AveragePool", "D", SPOOL_WINDOWS "kernel_shape! ceil_mode count_include_pad", average_pool},
      {"Conv", "DWw", SPOOL_WINDOWS "kernel_shape group", convolve},
      {"ConvTranspose", "DWw", SPOOL_WINDOWS "kernel_shape group output_padding output_shape",
       convolve_transposed},
      {"MaxPool", "D", SPOOL_WINDOWS "kernel_shape! ceil_mode storage_order=0", max_pool_node, 2},
      {"pooled_conv", "D*", "", narrow_then_pool},
  };
#undef SPOOL_WINDOWS
}

}  // namespace spool::importing
