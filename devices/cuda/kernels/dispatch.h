// Chooses the code for each kernel on a GPU. This folder is written as devices/portable is: nvcc
// compiles it for the module, and the C++ compiler for the tests' simulator.
#pragma once

#include <spool/precision.h>

#include "devices/cuda/kernels/product/libraries.h"
#include "devices/portable/portable.h"

namespace spool::cuda {

using portable::Executor;

kernels::Path run_kernel(const Executor& executor, Libraries& libraries, kernels::Kernel kernel);

/// For a Matmul or a Conv. TF32 rounds less than bf16 may.
template <class Product>
bool allows_tf32(const Product& product) {
  return product.dtype == DType::f32 &&
         (kernels::settings().tf32 || product.precision == Precision::bf16);
}

// Each of these returns the name of the path that it took, or kernels::declined.

kernels::Path run_library(const Executor& executor, Libraries& libraries,
                          const kernels::Matmul& kernel);
kernels::Path run_library(const Executor& executor, Libraries& libraries,
                          const kernels::Conv& kernel);

// But for the last two, the tuned bodies take 4-byte elements and index with 32 bits.

/// Four elements to each thread, in 16-byte accesses.
inline constexpr kernels::Path packed_path = "packed";
/// One element to each thread.
inline constexpr kernels::Path narrow_path = "narrow";

kernels::Path run_tuned(const Executor& executor, const kernels::Fill& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Unary& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Binary& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Copy& kernel);
kernels::Path run_tuned(const Executor& executor, const std::vector<kernels::Copy>& copies);
kernels::Path run_tuned(const Executor& executor, const kernels::Matmul& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Conv& kernel);
kernels::Path run_depthwise(const Executor& executor, const kernels::Conv& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::MaxPool& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::WinnerRoute& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::AvgPool& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Moments& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Normalize& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::NormalizeGrad& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::ScatterAdd& kernel);
kernels::Path run_tuned(const Executor& executor, const kernels::Update& kernel);

}  // namespace spool::cuda
