// What Spool asks of cuBLAS and cuDNN, in those libraries' own terms. Tests answer with plain
// loops.
#pragma once

#include <array>
#include <compare>

#include "devices/kernels/conv.h"

namespace spool::cuda {

/// c[m, n] = op(a)[m, k] * op(b)[k, n] for each of `batch`. Every matrix is column-major.
struct Gemm {
  struct Input {
    bool transposed;
    const void* data;
    int64_t leading_dim;
    int64_t batch_stride;
  };

  DType dtype;
  bool tf32;
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  Input a;
  Input b;
  void* c;  ///< Packed.
};

/// A cross-correlation, without its pointers: all that a plan depends on. Of each array only the
/// entries for `spatial_rank` dims are used.
struct ConvProblem {
  /// Dims are listed N, C, spatial (a filter's K, C / groups, spatial), however they lie in memory.
  struct Array {
    std::array<int64_t, 5> dims{};
    std::array<int64_t, 5> strides{};

    auto operator<=>(const Array&) const = default;
  };

  kernels::ConvPass pass{};
  DType dtype{};
  bool tf32 = false;
  bool accumulate = false;
  int64_t alignment = 0;  ///< In bytes, of every pointer.
  int64_t spatial_rank = 0;
  Array x;
  Array w;
  Array y;
  std::array<int64_t, 3> pad_before{};
  std::array<int64_t, 3> pad_after{};
  std::array<int64_t, 3> strides{};
  std::array<int64_t, 3> dilations{};

  auto operator<=>(const ConvProblem&) const = default;
};

/// The pass says which one is written.
struct ConvBuffers {
  void* x;
  void* w;
  void* y;
};

class Libraries {
 public:
  virtual ~Libraries() = default;
  virtual void gemm(const Gemm& product) = 0;
  /// False, with nothing written, if no engine is both deterministic and precise enough.
  virtual bool convolve(const ConvProblem& problem, const ConvBuffers& buffers) = 0;
};

}  // namespace spool::cuda
