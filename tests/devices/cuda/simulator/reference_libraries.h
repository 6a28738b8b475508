// cuBLAS's and cuDNN's documented conventions as plain loops. They know nothing of Spool's layouts,
// and throw for arguments that the real libraries refuse or misread. Like those, they round each
// partial sum to the element's type.
#pragma once

#include "devices/cuda/kernels/product/libraries.h"

namespace spool::testing {

void reference_gemm(const cuda::Gemm& product);
void reference_convolution(const cuda::ConvProblem& problem, const cuda::ConvBuffers& buffers);

}  // namespace spool::testing
