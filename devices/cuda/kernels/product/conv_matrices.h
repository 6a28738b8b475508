// A convolution as a product of two matrices that are never written out. An element has an index,
// which is its row in the left matrix or its column in the right, and a term, which the product
// sums over. Each leads to a place, and the two places add up to the element's.
#pragma once

#include <array>

#include "core/function_ref.h"
#include "devices/cuda/kernels/executor/block.h"
#include "devices/cuda/kernels/pack.h"
#include "devices/kernels/conv.h"

namespace spool::cuda {

/// Offsets and coordinates stay below this, so the sum of any two places fits 32 bits.
inline constexpr int32_t far_outside = 1 << 30;

struct PaddedPlace {
  int32_t offset;
  int32_t row;
  int32_t column;

  SPOOL_HD PaddedPlace operator+(PaddedPlace other) const {
    return {offset + other.offset, row + other.row, column + other.column};
  }
  SPOOL_HD PaddedPlace operator*(int32_t times) const {
    return {offset * times, row * times, column * times};
  }
};

/// Reads a number below `count` as three digits, each of which takes steps of its own.
template <class Place>
struct Ruler {
  int32_t count;
  Divisor middle;
  Divisor inner;
  Place origin;
  std::array<Place, 3> steps;

  /// With `is_even`, the ruler must have one digit and no origin, which saves two divisions.
  template <bool is_even = false>
  SPOOL_HD Place at(int32_t number) const {
    if constexpr (is_even) return steps[0] * number;
    const int32_t last = inner.peel(number);
    const int32_t between = middle.peel(number);
    return origin + steps[0] * number + steps[1] * between + steps[2] * last;
  }
};

/// The left matrix, whose elements are gathered from images, and are 0 in their padding.
struct GatheredMatrix {
  using Place = PaddedPlace;

  const float* data;
  Ruler<Place> index;
  Ruler<Place> term;
  uint32_t height;
  uint32_t width;

  template <bool>
  SPOOL_HD static Place place(const Ruler<Place>& ruler, int32_t number) {
    Place found = ruler.at(number < ruler.count ? number : 0);
    if (number >= ruler.count) found.row = -far_outside;
    return found;
  }
  SPOOL_HD bool has(Place place) const {
    return static_cast<uint32_t>(place.row) < height && static_cast<uint32_t>(place.column) < width;
  }
  SPOOL_HD static int32_t offset(Place place) { return place.offset; }
};

/// The right matrix. Only the terms of the input's gradient are uneven.
struct StridedMatrix {
  using Place = int32_t;

  const float* data;
  Ruler<Place> index;
  Ruler<Place> term;

  template <bool is_even>
  SPOOL_HD static Place place(const Ruler<Place>& ruler, int32_t number) {
    return number < ruler.count ? ruler.at<is_even>(number) : -far_outside;
  }
  SPOOL_HD static bool has(Place place) { return place >= 0; }
  SPOOL_HD static int32_t offset(Place place) { return place; }
};

struct ConvMatrices {
  GatheredMatrix left;
  StridedMatrix right;
  /// Where each row of the product starts in the result. It is even but for the input's gradient.
  Ruler<int32_t> rows;
};

/// In one or two dims. With groups, the left matrix still holds every channel.
bool suits_matrices(const kernels::Conv& kernel);

/// The input's gradient takes a product for each position within a stride, and the others one.
void for_each_product(const kernels::Conv& kernel,
                      detail::FunctionRef<void(const ConvMatrices&)> use);

}  // namespace spool::cuda
