// What the tests of this folder share.
#pragma once

#include <spool/spool.h>

#include <cmath>

#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {

inline Tensor on_device(const Tensor& x) { return to(x, device_under_test()); }

inline Tensor counting(int64_t count) { return arange(count, {.dtype = DType::i64}); }

inline ParameterStore new_store(uint64_t seed = 0, DType dtype = DType::f32) {
  return ParameterStore({.dtype = dtype, .device = device_under_test(), .seed = seed});
}

/// What record_pytorch.py wrote.
inline const TensorMap& pytorch_values() {
  static const TensorMap values =
      load_safetensors(source_path("tests/nn/pytorch_values.safetensors"));
  return values;
}

/// What record_recipes.py wrote under `name`.
inline Tensor recipe_value(const std::string& name) {
  static const TensorMap values =
      load_safetensors(source_path("tests/nn/recipe_values.safetensors"));
  return values.at(name);
}

/// The `wave` of that script.
inline Tensor wave(int step) { return on_device(sin(cast(counting(19), DType::f64) + step)); }

inline Outcome have_same_bits(const TensorMap& actual, const TensorMap& expected) {
  if (actual.size() != expected.size()) return {"the numbers of tensors differ"};
  for (const auto& [name, value] : expected) {
    if (!actual.contains(name)) return {name + " is missing"};
    const Outcome outcome = has_same_bits(actual.at(name), value);
    if (!outcome) return {name + ": " + outcome.problem};
  }
  return {};
}

inline bool mentions(const std::string& text, const std::string& words) {
  return text.find(words) != std::string::npos;
}

}  // namespace spool::testing
