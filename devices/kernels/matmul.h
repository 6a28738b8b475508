#pragma once

#include <spool/precision.h>

#include "core/elements.h"

namespace spool::kernels {

class KeptForms;

/// y[batch, m, n] = a[batch, m, k] * b[batch, k, n] + bias[n], then relu if asked, in f32 and f64.
/// No extent is 0.
struct Matmul {
  struct Operand {
    const void* data;
    bool transposed = false;   ///< Each matrix is stored with its two dims swapped.
    int64_t batch_stride = 0;  ///< In elements; 0 when one matrix serves the whole batch.
  };

  DType dtype;
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  Operand a;
  Operand b;
  void* y;
  const void* bias = nullptr;
  bool relu = false;
  /// A term with a factor of 0 is 0, whatever its other factor. For gradients: no bias or relu.
  bool masked = false;
  Precision precision = Precision::f32;  ///< How far f32 operands may be rounded.
  KeptForms* kept = nullptr;             ///< Those of `b`, if it will be used again.
};

}  // namespace spool::kernels
