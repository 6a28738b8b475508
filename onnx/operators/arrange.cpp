// Operators that make shapes and ranges, or move elements in regular ways.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

int64_t clipped_place(int64_t at, int64_t size, int64_t low, int64_t high) {
  return std::max(low, std::min(at < 0 ? at + size : at, high));
}

int64_t product_of(const Ints& dims, int first, int last) {
  return Shape(std::span(dims.begin() + first, dims.begin() + last)).numel();
}

Value shape_of(Call& call) {
  const Ints dims = call.unmoved(0).dims();
  const int rank = dims.size();
  const int64_t start = clipped_place(call.integer("start", 0), rank, 0, rank);
  const int64_t end = clipped_place(call.integer("end", rank), rank, start, rank);
  return tensor(std::vector(dims.begin() + start, dims.begin() + end));
}

Value constant_of_shape(Call& call) {
  const Tensor& value = call.node().attribute("value").tensor;
  const Shape shape = call.integers("shape", 0);
  if (!value.defined()) return zeros(shape, {.dtype = call.graph().store.dtype});
  return broadcast_to(reshape(value, {}), shape);
}

Value range(Call& call) {
  const auto read = [&](int input) { return reshape(call.unmoved(input).stored, {}); };
  const Tensor start = read(0);
  const Tensor step = read(2);
  const double count = std::ceil((read(1) - start).item() / step.item());
  if (!(count < 0x1p53) || step.item() == 0)
    refuse("steps of {} never lead from {} to {}", step.item(), start.item(), read(1).item());
  const Tensor places = count_to(static_cast<int64_t>(std::max(count, 0.0)), start.device());
  return cast(places, start.dtype()) * step + start;
}

Value eye_like(Call& call) {
  const Value& x = call.unmoved(0);
  const int64_t number = call.integer("dtype", 0);
  const DType dtype = number == 0 ? x.dtype() : dtype_numbered(number);
  const Tensor all = ones(x.dims(), {.dtype = call.graph().working(dtype)});
  return tril(triu(all, call.integer("k", 0)), call.integer("k", 0));
}

Value reshape_node(Call& call) {
  Value& x = call[0];
  Ints dims = call.integers("shape", 1);
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 0 && call.integer("allowzero", 0) == 0) dims[axis] = x.dim(axis);
  }
  if (int64_t* const open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    *open = x.stored.numel() / std::max<int64_t>(Shape(dims).numel(), 1);
  }
  return x.reshaped(dims);
}

Value flatten_node(Call& call) {
  const Ints dims = call[0].dims();
  const int64_t given = call.integer("axis", 1);
  const int axis = given == dims.size() ? dims.size() : resolve(given, dims.size());
  return call[0].reshaped({product_of(dims, 0, axis), product_of(dims, axis, dims.size())});
}

Value squeeze_node(Call& call) {
  const Ints dims = call[0].dims();
  const Ints axes = call.axes(1, dims.size());
  Ints kept;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axes.empty() ? dims[axis] != 1 : std::ranges::count(axes, axis) == 0)
      kept.push_back(dims[axis]);
  }
  return call[0].reshaped(kept);
}

Value unsqueeze_node(Call& call) {
  const Ints dims = call[0].dims();
  const int rank = dims.size() + Ints(call.integers("axes", 1)).size();
  const Ints axes = call.axes(1, rank);
  Ints grown;
  for (int axis = 0, old = 0; axis < rank; ++axis)
    grown.push_back(std::ranges::count(axes, axis) > 0 ? 1 : dims[old++]);
  return call[0].reshaped(grown);
}

Value transpose_node(Call& call) {
  const Ints plain = plain_order(call[0].rank());
  Ints permutation = call.integers("perm");
  if (permutation.empty()) std::ranges::reverse(permutation = plain);
  if (!std::ranges::is_permutation(permutation, plain))
    refuse("perm {} does not list each axis of shape {} once", permutation, call[0].dims());
  return call[0].transposed(permutation);
}

Value expand(Call& call) {
  Value& x = call[0];
  Ints dims = padded_to_rank(call.integers("shape", 1), x.rank());
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (dims[axis] == 1) dims[axis] = x.dim(axis);
  }
  if (dims.size() > x.rank()) return broadcast_to(x.plain(), dims);
  return {broadcast_to(x.stored, as_stored(dims, x.order)), x.order};
}

Value tile(Call& call) {
  Value x = call[0];
  const Ints repeats = as_stored(call.sizes("repeats", x.rank(), 1, 1), x.order);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Ints dims = x.stored.shape();
    const Tensor once = unsqueeze(x.stored, axis);
    Ints repeated = once.shape();
    repeated[axis] = repeats[axis];
    dims[axis] = Shape(dims[axis], repeats[axis]).numel();
    x.stored = reshape(broadcast_to(once, repeated), dims);
  }
  return x;
}

