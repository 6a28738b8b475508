// Convolutions, pools and resizes, which ONNX has channels-first.
#include <limits>

#include "devices/kernels/pool.h"
#include "devices/kernels/resample.h"
#include "onnx/export/rule.h"

namespace spool::exporting {
namespace {

/// An op's windows. ONNX needs a batch axis, which Spool's layouts may lack.
struct Frame {
  explicit Frame(const Step& of) : step(of) {
    const int rank = step[0].rank();
    const auto is_idle = [&](int axis) {
      return step.sizes("input_size")[axis] == 1 && step.sizes("output_size")[axis] == 1 &&
             step.sizes("size")[axis] == 1;
    };
    const bool has_batch = rank == 5 || (rank > 2 && is_idle(4 - rank));
    count = has_batch ? rank - 2 : rank - 1;
    order = channels_first(count + 2);
    for (int dim = 0; dim < count; ++dim) {
      const Size reach = (of_dim("output_size", dim) - 1) * of_dim("stride", dim) +
                         (of_dim("size", dim) - 1) * of_dim("dilation", dim) + 1;
      before.push_back(of_dim("pad_before", dim).fixed());
      overhang.push_back((reach - before[dim] - of_dim("input_size", dim)).fixed());
    }
  }

  Size of_dim(const char* attribute, int dim) const {
    return step.sizes(attribute)[3 - count + dim];
  }
  Ints list(const char* attribute) const {
    const Ints all = step.integers(attribute);
    return std::span(all.end() - count, count);
  }
  std::vector<Setting> settings(const Ints& starts, const Ints& ends) const {
    Ints pads = starts;
    for (const int64_t end : ends) pads.push_back(std::max<int64_t>(end, 0));
    return {{"kernel_shape", list("size")},
            {"strides", list("stride")},
            {"dilations", list("dilation")},
            {"pads", pads}};
  }

