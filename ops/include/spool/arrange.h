// Ops that move elements without changing them. They take any dtype, and axes may be negative.
// An axis that is out of range, or repeated in a list, is refused.
#pragma once

#include <spool/fill.h>
#include <spool/margins.h>

namespace SPOOL_API spool {

/// Shares storage. One entry may be -1, for whatever is left.
Tensor reshape(Tensor x, const Ints& shape);
/// Merges the axes from `first_axis` on: `flatten(images, 1)` keeps the batch.
Tensor flatten(Tensor x, int64_t first_axis = 0);
/// Removes an axis of extent 1, or inserts one.
Tensor squeeze(Tensor x, int64_t axis);
Tensor unsqueeze(Tensor x, int64_t axis);

/// Axis i of the result is axis `permutation[i]` of `x`. Without one, the axes are reversed.
Tensor transpose(const Tensor& x);
Tensor transpose(const Tensor& x, const Ints& permutation);
/// Reverses the order along each of `axes`.
Tensor flip(const Tensor& x, const Ints& axes);
/// Repeats `x` along new leading axes and those of extent 1. It copies.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// Joins one or more tensors that agree in dtype, rank and every other axis.
Tensor concat(const std::vector<Tensor>& parts, int64_t axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int64_t axis = 0);
/// Into `count` equal parts, or into parts of the given sizes. They must cover the axis exactly.
std::vector<Tensor> split(const Tensor& x, int64_t count, int64_t axis = 0);
std::vector<Tensor> split_sizes(const Tensor& x, const std::vector<int64_t>& sizes,
                                int64_t axis = 0);

/// As NumPy's `x[start:stop:step]` on the leading axes, with positive steps: a negative position
/// counts from the end, and one past the end is clipped. A contiguous part shares storage.
Tensor slice(const Tensor& x, const Ints& starts, const Ints& stops, const Ints& steps = {});
/// `x` with `update` written over the block that begins at `starts`, which must lie within `x`.
Tensor slice_update(Tensor x, const Tensor& update, const Ints& starts);
/// One margin for each axis, none negative.
Tensor pad(const Tensor& x, const Margins& paddings, Scalar value = 0);

/// As NumPy's take: `axis` is replaced by the shape of the integer `indices`, which may repeat. An
/// index outside [0, extent) is refused; on a GPU, when a value is next read back.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);
/// As NumPy's take_along_axis, or PyTorch's gather: y[i,j] = x[i, indices[i,j]] for axis 1. The
/// indices have the rank of `x` and broadcast with it on the other axes, and are checked as above.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis);
/// The adjoint of `take`: `x` with `updates` added at `indices`. Repeats add up in order, and in
/// f64 if they are floats.
Tensor scatter_add(Tensor x, const Tensor& indices, const Tensor& updates, int64_t axis = 0);
/// Appends an axis of `classes` with a 1 at each integer label, which is checked as an index is.
Tensor one_hot(const Tensor& labels, int64_t classes, DType dtype = DType::f32);

/// Keeps the elements of each matrix in the last two axes that are on and below, or on and above, a
/// diagonal. The rest become 0, even a NaN. Diagonal 1 is the first above the main one.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);

struct SortOptions {
  detail::NamedFields named = {};
  bool descending = false;
};

struct TopKOptions {
  detail::NamedFields named = {};
  /// If false, the smallest, in ascending order.
  bool largest = true;
};

struct SortResult {
  Tensor values;
  /// i64: where each value was along the axis.
  Tensor indices;
};

/// Stable in both directions: equal elements keep their order. NaN is larger than all else, and -0
/// equals 0. A value's gradient goes back to where it was.
SortResult sort(const Tensor& x, int64_t axis = -1, const SortOptions& options = {});
/// The indices alone.
Tensor argsort(const Tensor& x, int64_t axis = -1, const SortOptions& options = {});
/// The first `k` of a descending sort, at less cost. `k` is from 0 to the extent of the axis.
SortResult top_k(const Tensor& x, int64_t k, int64_t axis = -1, const TopKOptions& options = {});

/// 0, 1, ... up to `count` - 1. It is f32 unless told otherwise, as every new tensor is. A dtype
/// that cannot hold them all exactly is refused: f32 ends at 2^24.
Tensor arange(int64_t count, const TensorOptions& options = {});
/// `count` evenly spaced values, with both ends included. An integer dtype truncates the exact
/// values toward 0. An end that the dtype cannot reach is refused.
Tensor linspace(Scalar first, Scalar last, int64_t count, const TensorOptions& options = {});
/// The identity matrix, [size, size].
Tensor eye(int64_t size, const TensorOptions& options = {});

}  // namespace spool
