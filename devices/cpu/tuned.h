// The tuned CPU kernels. Each returns the name of the path that it took, or kernels::declined.
#pragma once

#include "devices/backend.h"

namespace spool::cpu {

/// A family with no overload below has its portable kernel only.
template <class Descriptor>
kernels::Path run_tuned(const Descriptor& /*kernel*/) {
  return kernels::declined;
}

// Bound by arithmetic.
kernels::Path run_tuned(const kernels::Matmul& kernel);
kernels::Path run_tuned(const kernels::Conv& kernel);
/// Those two ignore `masked`. These run them, and put right what that spoils.
kernels::Path run_masked(const kernels::Matmul& matmul);
kernels::Path run_masked(const kernels::Conv& conv);
kernels::Path run_tuned(const kernels::Recurrence& kernel);
kernels::Path run_tuned(const kernels::RecurrenceGrad& kernel);
/// These decline if a result is not finite, since a weight of 0 may have met a NaN.
kernels::Path run_tuned(const kernels::Attention& attention);
kernels::Path run_tuned(const kernels::AttentionGrad& grad);

// Bound by memory.
kernels::Path run_tuned(const kernels::Fill& fill);
kernels::Path run_tuned(const kernels::Cast& cast);
kernels::Path run_tuned(const kernels::Unary& unary);
kernels::Path run_tuned(const kernels::Binary& binary);
kernels::Path run_tuned(const kernels::Select& select);
kernels::Path run_tuned(const kernels::Copy& copy);
kernels::Path run_tuned(const kernels::Reduce& reduce);
kernels::Path run_tuned(const kernels::Gather& gather);
kernels::Path run_tuned(const kernels::ScatterAdd& scatter);
kernels::Path run_tuned(const kernels::Softmax& softmax);
kernels::Path run_tuned(const kernels::SoftmaxGrad& grad);
kernels::Path run_tuned(const kernels::CrossEntropy& loss);
kernels::Path run_tuned(const kernels::Moments& moments);
kernels::Path run_tuned(const kernels::Normalize& norm);
kernels::Path run_tuned(const kernels::NormalizeGrad& grad);
kernels::Path run_tuned(const kernels::NormalizeRows& norm);
kernels::Path run_tuned(const kernels::NormalizeRowsGrad& grad);
kernels::Path run_tuned(const kernels::SumOfProducts& sum);
kernels::Path run_tuned(const kernels::MaxPool& pool);
kernels::Path run_tuned(const kernels::WinnerRoute& route);
kernels::Path run_tuned(const kernels::WinnerIndex& translation);
kernels::Path run_tuned(const kernels::AvgPool& pool);
kernels::Path run_tuned(const kernels::Resample& resample);
kernels::Path run_tuned(const kernels::Random& random);
kernels::Path run_tuned(const kernels::Update& update);
/// Declines unless each copy has the same number of short, contiguous rows.
kernels::Path copy_bands(const std::vector<kernels::Copy>& copies);
/// Declines unless there are several channels and each is a group of its own, with one output.
kernels::Path run_depthwise(const kernels::Conv& conv);

}  // namespace spool::cpu
