// Kernels that do the work of several others in one pass over memory, in f32 and f64. A backend may
// decline any of them, with the outputs half written, and the op then runs those others.
#pragma once

#include "devices/backend.h"
#include "devices/kernels/elementwise.h"

namespace spool::kernels {

/// Gives each row mean 0 and variance 1, and then scales and shifts each column.
struct NormalizeRows {
  /// Plain sums in a vector's lanes stay accurate up to this length.
  static constexpr int64_t longest_row = 16384;

  DType dtype;
  int64_t rows;
  int64_t length;
  double eps;
  const void* x;
  const void* scale;
  const void* bias;
  void* y;
};

struct NormalizeRowsGrad {
  NormalizeRows forward;  ///< Its `y` is null.
  const void* dy;
  void* dx;
  void* dscale;
  void* dbias;
};

/// A Binary of two contiguous operands, and then a Reduce that sums its result.
struct SumOfProducts {
  BinaryFn product;
  DType dtype;
  AxisExtents extents;
  const void* a;
  const void* b;
  void* y;
};

/// False if the backend declines.
template <class Descriptor>
bool try_launch(Device device, const Descriptor& descriptor) {
  const Path path = backend(device).run_shortcut(&descriptor);
  if (path) PathLog::record(path);
  return path != declined;
}

}  // namespace spool::kernels
