// The optimisers' formulas on one element, for every kernel that runs kernels::Update.
#pragma once

#include <cmath>
#include <limits>

#include "devices/kernels/index.h"
#include "devices/kernels/update.h"

namespace spool::portable {

/// The numbers of one UpdateItem, rounded once to the parameter's type.
template <class T>
struct UpdateCoefficients {
  kernels::UpdateRule rule;
  bool nesterov;
  bool has_first;
  T rate, decay, l2, root_scale, eps;
  T momentum, one_minus_momentum;
  T smoothing, one_minus_smoothing;
};

template <class T>
UpdateCoefficients<T> update_coefficients(const kernels::Update& kernel,
                                          const kernels::UpdateItem& item) {
  return {.rule = kernel.rule,
          .nesterov = kernel.nesterov,
          .has_first = item.first != nullptr,
          .rate = static_cast<T>(item.rate),
          .decay = static_cast<T>(item.decay),
          .l2 = static_cast<T>(item.l2),
          .root_scale = static_cast<T>(item.root_scale),
          .eps = static_cast<T>(kernel.eps),
          .momentum = static_cast<T>(kernel.momentum),
          .one_minus_momentum = static_cast<T>(1 - kernel.momentum),
          .smoothing = static_cast<T>(kernel.smoothing),
          .one_minus_smoothing = static_cast<T>(1 - kernel.smoothing)};
}

/// A smaller second moment may have lost digits to underflow, unless eps outweighs it anyway.
template <class T>
SPOOL_HD T least_plain_square(T eps) {
  constexpr T least = std::numeric_limits<T>::min();
  return eps * eps < least ? least : T{0};
}

/// Adam's or RMSprop's quotient by way of square roots, which stay in range where squares do not.
template <class T>
SPOOL_HD T extreme_direction(const UpdateCoefficients<T>& c, T g, T& first, T& second) {
  const T before = second < 0 ? -second : std::sqrt(second);
  const T root = std::hypot(std::sqrt(c.smoothing) * before, std::sqrt(c.one_minus_smoothing) * g);
  const T square = root * root;
  const bool fits = square >= std::numeric_limits<T>::min() && std::isfinite(square);
  second = fits || root == 0 ? square : -root;
  if (c.rule == kernels::UpdateRule::adam)
    g = first = c.momentum * first + c.one_minus_momentum * g;
  const T divisor = c.rule == kernels::UpdateRule::rmsprop_tf ? std::hypot(root, std::sqrt(c.eps))
                                                              : root + c.eps / c.root_scale;
  return divisor == 0 ? T{0} : g / divisor / c.root_scale;
}

/// Advances the moments and returns the new parameter. A moment that the item lacks is ignored.
template <class T>
SPOOL_HD T update_element(const UpdateCoefficients<T>& c, T parameter, T gradient, T& first,
                          T& second) {
  if (c.rule == kernels::UpdateRule::average) {
    const T step = first + c.rate * (parameter - gradient - first);
    const T moved = parameter - step;
    first = std::isfinite(step) ? step - (parameter - moved) : T{0};
    return std::isfinite(step) ? moved : gradient;
  }
  const T g = c.l2 == 0 ? gradient : gradient + c.l2 * parameter;
  T direction = g;
  if (c.rule == kernels::UpdateRule::sgd) {
    if (c.has_first) {
      first = c.momentum * first + g;
      direction = c.nesterov ? g + c.momentum * first : first;
    }
  } else {
    const bool is_adam = c.rule == kernels::UpdateRule::adam;
    const bool is_tf = c.rule == kernels::UpdateRule::rmsprop_tf;
    const T square = c.smoothing * second + c.one_minus_smoothing * g * g;
    if (second >= 0 && square >= least_plain_square(c.eps) && std::isfinite(square)) {
      second = square;
      if (is_adam) first += c.one_minus_momentum * (g - first);
      direction = (is_adam ? first : g) /
                  (is_tf ? std::sqrt(square + c.eps) : std::sqrt(square) * c.root_scale + c.eps);
    } else {
      direction = extreme_direction(c, g, first, second);
    }
    if (is_tf && c.has_first) {
      first = c.momentum * first + c.rate * direction;
      return parameter - (c.decay == 0 ? first : first + c.decay * parameter);
    }
    if (!is_adam && c.has_first) direction = first = c.momentum * first + direction;
  }
  const T step = c.rate * direction;
  return parameter - (c.decay == 0 ? step : step + c.decay * parameter);
}

template <class T>
struct UpdateBody {
  UpdateCoefficients<T> coefficients;
  kernels::UpdateItem item;
  const kernels::IndexFault* fault = nullptr;

  SPOOL_HD void operator()(int64_t i) const {
    if (fault && fault->op) {
      static_cast<T*>(item.updated)[i] = static_cast<const T*>(item.parameter)[i];
      return;
    }
    T* const firsts = static_cast<T*>(item.first);
    T* const seconds = static_cast<T*>(item.second);
    T first = firsts ? firsts[i] : T{0};
    T second = seconds ? seconds[i] : T{0};
    static_cast<T*>(item.updated)[i] =
        update_element(coefficients, static_cast<const T*>(item.parameter)[i],
                       static_cast<const T*>(item.gradient)[i], first, second);
    if (firsts) firsts[i] = first;
    if (seconds) seconds[i] = second;
  }
};

}  // namespace spool::portable