  Sizes batched(Sizes dims) const {
    if (std::ssize(dims) == count + 1) dims.insert(dims.begin(), 1);
    return dims;
  }
  Symbol images(const Symbol& x) const {
    const Symbol whole = step.out.reshaped(x, batched(x.dims));
    return {step.out.in_order(whole, order), order, whole.dims, x.dtype};
  }
  Symbol as_output(const Name& y, const Symbol& form) const {
    return step.out.reshaped({y, order, batched(form.dims), form.dtype}, form.dims);
  }
  /// For each axis of the images.
  Sizes margins(const Ints& each_dim) const {
    Sizes all(count + 2);
    for (int dim = 0; dim < count; ++dim) all[1 + dim] = std::max<int64_t>(each_dim[dim], 0);
    return all;
  }
  const Step& step;
  int count;
  AxisOrder order;
  Ints before;
  /// How far the last window reaches beyond the input. It may stop short.
  Ints overhang;
};

/// As [out, in, spatial...].
Name filter_of(const Step& step) {
  const int rank = step[1].rank();
  return step.out.in_order(
      step[1],
      detail::with_axis_at(detail::with_axis_at(plain_order(rank), rank - 2, 0), rank - 1, 0));
}

/// A 1×1 convolution of channels-first images.
void write_mix_planes(Step& step) {
  step.give(step.out.node("Conv", {step.out.plain(step[0]), filter_of(step)}),
            plain_order(step[0].rank()));
}

void write_conv(Step& step) {
  const Frame frame(step);
  std::vector inputs = {frame.images(step[0]).name, filter_of(step)};
  if (step.inputs.size() == 3) inputs.push_back(step.out.plain(step[2]));
  std::vector<Setting> settings = frame.settings(frame.before, frame.list("pad_after"));
  settings.push_back({"group", step.integer("groups")});
  Name y = step.out.node("Conv", inputs, settings);
  if (step.integer("fuses_relu") != 0) y = step.out.node("Relu", {y});
  step.give(frame.as_output(y, step.result()));
}

void write_conv_input_grad(Step& step) {
  const Frame frame(step);
  Ints extra;
  Ints beyond;
  for (int dim = 0; dim < frame.count; ++dim) {
    extra.push_back(std::clamp<int64_t>(-frame.overhang[dim], 0, frame.list("stride")[dim] - 1));
    beyond.push_back(-frame.overhang[dim] - extra[dim]);
  }
  std::vector<Setting> settings = frame.settings(frame.before, frame.overhang);
  settings.insert(settings.end(), {{"group", step.integer("groups")}, {"output_padding", extra}});
  const Symbol x = frame.images(step[0]);
  const Symbol y = x.like(step.out.node("ConvTranspose", {x.name, filter_of(step)}, settings));
  Name whole = padded(step.out, y, Sizes(y.rank()), frame.margins(beyond)).name;
  if (step.inputs.size() == 3) whole = step.out.node("Add", {whole, frame.images(step[2]).name});
  step.give(frame.as_output(whole, step.result()));
}

// Padding takes the place of ceil_mode, about whose last window the runtimes disagree.
void write_max_pool(Step& step) {
  const Frame frame(step);
  Symbol x = frame.images(step[0]);
  const bool is_integer = !is_floating(x.dtype);
  if (is_integer) x = {step.out.cast(x.name, DType::f64), x.order, x.dims, DType::f64};
  const bool has_winners = step.integer("with_winners") != 0;
  bool is_wide = false;
  for (int dim = 0; dim < frame.count; ++dim)
    is_wide |= std::max(frame.before[dim], frame.overhang[dim]) >= frame.list("size")[dim];
  // ONNX Runtime takes no padding that is as wide as the window.
  const bool pads_apart = is_wide && !has_winners;
  if (pads_apart) {
    x = padded(step.out, x, frame.margins(frame.before), frame.margins(frame.overhang),
               -std::numeric_limits<double>::infinity());
  }
  const Ints none = std::vector(frame.count, 0);
  const std::vector<Name> y = step.out.nodes(
      "MaxPool", {x.name},
      pads_apart ? frame.settings(none, none) : frame.settings(frame.before, frame.overhang),
      has_winners ? 2 : 1);
  step.give(frame.as_output(is_integer ? step.out.cast(y[0], step[0].dtype) : y[0], step.result()));
  // From here on a winner is its index in the whole channels-first input.
  step.outputs[1].dtype = DType::i64;
  if (has_winners) step.give(frame.as_output(y[1], step.outputs[1]), 1);
}

void write_avg_pool(Step& step) {
  const Frame frame(step);
  Symbol x = frame.images(step[0]);
  std::vector<Setting> settings = frame.settings(frame.before, frame.overhang);
  if (step.integer("count_padding") != 0) {
    Ints uncounted;
    bool is_simple = true;
    for (int dim = 0; dim < frame.count; ++dim) {
      uncounted.push_back(frame.overhang[dim] - frame.list("pad_after")[dim]);
      is_simple &= uncounted[dim] <= 0 &&
                   std::max(frame.before[dim], frame.overhang[dim]) < frame.list("size")[dim];
    }
    if (!is_simple) {
      x = padded(step.out, x, frame.margins(frame.before), frame.margins(frame.list("pad_after")));
      settings = frame.settings(std::vector(frame.count, 0), uncounted);
    }
    settings.push_back({"count_include_pad", int64_t{is_simple}});
  }
  step.give(frame.as_output(step.out.node("AveragePool", {x.name}, settings), step.result()));
}

/// Turns winners into indices in the caller's layout, or back, by a table for one image.
void write_winner_index(Step& step) {
  Writer& out = step.out;
  if (step.integer("channel_window") != 1) step.refuse("across channels");
  const bool to_index =
      step.integer("direction") == static_cast<int64_t>(kernels::WinnerIndex::Direction::to_index);
  const Frame frame(step);
  const Sizes strides = step.sizes("input_strides");
  Sizes dims = {step.sizes("batch")[0]};
  Sizes output_strides = {step.sizes("output_strides")[0]};
  Tensor table = arange(step.integer("channels"), {.dtype = DType::i64}) * strides[4].fixed();
  for (int dim = 0; dim < frame.count; ++dim) {
    const Tensor places = arange(frame.list("input_size")[dim], {.dtype = DType::i64});
    table = unsqueeze(table, -1) + places * strides[4 - frame.count + dim].fixed();
    dims.push_back(frame.of_dim("output_size", dim));
    output_strides.push_back(step.sizes("output_strides")[4 - frame.count + dim]);
  }
  dims.push_back(step.sizes("channels")[0]);
  output_strides.push_back(step.sizes("output_strides")[4]);
  AxisOrder layout = plain_order(frame.count + 2);
  std::ranges::sort(layout, {}, [&](int64_t axis) { return -output_strides[axis].in(0); });
  table = flatten(table);
  const Name image = out.number(table.numel(), DType::i64);
  if (to_index) {
    const Name index = out.formula("Add(Gather(b,Mod(a,c)),Mul(Div(a,c),d))",
                                   {frame.images(step[0]).name, out.constant(table), image,
                                    out.number(strides[0].fixed(), DType::i64)},
                                   DType::i64);
    return step.give(out.reshaped(Symbol{index, frame.order, dims, DType::i64}.transposed(layout),
                                  step.result().dims));
  }
  const Symbol indices = out.reshaped(step[0], as_stored(dims, layout))
                             .transposed(detail::places_of(layout, plain_order(layout.size())));
  Sizes column(layout.size(), 1);
  column[0] = dims[0];
  const Name winners =
      out.formula("Add(Gather(b,Mod(a,c)),Mul(d,c))",
                  {out.in_order(indices, frame.order), out.constant(argsort(table)), image,
                   out.reshape(counting_to(out, dims[0]), column)},
                  DType::i64);
  step.outputs[0].dtype = DType::i64;
  step.give(frame.as_output(winners, step.result()));
}

void write_winner_route(Step& step) {
  Writer& out = step.out;
  const Frame frame(step);
  const Symbol& y = step.result();
  const auto flat = [&](int input) {
    return out.reshape(frame.images(step[input]).name, {product_of(step[input].dims)});
  };
  const bool to_input =
      step.integer("direction") == static_cast<int64_t>(kernels::WinnerRoute::Direction::to_input);
  const Name none = out.node("Expand", {out.number(0, y.dtype), out.sizes({product_of(y.dims)})});
  const Name routed =
      to_input ? out.node("ScatterElements", {none, flat(1), flat(0)}, {{"reduction", "add"}})
               : out.node("Gather", {flat(0), flat(1)});
  step.give(frame.as_output(out.reshape(routed, as_stored(frame.batched(y.dims), frame.order)), y));
}

/// [outer, axis, inner] of `x` as it lies.
Sizes around_axis(const Step& step) {
  const Sizes dims = as_stored(step[0].dims, step[0].order);
  const int64_t place = place_of(step[0].order, step.axis());
  return {product_of(std::span(dims).first(place)), dims[place],
          product_of(std::span(dims).subspan(place + 1))};
}

void give_in_place(Step& step, const Name& y) {
  step.give(step.out.reshape(y, as_stored(step.result().dims, step[0].order)), step[0].order);
}

void write_max_of_runs(Step& step) {
  const Sizes dims = around_axis(step);
  const int64_t window = step.integer("window");
  const Name runs = step.out.reshape(step.out.in_order(step[0], step[0].order),
                                     {dims[0] * dims[1] / window, window, dims[2]});
  const Name maxima =
      step.out.node("ReduceMax", {step.widened(runs, step[0].dtype), step.out.sizes({1})});
  give_in_place(step, step.narrowed(maxima, step[0].dtype));
}

void write_neighbours_mean(Step& step) {
  const Sizes dims = around_axis(step);
  const Name planes =
      step.out.reshape(step.out.in_order(step[0], step[0].order), {dims[0], 1, dims[1], dims[2]});
  const int64_t before = step.integer("before");
  const int64_t after = step.integer("after");
  give_in_place(step, step.out.node("AveragePool", {planes},
                                    {{"kernel_shape", Ints(before + 1 + after, 1)},
                                     {"pads", Ints(before, 0, after, 0)},
                                     {"count_include_pad", int64_t{1}}}));
}

/// Resize where the runtimes have it and agree on it, and otherwise a product with the op's matrix.
void write_resample(Step& step) {
  Writer& out = step.out;
  const Symbol& x = step[0];
  const Name values = out.in_order(x, x.order);
  const int64_t from = step.integer("from");
  const int64_t to = step.integer("to");
  const kernels::PixelPositions at = {step.integer("start"), step.integer("step"),
                                      step.integer("denominator")};
  const kernels::Resample kernel = {
      static_cast<kernels::ResampleFn>(step.integer("fn")),
      x.dtype,
      {1, from, 1},
      to,
      {at, step.integer("antialias") != 0, step.number("cubic_coefficient").real()},
      step.integer("adjoint") != 0,
      nullptr,
      nullptr};
  const int64_t place = place_of(x.order, step.axis());
  if (kernel.fn == kernels::ResampleFn::linear && !kernel.filter.antialias && !kernel.adjoint &&
      x.rank() == 4 && place >= 2 && to > 1) {
    const char* mode = at.start != 0     ? "half_pixel"
                       : at.step == from ? "asymmetric"
                                         : "align_corners";
    return step.give(
        out.node("Resize", {values, "", "", out.sizes(as_stored(step.result().dims, x.order))},
                 {{"mode", "linear"}, {"coordinate_transformation_mode", mode}}),
        x.order);
  }
  std::vector<double> weights(to * from);
  for (int64_t o = 0; o < to; ++o) {
    const kernels::ResampleMix mix(kernel, o);
    for (int64_t i = mix.inputs.first; i <= mix.inputs.last; ++i)
      weights[o * from + i] = mix.weight(i) / mix.total_weight();
  }
  const Tensor matrix = cast(tensor(weights, {to, from}), x.dtype);
  const bool is_last = place == x.rank() - 1;
  const Name map = out.constant(kernel.adjoint != is_last ? transpose(matrix) : matrix);
  if (is_last) return step.give(out.node("MatMul", {values, map}), x.order);
  give_in_place(step, out.node("MatMul", {map, out.reshape(values, around_axis(step))}));
}

}  // namespace

Rules window_rules() {
  return {
      {"avg_pool", write_avg_pool},
      {"conv", write_conv},
      {"conv_input_grad", write_conv_input_grad},
      {"max_of_runs", write_max_of_runs},
      {"max_pool", write_max_pool},
      {"max_pool_argmax", write_winner_index},
      {"max_pool_grad", write_winner_route},
      {"mix_planes", write_mix_planes},
      {"neighbours_mean", write_neighbours_mean},
      {"resample", write_resample},
  };
}

}  // namespace spool::exporting
