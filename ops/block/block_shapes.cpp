// The shape rules of the block ops, for real calls and for inference.
#include <spool/shape_inference.h>

#include "ops/shared/layout_axes.h"

namespace spool {
namespace {

using detail::below;
using detail::fail;
using detail::known;

int64_t times_block(const char* op, int64_t dim, int64_t block) {
  int64_t product = unknown;
  if (known(dim, block) && __builtin_mul_overflow(dim, block, &product)) {
    fail(op, "the block is too large: {} times {} overflows", dim, block);
  }
  return product;
}

int64_t known_or(int64_t value, int64_t fallback) { return known(value) ? value : fallback; }

/// The checked arguments of space_to_batch or batch_to_space.
struct BatchBlocking {
  BatchBlocking(const char* op, const char* noun, const PartialShape& x, const BlockShape& block,
                const Margins& given);

  Ints sizes;
  Margins margins;
  int64_t known_volume = 1;  ///< The product of the sizes that are known.
  int64_t volume = 1;
  Ints dims;  ///< Empty if the rank is unknown.
};

/// A block's sizes; as many unknown ones as there could be if its length is unknown.
Ints block_sizes(const PartialShape& x, const BlockShape& block, const Margins& margins) {
  if (block.is_list() || known(block.sizes()[0])) return block.sizes();
  const bool counted = !margins.empty() && margins != unknown_margins;
  const int count = counted ? margins.size() : x.has_rank() ? x.rank() - 1 : 0;
  return detail::dims_of(PartialShape::unknown_rank(), count);
}

BatchBlocking::BatchBlocking(const char* op, const char* noun, const PartialShape& x,
                             const BlockShape& block, const Margins& given)
    : sizes(block_sizes(x, block, given)) {
  const bool is_square = !block.is_list() && known(block.sizes()[0]);
  const bool each_given = !given.empty() && given != unknown_margins;
  if (each_given && given.size() != sizes.size()) {
    fail(op, "block {} needs {} {}s, one for each of its dims, but {} were given", sizes,
         sizes.size(), noun, given.size());
  }
  if (is_square && x.has_rank() && x.rank() != 4) {
    fail(op, "an integer block needs an input of rank 4, not {}; give a list for other ranks", x);
  }
  if ((x.has_rank() ? x.rank() : max_rank) <= sizes.size()) {
    fail(op, "block {} needs an input of rank {} or more, not {}", sizes, sizes.size() + 1, x);
  }
  if (is_square && sizes[0] < 2) fail(op, "an integer block must be above 1, not {}", sizes[0]);
  for (int i = 0; i < sizes.size(); ++i) {
    if (below(sizes[i], 1)) fail(op, "block sizes must be positive, but one is {}", sizes[i]);
    known_volume = times_block(op, known_volume, known_or(sizes[i], 1));
    volume = times_block(op, volume, sizes[i]);
    margins.push_back(each_given ? given[i] : Margin(given.empty() ? 0 : unknown));
    for (const int64_t side : {margins[i].before, margins[i].after}) {
      if (below(side, 0)) fail(op, "a {} of {} on axis {} is negative", noun, side, i + 1);
    }
  }
  dims = detail::dims_of(x, is_square ? 4 : x.has_rank() ? x.rank() : 0);
}

/// The input's dims, after the checks that both depth ops make.
Ints depth_block_dims(const char* op, const detail::LayoutAxes& layout, const PartialShape& x,
                      int64_t block) {
  const Ints dims = layout.dims(op, "input", x);
  if (below(block, 1)) fail(op, "the block must be positive, not {}", block);
  return dims;
}

}  // namespace

PartialShape infer_space_to_batch(const PartialShape& x, const BlockShape& block,
                                  const Margins& paddings) {
  const char* const op = "space_to_batch";
  const BatchBlocking blocking(op, "padding", x, block, paddings);
  Ints dims = blocking.dims;
  if (dims.empty()) return PartialShape::unknown_rank();
  dims[0] = times_block(op, dims[0], blocking.volume);
  for (int axis = 1; axis <= blocking.sizes.size(); ++axis) {
    const int64_t size = blocking.sizes[axis - 1];
    const auto [before, after] = blocking.margins[axis - 1];
    int64_t padded = dims[axis];
    dims[axis] = unknown;
    if (!known(padded, size, before, after)) continue;
    if (__builtin_add_overflow(padded, before, &padded) ||
        __builtin_add_overflow(padded, after, &padded)) {
      fail(op, "padding ({}, {}) on axis {} is too large", before, after, axis);
    }
    if (padded % size != 0) {
      fail(op,
           "axis {} of {} has {} elements with its padding, which is not divisible by the block "
           "of {}; pad it by {} more",
           axis, x, padded, size, size - padded % size);
    }
    dims[axis] = padded / size;
  }
  return dims;
}

PartialShape infer_batch_to_space(const PartialShape& x, const BlockShape& block,
                                  const Margins& crops) {
  const char* const op = "batch_to_space";
  const BatchBlocking blocking(op, "crop", x, block, crops);
  Ints dims = blocking.dims;
  if (dims.empty()) return PartialShape::unknown_rank();
  if (known(dims[0]) && dims[0] % blocking.known_volume != 0) {
    fail(op, "the batch of {} is not divisible by {}, the product of the block's sizes", x,
         blocking.known_volume);
  }
  dims[0] = known(dims[0], blocking.volume) ? dims[0] / blocking.volume : unknown;
  for (int axis = 1; axis <= blocking.sizes.size(); ++axis) {
    const int64_t whole = times_block(op, dims[axis], blocking.sizes[axis - 1]);
    const auto [before, after] = blocking.margins[axis - 1];
    if (known(whole) && known_or(before, 0) > whole - known_or(after, 0)) {
      fail(op, "crops ({}, {}) on axis {} remove more than the {} elements there are",
           known_or(before, 0), known_or(after, 0), axis, whole);
    }
    dims[axis] = known(whole, before, after) ? whole - before - after : unknown;
  }
  return dims;
}

PartialShape infer_space_to_depth(const PartialShape& x, int64_t block,
                                  const DepthOptions& options) {
  const char* const op = "space_to_depth";
  const detail::LayoutAxes layout(options.layout);
  Ints dims = depth_block_dims(op, layout, x, block);
  for (int dim = 0; dim < layout.spatial_count(); ++dim) {
    int64_t& size = dims[layout.spatial(dim)];
    if (known(size, block) && size % block != 0) {
      fail(op, "input {} ({}) has {} along {}, which is not divisible by the block of {}", x,
           layout.letters(), size, layout.letter(dim), block);
    }
    size = known(size, block) ? size / block : unknown;
    dims[layout.channel()] = times_block(op, dims[layout.channel()], block);
  }
  return dims;
}

PartialShape infer_depth_to_space(const PartialShape& x, int64_t block,
                                  const DepthOptions& options) {
  const char* const op = "depth_to_space";
  const detail::LayoutAxes layout(options.layout);
  Ints dims = depth_block_dims(op, layout, x, block);
  int64_t volume = 1;
  for (int dim = 0; dim < layout.spatial_count(); ++dim) {
    volume = times_block(op, volume, block);
    dims[layout.spatial(dim)] = times_block(op, dims[layout.spatial(dim)], block);
  }
  int64_t& channels = dims[layout.channel()];
  if (known(channels, volume) && channels % volume != 0) {
    fail(op, "input {} ({}) has {} channels, which is not divisible by the {} elements of a block",
         x, layout.letters(), channels, volume);
  }
  channels = known(channels, volume) ? channels / volume : unknown;
  return dims;
}

}  // namespace spool
