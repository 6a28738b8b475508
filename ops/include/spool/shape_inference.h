// The shape that a window or block op would give, without running it. These are the checks that
// real calls make, so they throw the same errors, as soon as what is known rules a call out.
// Besides dims, any number among the options may be `unknown`.
#pragma once

#include <spool/block.h>
#include <spool/conv.h>
#include <spool/pool.h>

namespace SPOOL_API spool {

/// A dim that is not known yet. Shape inference also takes it for an entry of a window, stride,
/// dilation, block or margin.
inline constexpr int64_t unknown = INT64_MIN;

/// What is known of a shape: `{unknown, 28, 28, 3}`, any Shape, or `PartialShape::unknown_rank()`.
class PartialShape {
 public:
  constexpr PartialShape() = default;
  PartialShape(const Shape& shape) : dims_(shape) {}
  /// Throws on a negative dim or an overflowing product, as Shape does.
  PartialShape(const Ints& dims);
  template <std::integral... Dims>
  PartialShape(Dims... dims) : PartialShape(Ints(dims...)) {}

  static PartialShape unknown_rank();

  bool has_rank() const { return has_rank_; }
  /// Throws unless the rank is known.
  int rank() const;
  /// One extent, or `unknown`; a negative axis counts from the end.
  int64_t operator[](int64_t axis) const { return has_rank_ ? dims_[axis] : unknown; }
  /// Whether the rank and every dim are known.
  bool is_known() const;
  /// Throws unless they are.
  Shape to_shape() const;
  /// Whether the same is known of both.
  bool operator==(const PartialShape&) const = default;

 private:
  Ints dims_;
  bool has_rank_ = true;
};

/// As "[?,28,28,3]", or "[...]" for an unknown rank.
std::string to_string(const PartialShape& shape);
std::ostream& operator<<(std::ostream& out, const PartialShape& shape);

/// Also the shape of both results of max_pool_with_argmax.
PartialShape infer_max_pool(const PartialShape& x, const PoolOptions& options);
PartialShape infer_avg_pool(const PartialShape& x, const PoolOptions& options);
PartialShape infer_conv(const PartialShape& x, const PartialShape& filter,
                        const ConvOptions& options = {});
PartialShape infer_conv_transpose(const PartialShape& x, const PartialShape& filter,
                                  const ConvTransposeOptions& options = {});

/// The first also serves max_pool_grad_with_argmax and max_unpool, with `x` as the input shape.
PartialShape infer_max_pool_grad(const PartialShape& x, const PartialShape& dy,
                                 const PoolOptions& options);
PartialShape infer_avg_pool_grad(const PartialShape& dy, const PartialShape& input_shape,
                                 const PoolOptions& options);
PartialShape infer_conv_input_grad(const PartialShape& filter, const PartialShape& dy,
                                   const PartialShape& input_shape,
                                   const ConvOptions& options = {});
PartialShape infer_conv_filter_grad(const PartialShape& x, const PartialShape& dy,
                                    const PartialShape& filter_shape,
                                    const ConvOptions& options = {});

/// Crops or paddings of which not even the number is known.
inline constexpr Margins unknown_margins = {unknown};

/// The block may be `{unknown, 2}`, or a bare `unknown` if not even its length is known.
PartialShape infer_space_to_batch(const PartialShape& x, const BlockShape& block,
                                  const Margins& paddings = {});
PartialShape infer_batch_to_space(const PartialShape& x, const BlockShape& block,
                                  const Margins& crops = {});
PartialShape infer_space_to_depth(const PartialShape& x, int64_t block,
                                  const DepthOptions& options = {});
PartialShape infer_depth_to_space(const PartialShape& x, int64_t block,
                                  const DepthOptions& options = {});

}  // namespace spool
