// Ops that move spatial blocks to and from the batch or the channels. They take any dtype and use
// TensorFlow's element order.
#pragma once

#include <spool/tensor.h>
#include <spool/window.h>

namespace SPOOL_API spool {

/// A list such as `{2, 3}` or `{2}` has a positive size for each of the M spatial dims of
/// [batch, M spatial dims, any further dims]. A bare integer such as `2` must be above 1, and
/// applies to both spatial dims of [batch, height, width, channels].
class BlockShape {
 public:
  constexpr BlockShape(int64_t size) : sizes_(size, size), is_list_(false) {}
  constexpr BlockShape(std::initializer_list<int64_t> sizes) : sizes_(sizes) {}
  template <detail::RangeOf<int64_t> Range>
  constexpr BlockShape(const Range& sizes) : sizes_(sizes) {}

  constexpr bool is_list() const { return is_list_; }
  /// One for each spatial dim.
  constexpr const Ints& sizes() const& { return sizes_; }
  constexpr Ints sizes() const&& { return sizes_; }

 private:
  Ints sizes_;
  bool is_list_ = true;
};

/// Pads the spatial dims with zeros, then moves each position within a block to its own run of the
/// batch. The block must divide each padded dim. `paddings` has a margin for each spatial dim, or
/// none. As a tensor it is i32 or i64 of shape [M, 2], and is read on the host.
Tensor space_to_batch(const Tensor& x, const BlockShape& block, const Margins& paddings = {});
Tensor space_to_batch(const Tensor& x, const BlockShape& block, const Tensor& paddings);

/// Undoes `space_to_batch`, and is its gradient. A crop may leave a dim empty.
Tensor batch_to_space(const Tensor& x, const BlockShape& block, const Margins& crops = {});
Tensor batch_to_space(const Tensor& x, const BlockShape& block, const Tensor& crops);

struct DepthOptions {
  detail::NamedFields named = {};
  Layout layout = {};
  /// Keeps each channel's block together along the depth, as PyTorch's pixel_shuffle does, in place
  /// of each position's channels.
  bool channel_major = false;
};

/// Moves blocks of `block` elements along every spatial dim into the channels, or back:
/// [N,H,W,C] to [N, H / block, W / block, C * block * block]. Sizes that do not divide are refused.
Tensor space_to_depth(const Tensor& x, int64_t block, const DepthOptions& options = {});
Tensor depth_to_space(const Tensor& x, int64_t block, const DepthOptions& options = {});

}  // namespace spool
