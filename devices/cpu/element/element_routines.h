// The SIMD inner loops of the kernels that treat each element alike.
#pragma once

#include "devices/kernels/elementwise.h"
#include "devices/kernels/random.h"
#include "devices/kernels/update.h"

namespace spool::cpu {

/// An operand of a tile of rows. Strides count elements.
struct TileInput {
  const void* data;
  int64_t stride;  ///< 1, or 0 to repeat an element. Only a copy takes others.
  int64_t row_stride;
};

struct TileOutput {
  void* data;
  int64_t rows;
  int64_t count;  ///< Contiguous elements in each row.
  int64_t row_stride;
  bool stream;  ///< Write past the cache, and leave it to the caller to finish those stores.
};

/// What an array holds somewhere.
struct Specials {
  bool zero = false;
  bool spoilt = false;  ///< A NaN, an infinity, or a number that might round to one in bf16.
};

/// What integers have too. A routine is null where the portable kernel is left to serve.
struct NumberRoutines {
  using Map = void (*)(const void* x, void* y, int64_t count, bool stream);
  using Zip = void (*)(TileInput a, TileInput b, TileOutput y, double slope);

  Map (*unary)(kernels::UnaryFn fn);
  Zip (*binary)(kernels::BinaryFn fn);
  void (*select)(TileInput condition, TileInput a, TileInput b, TileOutput y);
  void (*copy_thin)(TileInput x, TileOutput y);  ///< For rows of up to `thin_side` elements.
};

struct ElementRoutines : NumberRoutines {
  // These two are the same in both tables.
  const NumberRoutines* (*of_number)(DType dtype);
  Map (*cast)(DType from, DType to);

  Specials (*find_specials)(const void* x, int64_t count);
  void (*bernoulli)(const kernels::Random& random, int64_t begin, int64_t end);
  void (*update)(const kernels::Update& update, const kernels::UpdateItem& item, int64_t begin,
                 int64_t end);

  // These only move bits, so they serve every dtype of the same size.
  void (*copy)(TileInput x, TileOutput y);
  /// For an `x` whose row stride is 1. It never streams. The leads are the distances in bytes to
  /// the next tiles.
  void (*transpose)(TileInput x, TileOutput y, int64_t x_lead, int64_t y_lead);
};

/// Null unless the CPU has SIMD and the dtype is f32 or f64.
const ElementRoutines* element_routines(DType dtype);

/// The same for f32 or f64, whichever is as large as `dtype`, and null if neither is.
inline const ElementRoutines* bit_routines(DType dtype) {
  if (size_of(dtype) < 4) return nullptr;
  return element_routines(size_of(dtype) == 4 ? DType::f32 : DType::f64);
}

}  // namespace spool::cpu
