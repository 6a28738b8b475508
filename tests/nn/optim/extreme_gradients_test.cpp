// Clipping, scaling and optimiser steps on gradients whose squares are out of range.
#include <spool/spool.h>

#include <cmath>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

/// Two parameters, whose gradients are given.
struct GradientPair {
  ParameterStore store;
  Parameter a = store.root().parameter("a", 1, Init::constant(0));
  Parameter b = store.root().parameter("b", 1, Init::constant(0));
  Gradients gradients;

  GradientPair(DType dtype, double of_a, double of_b)
      : store({.dtype = dtype, .device = device_under_test()}) {
    gradients.set(a, full_like(a.value(), of_a));
    gradients.set(b, full_like(b.value(), of_b));
  }

  Outcome holds(double of_a, double of_b) const {
    return has_values(concat({gradients[a], gradients[b]}), {of_a, of_b}, {1e-5, 0});
  }
};

TEST_CASE("clip_norm and global_norm take finite gradients of any size") {
  struct Case {
    DType dtype;
    double size;
    double max_norm;
  };
  for (const auto& [dtype, size, max_norm] :
       {Case{DType::f32, 1e37, 1}, Case{DType::f32, 8e37, 1}, Case{DType::f32, 1e37, 1e-20},
        Case{DType::f32, 1e-25, 1e-30}, Case{DType::f64, 1e300, 1}, Case{DType::f64, 4e307, 1e-100},
        Case{DType::f64, 1e-250, 1e-280}}) {
    INFO(size, " to ", max_norm);
    GradientPair pair(dtype, 3 * size, -4 * size);
    const Tensor norm = cast(scalar(5 * size), dtype);
    CHECK(is_close(global_norm(pair.gradients), norm, {1e-6, 0}));
    CHECK(is_close(clip_norm(pair.gradients, max_norm), norm, {1e-6, 0}));
    CHECK(pair.holds(0.6 * max_norm, -0.8 * max_norm));
    clip_norm(pair.gradients, 2 * max_norm);
    CHECK(pair.holds(0.6 * max_norm, -0.8 * max_norm));
  }
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double max_norm : {0.0, 1.0}) {
      GradientPair pair(dtype, 0, 0);
      CHECK(clip_norm(pair.gradients, max_norm).item() == 0);
      CHECK(pair.holds(0, 0));
    }
    CHECK(std::isinf(global_norm(GradientPair(dtype, 1, INFINITY).gradients).item()));
    CHECK(std::isnan(global_norm(GradientPair(dtype, 1, NAN).gradients).item()));
  }
}

TEST_CASE("gradients can be scaled by a number that f32 cannot hold") {
  GradientPair pair(DType::f32, 1e30, 0);
  pair.gradients *= 1e-50;
  CHECK(pair.holds(1e-20, 0));
  pair.gradients *= 1e50;
  CHECK(pair.holds(1e30, 0));
  pair.gradients /= 1e50;
  CHECK(pair.holds(1e-20, 0));
  pair.gradients /= 1e-50;
  CHECK(pair.holds(1e30, 0));
}

/// The weights after steps whose gradients shrink from `size` to 1e-8 of it. One's gradient is 0.
Tensor weights_after_steps(Optimizer optimizer, DType dtype, double size) {
  const ParameterStore store({.dtype = dtype, .device = device_under_test()});
  const Parameter weights = store.root().parameter("weights", 37, Init::constant(1));
  for (int step = 0; step < 9; ++step) {
    const Tensor gradient = pad(random_tensor(36, step, DType::f64), {{1, 0}});
    Gradients gradients;
    gradients.set(weights,
                  to(cast(gradient * size * std::pow(0.1, step), dtype), device_under_test()));
    optimizer.step(gradients);
  }
  return weights.value();
}

TEST_CASE("with no eps, Adam and RMSprop take the same steps at any scale of the gradients") {
  const std::vector<Optimizer (*)()> makers = {
      []() -> Optimizer { return Adam({.learning_rate = 0.1, .eps = 0}); },
      []() -> Optimizer { return RMSprop({.learning_rate = 0.1, .alpha = 0.01, .eps = 0}); },
      []() -> Optimizer { return RMSprop({.momentum = 0.5, .eps = 0}); }};
  const auto check = [&] {
    for (const auto make : makers) {
      const Tensor expected = weights_after_steps(make(), DType::f64, 1);
      CHECK(has_values(slice(expected, 0, 1), {1}));
      for (const double size : {1e-25, 1e-15, 1e20, 1e24, 3e38}) {
        CAPTURE(size);
        CHECK(is_close(weights_after_steps(make(), DType::f32, size), cast(expected, DType::f32)));
      }
      for (const double size : {1e-250, 1e158, 1.7e308}) {
        CAPTURE(size);
        CHECK(is_close(weights_after_steps(make(), DType::f64, size), expected));
      }
    }
  };
  for_each_simd_target(check);
  with_portable_kernels(check);
}

TEST_CASE("with default options, huge gradients move f32 weights as they do f64 ones") {
  CHECK(is_close(weights_after_steps(AdamW(), DType::f32, 1e37),
                 cast(weights_after_steps(AdamW(), DType::f64, 1e37), DType::f32)));
}

}  // namespace
}  // namespace spool::testing
