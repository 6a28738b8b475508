#include "ops/arrange/strided.h"

#include "devices/kernels/copy.h"

namespace spool::detail {
namespace {

/// Operand 0 is the selection, and operand 1 its contiguous counterpart.
kernels::Walk<2> selection_walk(const Selection& selection) {
  const Ints contiguous = row_major_strides(selection.shape);
  kernels::Walk<2> walk;
  for (int axis = 0; axis < selection.shape.rank(); ++axis) {
    walk.append(selection.shape[axis], {selection.strides[axis], contiguous[axis]});
  }
  return walk;
}

bool is_consecutive(const Selection& selection) {
  const kernels::Walk<2> walk = selection_walk(selection);
  return walk.rank == 0 || (walk.rank == 1 && walk.strides[0][0] == 1);
}

kernels::Copy copy_out(const Tensor& x, const Selection& selection, void* part) {
  const auto* first =
      static_cast<const std::byte*>(data_of(x)) + selection.offset * size_of(x.dtype());
  return {x.dtype(), selection_walk(selection), first, part};
}

kernels::Copy copy_into(void* whole, const Selection& selection, const Tensor& part) {
  kernels::Walk<2> walk = selection_walk(selection);
  for (auto& strides : walk.strides) std::swap(strides[0], strides[1]);
  auto* first = static_cast<std::byte*>(whole) + selection.offset * size_of(part.dtype());
  return {part.dtype(), walk, data_of(part), first};
}

}  // namespace

Ints spliced(const Shape& shape, int first, int count, const Ints& replacement) {
  Ints dims;
  for (int axis = 0; axis < first; ++axis) dims.push_back(shape[axis]);
  for (const int64_t dim : replacement) dims.push_back(dim);
  for (int axis = first + count; axis < shape.rank(); ++axis) dims.push_back(shape[axis]);
  return dims;
}

Ints row_major_strides(const Shape& shape) {
  Ints strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Selection block_of(const Shape& whole, const Shape& part, const Ints& starts, const Ints& steps) {
  Selection selection{part, row_major_strides(whole)};
  for (int axis = 0; axis < whole.rank(); ++axis) {
    selection.offset += starts[axis] * selection.strides[axis];
    // A step that is never taken may be of any size.
    if (!steps.empty() && part[axis] > 1) selection.strides[axis] *= steps[axis];
  }
  return selection;
}

void view_selection(const Views& call, const Selection& selection, int output) {
  if (selection.shape.numel() > 0 && is_consecutive(selection)) {
    call.declare(output, call.inputs[0], selection.offset);
  }
}

void read_selection(Forward& call, const Selection& selection) {
  kernels::launch(call.device(), copy_out(call.input(0), selection, call.output_data()));
}

void read_selections(Forward& call, std::span<const Selection> selections) {
  std::vector<kernels::Copy> copies;
  for (int i = 0; i < std::ssize(selections); ++i) {
    if (selections[i].shape.numel() == 0 || is_consecutive(selections[i])) continue;
    copies.push_back(copy_out(call.input(0), selections[i], call.output_data(i)));
  }
  kernels::launch_copies(call.device(), copies);
}

void write_selection(void* whole, const Selection& selection, const Tensor& part) {
  if (part.numel() > 0) kernels::launch(part.device(), copy_into(whole, selection, part));
}

void write_selections(void* whole, std::span<const Selection> selections, Inputs parts) {
  std::vector<kernels::Copy> copies;
  for (size_t i = 0; i < selections.size(); ++i) {
    if (parts[i].numel() > 0) copies.push_back(copy_into(whole, selections[i], parts[i]));
  }
  kernels::launch_copies(parts[0].device(), copies);
}

void* start_from(const Tensor& x, void* output) {
  if (output != data_of(x)) write_selection(output, {x.shape(), row_major_strides(x.shape())}, x);
  return output;
}

}  // namespace spool::detail
