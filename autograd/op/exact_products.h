// Holds a thread's products to f32, whatever their options allow.
#pragma once

#include <spool/dtype.h>
#include <spool/precision.h>

#include <utility>

namespace spool::detail {

/// While it exists, no product of this thread rounds to bf16.
class ExactProducts {
 public:
  ExactProducts() = default;
  ExactProducts(const ExactProducts&) = delete;
  ExactProducts& operator=(const ExactProducts&) = delete;
  ~ExactProducts() { innermost() = enclosing_; }

  static bool is_on() { return innermost() != nullptr; }
  /// Whether some product asked to round.
  bool has_overruled() const { return has_overruled_; }

  /// What an op that keeps `wanted` tells its kernel.
  static Precision granted(Precision wanted, DType dtype) {
    if (wanted != Precision::bf16 || dtype != DType::f32) return Precision::f32;
    if (!innermost()) return wanted;
    innermost()->has_overruled_ = true;
    return Precision::f32;
  }

 private:
  static ExactProducts*& innermost() {
    thread_local constinit ExactProducts* pointer = nullptr;
    return pointer;
  }

  ExactProducts* enclosing_ = std::exchange(innermost(), this);
  bool has_overruled_ = false;
};

}  // namespace spool::detail
