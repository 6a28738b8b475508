#include "ops/shared/examples.h"

#include <spool/arrange.h>
#include <spool/transforms.h>

#include "ops/arrange/strided.h"

namespace spool::detail {
namespace {

bool has_bit(unsigned bits, int index) { return index < 32 && (bits >> index & 1U) != 0; }

}  // namespace

Shape with_examples(int64_t count, const Shape& shape) {
  return shape.rank() < max_rank ? Shape(spliced(shape, 0, 0, count)) : Shape(count, shape.numel());
}

Examples::Examples(const Mapping& mapping, Inputs inputs, std::span<const TensorSpec> specs,
                   unsigned overwritable)
    : mapping_(mapping), originals_(inputs), specs_(specs), inputs_(inputs.size()) {
  for (int i = 0; i < input_count(); ++i) {
    inputs_[i] =
        is_mapped(i) ? Mapping::examples_of(inputs[i], has_bit(overwritable, i)) : inputs[i];
  }
}

bool Examples::maps_any(unsigned inputs) const {
  for (int i = 0; i < input_count(); ++i) {
    if (has_bit(inputs, i) && is_mapped(i)) return true;
  }
  return false;
}

Tensor Examples::take_all(int input) {
  return is_mapped(input) ? take(input)
                          : broadcast_to(take(input), with_examples(count(), shape(input)));
}

Tensor Examples::take_merged(int input, int axis) {
  const Ints dims = spliced(shape(input), axis, 1, count() * shape(input)[axis]);
  return reshape(move_axis(take_all(input), 0, axis), dims);
}

Tensor Examples::unmerged(Tensor merged, int axis, int output) const {
  return move_axis(reshape(std::move(merged), spliced(output_shape(output), axis, 0, count())),
                   axis, 0);
}

Tensor Examples::take_aligned(int input) {
  if (!is_mapped(input) || shape(input).rank() == output_shape().rank()) return take(input);
  Ints dims = count();
  for (int axis = -output_shape().rank(); axis < 0; ++axis)
    dims.push_back(axis < -shape(input).rank() ? 1 : shape(input)[axis]);
  return reshape(take(input), dims);
}

std::vector<Tensor> Examples::take_each(unsigned shared, bool as_rows) {
  std::vector<Tensor> inputs(input_count());
  for (int i = 0; i < input_count(); ++i) {
    inputs[i] = has_bit(shared, i) ? take(i) : as_rows ? take_merged(i, 0) : take_all(i);
  }
  return inputs;
}

void Examples::map(TensorsFunction plain) {
  VmapOptions options;
  for (int i = 0; i < input_count(); ++i)
    options.in_axes.push_back(is_mapped(i) ? std::optional(0) : unmapped);
  give(vmap([&](const std::vector<Tensor>& inputs) { return plain(inputs); }, options)(inputs_));
}

Tensor move_axis(Tensor x, int from, int to) {
  if (from == to) return x;
  Ints others;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) others.push_back(axis);
  }
  return transpose(x, spliced(others, to, 0, from));
}

Tensor draw_for_each_example(uint64_t since, const Shape& shape,
                             FunctionRef<Tensor(const Shape&)> draw) {
  const Mapping* const mapping = this_thread().mapping;
  if (!mapping || mapping->id() == since) return draw(shape);
  const ScopedValue outside(this_thread().mapping, mapping->enclosing());
  return mapping->wrap(draw_for_each_example(since, with_examples(mapping->count(), shape), draw),
                       shape);
}

}  // namespace spool::detail
