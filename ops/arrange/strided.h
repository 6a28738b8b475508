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
};

/// The block of `whole` with extents `part` that begins at `starts`. No steps means steps of 1.
Selection block_of(const Shape& whole, const Shape& part, const Ints& starts,
                   const Ints& steps = {});

/// The selected elements of `x`, sharing its storage if they are consecutive. No tape sees it.
Tensor read_selection(const Tensor& x, const Selection& selection);

/// Writes `part` to the selected elements of `whole`. The strides must be positive.
void write_selection(void* whole, const Selection& selection, const Tensor& part);

/// The same for several selections at once, which may spare passes over the whole.
std::vector<Tensor> read_selections(const Tensor& x, std::span<const Selection> selections);
void write_selections(void* whole, std::span<const Selection> selections, Inputs parts);

/// Removes and returns what input 0's gradient has gathered so far, or an undefined tensor. A rule
/// that adds a small part to it in place keeps a loop over the parts linear, even one that reshapes
/// the whole each time.
Tensor take_gradient_so_far(Backward& call);

/// Makes output 0 start as a copy of input 0, at no cost when it has taken over that buffer.
void* output_over_first_input(Forward& call);

}  // namespace spool::detail
