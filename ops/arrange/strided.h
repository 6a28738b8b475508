// Copies between a contiguous tensor and a strided selection of another's elements.
#pragma once

#include "core/elements.h"
#include "ops/shared/checks.h"

namespace spool::detail {

/// `shape` with `count` axes from `first` on replaced.
Ints spliced(const Shape& shape, int first, int count, const Ints& replacement);

Ints row_major_strides(const Shape& shape);

/// Element (i, j, ...) of the selection is at offset + i * strides[0] + j * strides[1] + ...
struct Selection {
  Shape shape;
  Ints strides;
  int64_t offset = 0;
  SPOOL_ATTRIBUTES(shape, strides, offset);

  /// The same elements of each of `count` tensors of shape `whole`.
  Selection of_each(int64_t count, const Shape& whole) const {
    Ints steps = whole.numel();
    for (const int64_t stride : strides) steps.push_back(stride);
    return {with_examples(count, shape), steps, offset};
  }
};

/// The block of `whole` with extents `part` that begins at `starts`. No steps means steps of 1.
Selection block_of(const Shape& whole, const Shape& part, const Ints& starts,
                   const Ints& steps = {});

/// Declares an output a view of input 0, if the selected elements are consecutive.
void view_selection(const Views& call, const Selection& selection, int output = 0);
/// Copies the selected elements of input 0 to output 0.
void read_selection(Forward& call, const Selection& selection);
/// The same for each output that is not a view. Several at once may spare passes over the whole.
void read_selections(Forward& call, std::span<const Selection> selections);

/// Writes `part` to the selected elements of `whole`. The strides must be positive.
void write_selection(void* whole, const Selection& selection, const Tensor& part);
void write_selections(void* whole, std::span<const Selection> selections, Inputs parts);

/// Removes and returns what input 0's gradient has gathered so far, or an undefined tensor. A rule
/// that adds a small part to it in place keeps a loop over the parts linear, even one that reshapes
/// the whole each time.
Tensor take_gradient_so_far(Backward& call);

/// Makes an output start as a copy of `x`, at no cost when it has taken over that buffer.
void* start_from(const Tensor& x, void* output);

}  // namespace spool::detail
