// Ops that make or move elements.
#include "onnx/export/rule.h"

namespace spool::exporting {
namespace {

/// The op's Selection, as the start and the step along each axis of `whole`.
struct Block {
  Block(const Step& step, const Sizes& whole) : extents(step.sizes("shape")) {
    Size offset = step.sizes("offset")[0];
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      const Size stride = product_of(std::span(whole).subspan(axis + 1));
      starts.push_back(offset / stride);
      offset = offset - starts[axis] * stride;
      steps.push_back(step.sizes("strides")[axis] / stride);
      rest.push_back(whole[axis] - starts[axis] - extents[axis]);
    }
    const bool is_solid = std::ranges::count(steps, Size(1)) == std::ssize(steps);
    if (step.name != "slice" && !is_solid && product_of(extents) != 0) step.refuse("with steps");
  }

  Sizes extents;
  Sizes starts;
  Sizes steps;
  Sizes rest;
};

Name expanded(Writer& out, const Name& x, const Sizes& dims) {
  return out.node("Expand", {x, out.sizes(dims)});
}

void write_reshape(Step& step) {
  const Symbol& x = step[0];
  const Sizes& dims = step.result().dims;
  if (!x.with_columns || dims.size() < 3 || dims[0] != x.dims[0] || step.wanted[0] != 0 ||
      step.wanted == plain_order(step.wanted.size())) {
    return step.give(step.out.reshaped(x, dims));
  }
  const Name picked = x.with_columns(columns_in_order(dims, step.wanted));
  step.give(step.out.reshape(picked, as_stored(dims, step.wanted)), step.wanted);
}

void write_broadcast(Step& step) {
  if (step[0].dims == step.result().dims) return step.give(step[0]);
  const AxisOrder order = step[0].known.defined() ? step.wanted : step.shared_order();
  step.give(
      expanded(step.out, step.out.aligned(step[0], order), as_stored(step.result().dims, order)),
      order);
}

void write_full(Step& step) {
  const int64_t bits = step.integer("bits");
  const Name value = step.out.constant(detail::tensor_from_host(&bits, 1, step.result().dtype, {}));
  step.give(expanded(step.out, value, as_stored(step.result().dims, step.wanted)), step.wanted);
}

void write_flip(Step& step) {
  const Symbol& x = step[0];
  const Sizes places = sizes_of(detail::places_of(x.order, step.integers("axes")));
  if (places.empty()) return step.give(x);
  const Name back = step.out.sizes(Sizes(places.size(), -1));
  step.give(step.out.node("Slice", {step.out.in_order(x, x.order), back,
                                    step.out.sizes(Sizes(places.size(), -INT64_MAX)),
                                    step.out.sizes(places), back}),
            x.order);
}

void write_concat(Step& step) {
  const AxisOrder order = step.shared_order();
  std::vector<Name> parts(step.inputs.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = step.out.in_order(step[i], order);
  step.give(step.out.node("Concat", parts, {{"axis", place_of(order, step.axis())}}), order);
}

void write_split(Step& step) {
  const Symbol& x = step[0];
  if (step.outputs.size() == 1) return step.give(x);
  const std::vector<Name> parts = step.out.nodes(
      "Split", {step.out.in_order(x, x.order), step.out.sizes(step.sizes("sizes"))},
      {{"axis", place_of(x.order, step.axis())}}, static_cast<int>(step.outputs.size()));
  for (std::size_t i = 0; i < parts.size(); ++i) step.give(parts[i], x.order, i);
}

void write_slice(Step& step) {
  const Block block(step, step[0].dims);
  step.give(sliced(step.out, step[0], block.starts, block.extents, block.steps));
}

void write_pad(Step& step) {
  const Block block(step, step.result().dims);
  step.give(padded(step.out, step[0], block.starts, block.rest, step.number("value")));
}

void write_slice_update(Step& step) {
  Writer& out = step.out;
  const Block block(step, step[0].dims);
  const AxisOrder order = step.shared_order();
  const DType dtype = step[0].dtype;
  const Symbol inside = {
      expanded(out, out.number(true, DType::boolean), as_stored(block.extents, order)), order,
      block.extents, DType::boolean};
  const auto set_in = [&](const Symbol& x) {
    return out.in_order(padded(out, x, block.starts, block.rest), order);
  };
  const Name y = out.node("Where", {set_in(inside), step.widened(set_in(step[1]), dtype),
                                    step.widened(out.in_order(step[0], order), dtype)});
  step.give(step.narrowed(y, dtype), order);
}

void write_take(Step& step) {
  const Symbol& x = step[0];
  const int index_rank = step[1].rank();
  const AxisOrder order = index_rank > 1 ? plain_order(x.rank()) : x.order;
  step.give(step.out.node("Gather", {step.out.in_order(x, order), step.out.plain(step[1])},
                          {{"axis", place_of(order, step.axis())}}),
            index_rank == 0   ? detail::without_axes(order, step.axis())
            : index_rank == 1 ? order
                              : plain_order(step.result().rank()));
}

void write_scatter_add(Step& step) {
  Writer& out = step.out;
  const Symbol& x = step[0];
  Sizes dims = x.dims;
  Sizes along(x.rank(), 1);
  along[step.axis()] = dims[step.axis()] = product_of(step[1].dims);
  const Name places = out.in_order(out.reshaped(step[1], along), x.order);
  step.give(out.node("ScatterElements",
                     {out.in_order(x, x.order), expanded(out, places, as_stored(dims, x.order)),
                      out.in_order(out.reshaped(step[2], dims), x.order)},
                     {{"axis", place_of(x.order, step.axis())}, {"reduction", "add"}}),
            x.order);
}

void write_repeat(Step& step) {
  const Symbol& x = step[0];
  const Tensor places = arange(step.integer("from"), {.dtype = DType::i64});
  const Shape repeated(places.numel(), step.integer("to") / places.numel());
  const Name sources = step.out.constant(flatten(broadcast_to(unsqueeze(places, 1), repeated)));
  step.give(step.out.node("Gather", {step.out.in_order(x, x.order), sources},
                          {{"axis", place_of(x.order, step.axis())}}),
            x.order);
}

void write_depth_blocks(Step& step) {
  const AxisOrder order = channels_first(4);
  const int64_t block = step.integer("block");
  const bool is_channel_major = step.integer("channel_major") != 0;
  const Name x = step.out.in_order(step[0], order);
  if (step.name == "depth_to_space") {
    return step.give(
        step.out.node("DepthToSpace", {x},
                      {{"blocksize", block}, {"mode", is_channel_major ? "CRD" : "DCR"}}),
        order);
  }
  Name y = step.out.node("SpaceToDepth", {x}, {{"blocksize", block}});
  if (is_channel_major) {
    const Tensor channels =
        columns_in_order({1, block * block, step[0].dims[3].fixed()}, {0, 2, 1});
    y = step.out.node("Gather", {y, step.out.constant(channels)}, {{"axis", int64_t{1}}});
  }
  step.give(y, order);
}

/// One spatial dim at a time, from the last, moves its block to the front of the batch.
void write_batch_blocks(Step& step) {
  Writer& out = step.out;
  const Ints block = step.integers("block");
  const bool to_batch = step.name == "space_to_batch";
  Sizes before = step.sizes("before");
  Sizes after = step.sizes("after");
  for (Sizes* margins : {&before, &after}) {
    margins->insert(margins->begin(), 0);
    margins->resize(step[0].rank());
  }
  Symbol x = to_batch ? padded(out, step[0], before, after) : step[0];
  for (int i = 0; i < block.size(); ++i) {
    const int axis = to_batch ? block.size() - i : i + 1;
    const int64_t size = block[axis - 1];
    Sizes dims = x.dims;
    Sizes parted = dims;
    if (to_batch) {
      parted[axis] = dims[axis] = dims[axis] / size;
      dims[0] = dims[0] * size;
    } else {
      parted[0] = dims[0] = dims[0] / size;
      dims[axis] = dims[axis] * size;
    }
    const int from = to_batch ? axis + 1 : 0;
    parted.insert(parted.begin() + from, size);
    const Ints moves = detail::with_axis_at(plain_order(x.rank() + 1), from, axis + 1 - from);
    x = out.reshaped(out.reshaped(x, parted).transposed(moves), dims);
  }
  step.give(to_batch ? x : sliced(out, x, before, step.result().dims));
}

}  // namespace

Rules arranging_rules() {
  return {
      {"arange", [](Step& step) { step.give(counting_to(step.out, step.sizes("count")[0]), 0); }},
      {"batch_to_space", write_batch_blocks},
      {"broadcast_to", write_broadcast},
      {"concat", write_concat},
      {"depth_to_space", write_depth_blocks},
      {"flip", write_flip},
      {"full", write_full},
      {"pad", write_pad},
      {"repeat", write_repeat},
      {"reshape", write_reshape},
      {"scatter_add", write_scatter_add},
      {"slice", write_slice},
      {"slice_update", write_slice_update},
      {"space_to_batch", write_batch_blocks},
      {"space_to_depth", write_depth_blocks},
      {"split", write_split},
      {"take", write_take},
      {"transpose",
       [](Step& step) { step.give(step[0].transposed(step.integers("permutation"))); }},
  };
}

}  // namespace spool::exporting
