// Where the elements of a convolution's two matrices lie. An element has an index, which is its row
// in the left matrix or its column in the right, and a term, which the product sums over. Each is
// turned into a place, and the two places add up to the element's.
#pragma once

#include <array>

#include "devices/cuda/kernels/pack.h"

namespace spool::cuda {

/// Offsets and coordinates stay below this, so the sum of any two places fits 32 bits.
inline constexpr int32_t far_outside = 1 << 30;

/// The left matrix, whose elements are gathered from images, and are 0 in their padding.
struct GatheredMatrix {
  struct Place {
    int32_t offset;
    int32_t row;
    int32_t column;
  };

  /// Reads a number as three digits, each of which takes steps of its own.
  struct Ruler {
    int32_t count;
    Divisor middle;
    Divisor inner;
    Place origin;
    std::array<Place, 3> steps;

    SPOOL_HD Place operator()(int32_t number) const {
      const bool exists = number < count;
      int32_t outer = exists ? number : 0;
      const int32_t last = inner.peel(outer);
      const int32_t between = middle.peel(outer);
      const auto along = [&](int32_t Place::* field) {
        return origin.*field + outer * steps[0].*field + between * steps[1].*field +
               last * steps[2].*field;
      };
      return {along(&Place::offset), exists ? along(&Place::row) : -far_outside,
              along(&Place::column)};
    }
  };

  const float* data;
  Ruler index;
  Ruler term;
  uint32_t height;
  uint32_t width;

  SPOOL_HD bool has(Place a, Place b) const {
    return static_cast<uint32_t>(a.row + b.row) < height &&
           static_cast<uint32_t>(a.column + b.column) < width;
  }
  SPOOL_HD static int32_t offset(Place a, Place b) { return a.offset + b.offset; }
};

/// The right matrix, which has no padding.
struct StridedMatrix {
  using Place = int32_t;

  /// Reads a number as two digits.
  struct Ruler {
    int32_t count;
    Divisor inner;
    std::array<int32_t, 2> steps;

    SPOOL_HD Place operator()(int32_t number) const {
      if (number >= count) return -far_outside;
      const int32_t last = inner.peel(number);
      return number * steps[0] + last * steps[1];
    }
  };

  const float* data;
  Ruler index;
  Ruler term;

  SPOOL_HD static bool has(Place a, Place b) { return a + b >= 0; }
  SPOOL_HD static int32_t offset(Place a, Place b) { return a + b; }
};

}  // namespace spool::cuda