Value concat_node(Call& call) {
  const int rank = call[0].rank();
  for (int i = 1; i < call.count(); ++i) {
    if (call[i].rank() != rank)
      refuse("shapes {} and {} differ in rank", call[0].dims(), call[i].dims());
  }
  const int axis = resolve(call.integer("axis", 0), rank);
  const Aligned parts(call);
  return {concat(parts.tensors, detail::place_of(parts.order, axis)), parts.order};
}

/// Attention takes q, k and v from the first axis of one tensor, which one move then serves.
void store_first_if_cut(Value& x, int64_t axis) {
  if (axis == 0 && x.rank() > 3 && x.order[0] != 0) x.plain();
}

Value split_node(Call& call) {
  Value& x = call[0];
  const int axis = resolve(call.integer("axis", 0), x.rank());
  const int64_t count = std::ssize(call.node().outputs);
  std::vector<int64_t> sizes = call.integers("split", 1);
  if (sizes.empty()) {
    const int64_t each = (x.dim(axis) + count - 1) / count;
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(std::clamp<int64_t>(x.dim(axis) - i * each, 0, each));
  }
  if (std::ssize(sizes) != count) refuse("it has {} outputs, but {} sizes", count, sizes.size());
  store_first_if_cut(x, axis);
  const std::vector<Tensor> parts = split_sizes(x.stored, sizes, x.places()[axis]);
  for (int i = 1; i < count; ++i) call.give(i, {parts[i], x.order});
  return {parts[0], x.order};
}

/// SequenceAt of a SplitToSequence, which is how PyTorch writes split and chunk.
Value part_of_split(Call& call) {
  const Value& x = call[0];
  const int axis = resolve(call.integer("axis", 0), x.rank());
  const int64_t size = x.dim(axis);
  std::vector<int64_t> sizes = call.integers("split", 1);
  if (!call.has(1) || call.unmoved(1).rank() == 0) {
    const int64_t each = call.integer("split", 1, 1);
    if (each < 1) refuse("it cannot split into parts of {}", each);
    sizes.assign(size / each, each);
    if (size % each != 0) sizes.push_back(size % each);
  }
  const auto is_misfit = [&](int64_t part) { return part < 0 || part > size; };
  const int64_t given = call.integer("position", 0, 2);
  const int64_t at = given < 0 ? given + std::ssize(sizes) : given;
  if (std::ranges::any_of(sizes, is_misfit) || std::reduce(sizes.begin(), sizes.end()) != size ||
      at < 0 || at >= std::ssize(sizes)) {
    refuse("its split of an axis of {} has no part {}", size, given);
  }
  const int64_t place = x.places()[axis];
  Ints starts = std::vector(x.rank(), 0);
  Ints stops = x.stored.shape();
  starts[place] = std::reduce(sizes.begin(), sizes.begin() + at);
  stops[place] = starts[place] + sizes[at];
  const Tensor part = slice(x.stored, starts, stops);
  if (call.has(1) || call.integer("keepdims", 1) != 0) return {part, x.order};
  return {squeeze(part, place), detail::without_axes(x.order, axis)};
}

