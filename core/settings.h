// Checks on the numbers in options structs.
#pragma once

#include <cmath>

#include "core/fail.h"

namespace spool::detail {

inline void require_at_least(std::string_view subject, const char* name, int64_t value,
                             int64_t least) {
  if (value < least) fail(subject, "{} is {}, but must be at least {}", name, value, least);
}

inline void require_not_negative(std::string_view subject, const char* name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail(subject, "{} is {}, but must be finite and not negative", name, value);
  }
}

inline void require_fraction(std::string_view subject, const char* name, double value) {
  if (!(value >= 0 && value <= 1)) fail(subject, "{} is {}, but must be in [0, 1]", name, value);
}

inline void require_not_nan(std::string_view subject, const char* name, double value) {
  if (std::isnan(value)) fail(subject, "{} is NaN, but must be a number", name);
}

}  // namespace spool::detail
