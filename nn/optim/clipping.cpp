#include <spool/arrange.h>
#include <spool/clipping.h>
#include <spool/math.h>
#include <spool/reduce.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/shared/checks.h"

namespace spool {
namespace {

/// `gradient` in a dtype that holds `number` to full precision, if there is one.
Tensor wide_enough_for(double number, const Tensor& gradient) {
  const bool fits =
      gradient.dtype() != DType::f32 || number == 0 || std::isnormal(static_cast<float>(number));
  return fits ? gradient : cast(gradient, DType::f64);
}

/// Whether a scalar is surely within a factor of `limit` of 1. Asking a GPU would wait for it,
/// and inside vmap it has no one value.
bool is_known_moderate(const Tensor& x, double limit) {
  return x.device().is_cpu() && !detail::TensorAccess::is_mapped(x) && x.item() >= 1 / limit &&
         x.item() <= limit;
}

/// A norm as the product of two f64 scalars, which may itself be out of range.
struct SplitNorm {
  Tensor unit;
  Tensor multiple;
};

SplitNorm split_norm(const Gradients& gradients, Device device) {
  const auto each = [&](const auto& measure) {
    std::vector<Tensor> results = {zeros({}, {.dtype = DType::f64, .device = device})};
    for (const auto& [parameter, gradient] : gradients) {
      if (gradient.numel() > 0) results.push_back(to(measure(cast(gradient, DType::f64)), device));
    }
    return stack(results);
  };
  // The square of any f32 fits in f64.
  const bool has_f64 = std::ranges::any_of(
      gradients, [](const auto& entry) { return entry.gradient.dtype() == DType::f64; });
  if (!has_f64 || device.is_cpu()) {
    Tensor norm = sqrt(sum(each([](const Tensor& g) { return sum(square(g)); })));
    if (!has_f64 || is_known_moderate(norm, 1e140)) return {ones_like(norm), norm};
  }
  using Limits = std::numeric_limits<double>;
  const Tensor unit = without_recording([&] {
    return clamp(max(each([](const Tensor& g) { return max(abs(g)); })), Limits::min(),
                 Limits::max());
  });
  const auto squares = [&](const Tensor& g) { return sum(square(g / to(unit, g.device()))); };
  return {unit, sqrt(sum(each(squares)))};
}

/// Norms take the first gradient's dtype and device.
TensorSpec norm_spec(const Gradients& gradients) {
  return gradients.size() == 0 ? scalar(0.0F).spec() : gradients.begin()->gradient.spec();
}

}  // namespace

Gradients& operator*=(Gradients& gradients, double factor) {
  detail::require_not_nan("Gradients", "the factor", factor);
  gradients.transform([factor](const Tensor& gradient) {
    return cast(wide_enough_for(factor, gradient) * factor, gradient.dtype());
  });
  return gradients;
}

Gradients& operator/=(Gradients& gradients, double divisor) {
  detail::require_not_nan("Gradients", "the divisor", divisor);
  if (divisor == 0) detail::fail("Gradients", "they cannot be divided by 0");
  gradients.transform([divisor](const Tensor& gradient) {
    return cast(wide_enough_for(divisor, gradient) / divisor, gradient.dtype());
  });
  return gradients;
}

Tensor global_norm(const Gradients& gradients) {
  const TensorSpec spec = norm_spec(gradients);
  const auto [unit, multiple] = split_norm(gradients, spec.device);
  return cast(unit * multiple, spec.dtype);
}

Tensor clip_norm(Gradients& gradients, double max_norm) {
  if (!(max_norm >= 0))
    detail::fail("clip_norm", "max_norm is {}, but must not be negative", max_norm);
  const TensorSpec spec = norm_spec(gradients);
  const auto [unit, multiple] = split_norm(gradients, spec.device);
  // PyTorch's guard against a norm of 0, shrunk so that it cannot outweigh a small `max_norm`.
  const double guard =
      std::max(1e-6 * std::min(max_norm, 1.0), std::numeric_limits<double>::denorm_min());
  // The factor may underflow where its square root does not.
  const Tensor root = minimum(std::sqrt(max_norm) / sqrt(unit) / sqrt(multiple + guard / unit), 1);
  const bool at_once = is_known_moderate(root, 1e15);
  const Tensor factor = at_once ? square(root) : root;
  gradients.transform([&](const Tensor& gradient) {
    const Tensor own = to(cast(factor, gradient.dtype()), gradient.device());
    return at_once ? gradient * own : gradient * own * own;
  });
  return cast(unit * multiple, spec.dtype);
}

}  // namespace spool