Value slice_node(Call& call) {
  Value& x = call[0];
  const Ints starts = call.integers("starts", 1);
  const Ints ends = call.integers("ends", 2);
  Ints axes = call.axes(3, x.rank());
  if (axes.empty()) axes = plain_order(starts.size());
  const Ints steps = call.has(4) ? call.integers("steps", 4) : call.sizes("", axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    refuse("starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, axes, steps);
  if (axes.size() == 1) store_first_if_cut(x, axes[0]);
  Ints firsts = std::vector(x.rank(), 0);
  Ints stops = x.dims();
  Ints strides = std::vector(x.rank(), 1);
  Ints reversed;
  for (int i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const int64_t size = x.dim(axis);
    strides[axis] = std::abs(std::clamp(steps[i], -size - 1, size + 1));
    if (steps[i] >= 0) {
      firsts[axis] = starts[i];
      stops[axis] = ends[i];
      continue;
    }
    const int64_t high = clipped_place(starts[i], size, 0, size - 1);
    const int64_t below = clipped_place(ends[i], size, -1, size - 1);
    firsts[axis] = high - (high - below - 1) / strides[axis] * strides[axis];
    stops[axis] = high > below ? high + 1 : 0;
    reversed.push_back(x.places()[axis]);
  }
  const Tensor part = slice(x.stored, as_stored(firsts, x.order), as_stored(stops, x.order),
                            as_stored(strides, x.order));
  return {reversed.empty() ? part : flip(part, reversed), x.order};
}

/// Where each element of a padded axis comes from.
Tensor padding_sources(std::string_view mode, int64_t size, Margin margin) {
  if (size == 0) refuse("an empty axis cannot be padded in mode {}", mode);
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  std::vector<int64_t> sources;
  for (int64_t at = -margin.before; at < size + margin.after; ++at) {
    const int64_t phase = (at % period + period) % period;
    const int64_t folded = phase < size ? phase : period - phase;
    sources.push_back(mode == "edge" ? std::clamp<int64_t>(at, 0, size - 1) : folded);
  }
  return tensor(sources);
}

Value pad_node(Call& call) {
  Value x = call[0];
  const Ints axes = call.has(3) ? call.axes(3, x.rank()) : plain_order(x.rank());
  const std::vector<int64_t> pads = call.sizes("pads", 2 * axes.size(), 0, 1);
  Margins margins = std::vector<Margin>(x.rank());
  Ints firsts = std::vector(x.rank(), 0);
  Ints stops = x.stored.shape();
  for (int i = 0; i < axes.size(); ++i) {
    const int64_t place = x.places()[axes[i]];
    const Margin given(pads[i], pads[i + axes.size()]);
    margins[place] = {std::max<int64_t>(given.before, 0), std::max<int64_t>(given.after, 0)};
    firsts[place] = margins[place].before - given.before;
    // A crop that takes the whole axis goes on into the padding.
    if (stops[place] - firsts[place] + std::min<int64_t>(given.after, 0) < 0)
      margins[place] = {0, stops[place] + given.before + given.after};
    stops[place] = std::max<int64_t>(stops[place] + std::min<int64_t>(given.after, 0), 0);
  }
  if (std::ranges::any_of(pads, [](int64_t amount) { return amount < 0; }))
    x.stored = slice(x.stored, firsts, stops);
  const std::string_view mode = call.text("mode", "constant");
  if (mode == "constant") {
    const Scalar value =
        is_floating(x.dtype()) ? Scalar(call.real("value", 0, 2)) : call.integer("value", 0, 2);
    return {pad(x.stored, margins, value), x.order};
  }
  for (int place = 0; place < x.rank(); ++place) {
    if (margins[place] == Margin()) continue;
    const Tensor sources = padding_sources(mode, x.stored.dim(place), margins[place]);
    x.stored = take(x.stored, to(sources, call.device()), place);
  }
  return x;
}

Value triangle(Call& call) {
  const int64_t diagonal = call.integer("k", 0, 1);
  return (call.integer("upper", 1) != 0 ? triu : tril)(call.plain(0), diagonal);
}

template <Tensor (*move)(const Tensor&, int64_t, const DepthOptions&)>
Value move_blocks(Call& call) {
  if (call[0].rank() != 4) refuse("input {} must be [N, C, H, W]", call[0].dims());
  return {move(call[0].in_order(channels_last(4)), call.integer("blocksize", 0),
               {.channel_major = call.text("mode", "DCR") == "CRD"}),
          channels_last(4)};
}

}  // namespace

Operators arranging_operators() {
  return {
      {"Concat", "A*", "axis!", concat_node},
      {"ConstantOfShape", "S", "value", constant_of_shape},
      {"DepthToSpace", "A", "blocksize! mode=DCR|CRD", move_blocks<depth_to_space>},
      {"Expand", "AS", "", expand},
      {"EyeLike", "F", "dtype k", eye_like},
      {"Flatten", "A", "axis", flatten_node},
      {"Identity", "A", "", [](Call& call) { return call[0]; }},
      {"Pad", "Asss", "mode=constant|reflect|edge|wrap pads value", pad_node},
      {"Range", "SSS", "stash_type", range},
      {"Reshape", "AS", "allowzero", reshape_node},
      {"SequenceAt(SplitToSequence)", "AsS", "axis keepdims", part_of_split},
      {"Shape", "F", "start end", shape_of},
      {"Size", "F", "", [](Call& call) { return Value(scalar(call.unmoved(0).stored.numel())); }},
      {"Slice", "Assss", "starts ends axes", slice_node},
      {"SpaceToDepth", "A", "blocksize! mode=DCR|CRD", move_blocks<space_to_depth>},
      {"Split", "As", "axis split num_outputs", split_node, INT32_MAX},
      {"Squeeze", "As", "axes", squeeze_node},
      {"Tile", "AS", "", tile},
      {"Transpose", "A", "perm", transpose_node},
      {"Trilu", "Ds", "upper", triangle},
      {"Unsqueeze", "As", "axes", unsqueeze_node},
  };
}

}  // namespace spool::importing
