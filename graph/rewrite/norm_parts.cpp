#include "graph/rewrite/norm_parts.h"

#include <cmath>
#include <optional>

#include "ops/shared/checks.h"

namespace spool::graph {
namespace {

constexpr int norm_inputs = detail::Normalization::dy;
constexpr int dscale_input = norm_inputs + 1;
constexpr int dbias_input = norm_inputs + 2;

}  // namespace

bool is_all_finite(const Tensor& x) {
  return detail::visit_float(x.dtype(), [&]<class T>(T) {
    int spoilt = 0;
    for (const T value : x.values<T>()) spoilt |= !std::isfinite(value);
    return spoilt == 0;
  });
}

void NormConcatOp::forward(Forward& call) const {
  auto* band = static_cast<std::byte*>(call.output_data());
  for (int i = 0; i < std::ssize(norms); ++i) {
    kernels::Normalize kernel =
        norms[i].kernel(detail::inputs_of(call).subspan(i * norm_inputs), band);
    kernel.wider_channels = call.output_spec().shape[-1];
    kernels::launch(call.device(), kernel);
    band += kernel.extents.length * size_of(kernel.dtype);
  }
}

kernels::NormalizeGrad NormSumsOp::kernel(const Forward& call, void* dx, void* dscale,
                                          void* dbias) const {
  return {norm.kernel(detail::inputs_of(call), nullptr),
          true,
          detail::data_of(call.input(detail::Normalization::dy)),
          dx,
          dscale,
          dbias};
}

void NormSumsOp::forward(Forward& call) const {
  kernels::launch(call.device(), kernel(call, nullptr, call.output_data(0), call.output_data(1)));
}

bool NormInputGradOp::has_finite_sums(Inputs inputs) {
  return is_all_finite(inputs[dscale_input]) && is_all_finite(inputs[dbias_input]);
}

void NormInputGradOp::forward(Forward& call) const {
  const auto given = [&](int input) {
    return const_cast<void*>(detail::data_of(call.input(input)));
  };
  kernels::NormalizeGrad grad =
      sums.kernel(call, call.output_data(), given(dscale_input), given(dbias_input));
  const auto [pixels, channels, inner] = grad.forward.extents;
  std::optional<detail::Scratch<double>> unused_sums;
  if (pixels < count || has_finite_sums(detail::inputs_of(call))) {
    grad.summed_over = count;
  } else {
    grad.dscale = unused_sums.emplace(2 * channels).data();
    grad.dbias = unused_sums->data() + channels;
  }
  kernels::launch(call.device(), grad);
}

}  // namespace spool::graph
