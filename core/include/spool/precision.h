#pragma once

#include <spool/error.h>

#include <cstdint>

namespace SPOOL_API spool {

/// How far a convolution or matrix product of f32 tensors may round its operands, and those of its
/// gradients. Tensors and sums stay f32, and f64 ignores it. docs/precision.md has the details.
enum class Precision : uint8_t {
  f32,
  /// To 8 significant bits, where the hardware makes that faster.
  bf16,
};

}  // namespace spool
