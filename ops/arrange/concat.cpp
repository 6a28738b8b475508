// Joining tensors along an axis, and its adjoint.
#include <spool/arrange.h>

#include "devices/kernels/walk.h"
#include "ops/arrange/strided.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

/// The blocks of `whole` that have `sizes` entries of `axis`, one after another.
std::vector<Selection> bands_of(const Shape& whole, int axis, const std::vector<int64_t>& sizes) {
  const Ints strides = row_major_strides(whole);
  std::vector<Selection> bands;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    bands.push_back({spliced(whole, axis, 1, size), strides, start * strides[axis]});
    start += size;
  }
  return bands;
}

struct ConcatOp {
  static constexpr const char* name = "concat";
  static constexpr bool is_linear = true;
  int axis;
  SPOOL_ATTRIBUTES(axis);

  TensorSpec infer(Inputs parts) const {
    Ints dims = spliced(parts[0].shape(), axis, 1, 0);
    const Ints others = dims;
    for (const Tensor& part : parts) {
      require_same_dtype(name, parts[0], part);
      if (part.rank() != dims.size() || spliced(part.shape(), axis, 1, 0) != others) {
        fail(name, "shapes {} and {} must have one rank and agree in every axis but {}",
             parts[0].shape(), part.shape(), axis);
      }
      if (__builtin_add_overflow(dims[axis], part.dim(axis), &dims[axis]))
        fail(name, "the result's shape is too large");
    }
    return with_shape(parts[0].spec(), dims);
  }

  RowRule row_rule(Inputs /*parts*/) const { return rule_along(axis); }

  void forward(Forward& call) const {
    std::vector<int64_t> sizes(call.input_count());
    for (int i = 0; i < call.input_count(); ++i) sizes[i] = call.input(i).dim(axis);
    write_selections(call.output_data(), bands_of(call.output_spec().shape, axis, sizes),
                     inputs_of(call));
  }

  void batch(Examples& call) const { call.apply(ConcatOp{axis + 1}); }

  void backward(Backward& call) const {
    std::vector<int64_t> sizes(call.input_count());
    for (int i = 0; i < call.input_count(); ++i) sizes[i] = call.input_spec(i).shape[axis];
    std::vector<Tensor> gradients = split_sizes(call.grad(), sizes, axis);
    for (int i = 0; i < call.input_count(); ++i) call.add_gradient(i, std::move(gradients[i]));
  }
};

struct SplitOp {
  static constexpr const char* name = "split";
  static constexpr bool is_linear = true;
  int axis;
  std::vector<int64_t> sizes;
  SPOOL_ATTRIBUTES(axis, sizes);

  std::vector<TensorSpec> infer(Inputs inputs) const {
    const Tensor& x = inputs[0];
    std::vector<TensorSpec> specs;
    int64_t left = x.dim(axis);
    for (const int64_t size : sizes) {
      if (size < 0 || size > left) break;
      left -= size;
      specs.push_back(with_shape(x.spec(), spliced(x.shape(), axis, 1, size)));
    }
    if (left != 0 || specs.size() != sizes.size()) {
      fail(name, "the sizes must not be negative and must add up to {}, axis {} of shape {}",
           x.dim(axis), axis, x.shape());
    }
    return specs;
  }

  void view(const Views& call) const {
    const std::vector<Selection> bands = bands_of(call.inputs[0].shape(), axis, sizes);
    for (int i = 0; i < std::ssize(bands); ++i) view_selection(call, bands[i], i);
  }

  RowRule row_rule(Inputs inputs) const {
    const Shape& shape = inputs[0].shape();
    return rule_along(axis, kernels::extents_around(shape, axis, axis).outer > shape[0] ? 1 : 2);
  }

  void forward(Forward& call) const {
    read_selections(call, bands_of(call.input(0).shape(), axis, sizes));
  }

  void batch(Examples& call) const { call.apply(SplitOp{axis + 1, sizes}); }

  void backward(Backward& call) const {
    std::vector<Tensor> parts(sizes.size());
    for (int i = 0; i < call.output_count(); ++i) parts[i] = call.take_grad(i);
    call.add_gradient(0, concat(parts, axis));
  }
};

}  // namespace

OpTypes concat_ops() { return op_types<ConcatOp, SplitOp>(); }

}  // namespace detail

Tensor concat(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) detail::fail("concat", "it needs at least one tensor");
  return apply_op(detail::ConcatOp{detail::resolve_axis("concat", axis, parts.front().rank())},
                  parts);
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) detail::fail("stack", "it needs at least one tensor");
  const int inserted = detail::resolve_axis("stack", axis, parts.front().rank() + 1);
  std::vector<Tensor> layers;
  layers.reserve(parts.size());
  for (const Tensor& part : parts) {
    if (part.shape() != parts.front().shape()) {
      detail::fail("stack", "shapes {} and {} differ; use concat to join unequal parts",
                   parts.front().shape(), part.shape());
    }
    layers.push_back(unsqueeze(part, inserted));
  }
  return concat(layers, inserted);
}

std::vector<Tensor> split(const Tensor& x, int64_t count, int64_t axis) {
  const int64_t size = x.dim(detail::resolve_axis("split", axis, x.rank()));
  constexpr int64_t most_parts = int64_t{1} << 24;
  if (count < 1 || count > most_parts)
    detail::fail("split", "the count {} must be between 1 and {}", count, most_parts);
  if (size % count != 0) {
    detail::fail("split",
                 "axis {} of shape {} is not divisible into {} equal parts; use split_sizes", axis,
                 x.shape(), count);
  }
  return split_sizes(x, std::vector<int64_t>(count, size / count), axis);
}

std::vector<Tensor> split_sizes(const Tensor& x, const std::vector<int64_t>& sizes, int64_t axis) {
  return apply_op(detail::SplitOp{detail::resolve_axis("split", axis, x.rank()), sizes}, x);
}

}  // namespace spool
