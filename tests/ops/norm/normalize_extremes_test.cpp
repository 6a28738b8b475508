// Norms and statistics of values that are huge, tiny, constant or not finite.
#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <cmath>

#include "ops/norm/batch_statistics.h"
#include "tests/ops/decomposition.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

void on_both_kernel_paths(Action action) {
  action();
  with_portable_kernels(action);
}

Tensor filled_like(const Tensor& x, int64_t count, double value) {
  return full(count, value, {.dtype = x.dtype(), .device = x.device()});
}

/// Each way to normalise the rows of a matrix, with scale 2 and bias 0.
std::vector<Function> row_norms(double eps) {
  const auto by_batch = [eps](const Tensor& x, int axis) {
    const int64_t rows = x.dim(axis);
    return batch_norm(x, filled_like(x, rows, 2), filled_like(x, rows, 0),
                      {.channel_axis = axis, .eps = eps});
  };
  return {[=](const Tensor& x) { return by_batch(x, 0); },
          [=](const Tensor& x) { return transpose(by_batch(transpose(x), 1)); },
          [=](const Tensor& x) {
            return layer_norm(x, filled_like(x, x.dim(1), 2), filled_like(x, x.dim(1), 0),
                              {.eps = eps});
          },
          [=](const Tensor& x) {
            return group_norm(x, 1, filled_like(x, x.dim(1), 2), filled_like(x, x.dim(1), 0),
                              {.eps = eps});
          }};
}

constexpr std::array<std::pair<DType, double>, 8> extreme_sizes = {{{DType::f32, 3e19},
                                                                    {DType::f32, 1e18},
                                                                    {DType::f32, 3e38},
                                                                    {DType::f32, 1e-30},
                                                                    {DType::f64, 1e153},
                                                                    {DType::f64, 1e200},
                                                                    {DType::f64, 1.7e308},
                                                                    {DType::f64, 1e-250}}};

TEST_CASE("a norm of a huge pair is 1 and -1") {
  on_both_kernel_paths([] {
    for (const auto& [dtype, size] : extreme_sizes) {
      if (size < 1) continue;
      CAPTURE(size);
      const Tensor x = placed(cast(tensor<double>({size, -size}, {1, 2}), dtype));
      for (const Function& norm : row_norms(1e-5)) CHECK(has_values(norm(x), {2, -2}));
    }
  });
}

TEST_CASE("with no eps, norms and their derivatives do not depend on the input's scale") {
  const auto check = [](DType dtype, double size, const Shape& shape) {
    INFO(size, " in ", to_string(shape));
    // Lopsided, so that x - mean can overflow. The first row stays ordinary.
    const Tensor base = placed(clamp(random_tensor(shape, 1, dtype, -1, 3), -1, 1));
    const Tensor sizes = concat({full({1, 1}, 1, {.dtype = dtype, .device = base.device()}),
                                 unsqueeze(filled_like(base, shape[0] - 1, size), 1)});
    const Tensor direction = placed_random(shape, 2, dtype);
    const Tolerance tolerance =
        dtype == DType::f32 ? Tolerance{1e-4, 2e-5} : Tolerance{1e-9, 1e-11};
    for (const Function& norm : row_norms(0)) {
      const Tensor x = base * sizes;
      CHECK(is_close(norm(x), norm(base), tolerance));
      CHECK(is_close(grad(norm, direction)(x) * sizes, grad(norm, direction)(base), tolerance));
      if (shape.numel() > 100 || size > 1e300 || (size > 1e38 && dtype == DType::f32)) continue;
      CHECK(is_close(jvp(norm, x, direction * sizes).second, jvp(norm, base, direction).second,
                     tolerance));
    }
  };
  on_both_kernel_paths([&] {
    for (const auto& [dtype, size] : extreme_sizes) {
      for (const Shape& shape : {Shape(4, 21), Shape(2, 4200), Shape(132, 24)})
        check(dtype, size, shape);
    }
  });
}

TEST_CASE("a norm of a constant is its bias, with a finite gradient, whatever eps") {
  on_both_kernel_paths([] {
    for (const auto& [dtype, size] : extreme_sizes) {
      for (const double eps : {0.0, 1e-50, 1e-5}) {
        INFO(size, " with eps ", eps);
        const Tensor x = placed(full({4, 7}, size, {.dtype = dtype}));
        for (const Function& norm : row_norms(eps)) {
          CHECK(is_close(norm(x), zeros_like(x), {}));
          CHECK(all(is_finite(grad(norm, placed_random({4, 7}, 1, dtype))(x))).item() == 1);
        }
      }
    }
  });
}

TEST_CASE("an eps too small for f32 still counts") {
  on_both_kernel_paths([] {
    const Tensor x = placed_floats({1e-25F, -1e-25F}, {1, 2});
    for (const Function& norm : row_norms(3e-50)) CHECK(has_values(norm(x), {1, -1}));
    const Tensor one = placed(ones(1));
    const auto inference = [&](double eps) {
      return batch_norm_inference(placed_floats({0, 1e-25F}, {2, 1}), one, one, 0 * one, 0 * one,
                                  {.eps = eps});
    };
    CHECK(has_values(inference(1e-50), {1, 2}));
    CHECK(has_values(inference(0), {1, INFINITY}));
  });
}

/// The gradients of a loss that uses only the outputs where `is_used`, and then their gradients.
std::vector<Tensor> masked_derivatives(const Function& f, const Tensor& is_used,
                                       const std::vector<Tensor>& inputs) {
  const Function first = grad(
      [&](const std::vector<Tensor>& at) { return sum(sin(where(is_used, f(at).front(), 0))); });
  const auto size = [&](const std::vector<Tensor>& at) {
    const std::vector<Tensor> gradients = first(at);
    return sum(square(gradients[0])) + sum(square(gradients[1]));
  };
  std::vector<Tensor> results = first(inputs);
  for (const Tensor& second : grad(size)(inputs)) results.push_back(second);
  return results;
}

/// A NaN or an infinity in x must change no derivative if the outputs that it spoils are unused.
void check_dropped(const Function& f, const Tensor& is_used, std::vector<Tensor> inputs) {
  const std::vector<Tensor> expected = masked_derivatives(f, is_used, inputs);
  for (const float bad : {NAN, INFINITY}) {
    inputs[0] = where(is_used, inputs[0], bad);
    const std::vector<Tensor> actual = masked_derivatives(f, is_used, inputs);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      INFO("derivative ", i, " with ", bad);
      CHECK(is_close(actual[i], expected[i], {1e-3, 1e-4}));
    }
  }
}

TEST_CASE("what a norm's loss does not use sends back no NaN") {
  using In = const Tensor&;
  on_both_kernel_paths([] {
    const std::vector<Tensor> inputs = {placed_random({5, 8}, 1, DType::f32),
                                        placed_random(8, 2, DType::f32),
                                        placed_random(8, 3, DType::f32)};
    const Tensor rows = placed(not_equal(reshape(arange(5), {5, 1}), 2));
    const Tensor channels = placed(not_equal(arange(8), 6));
    check_dropped([](In x, In s, In b) { return layer_norm(x, s, b); }, rows, inputs);
    check_dropped([](In x, In s, In b) { return group_norm(x, 2, s, b); },
                  logical_or(rows, placed(arange(8) < 4)), inputs);
    for (const Activation activation : {Activation::none, Activation::relu}) {
      check_dropped(
          [=](In x, In s, In b) { return batch_norm(x, s, b, {.activation = activation}); },
          channels, inputs);
      const auto inference = [=](In x, In s, In b) {
        return batch_norm_inference(x, s, b, s * b, square(b) + 1, {.activation = activation});
      };
      check_dropped(inference, logical_or(rows, channels), inputs);
    }
  });
}

TEST_CASE("a NaN that a norm's loss uses reaches the gradient") {
  on_both_kernel_paths([] {
    const Tensor x = placed_floats({1, NAN, 3, 4, 5, 7}, {2, 3});
    for (const Function& norm : row_norms(1e-5)) {
      CHECK(has_values(is_nan(grad(norm, ones_like(x))(x)), {1, 1, 1, 0, 0, 0}));
    }
  });
}

TEST_CASE("variance is right wherever its dtype can hold it") {
  on_both_kernel_paths([] {
    for (const auto& [dtype, size] : {std::pair{DType::f32, 1e19}, {DType::f64, 1e154}}) {
      const Tensor signs = placed(cast(tensor<float>({1, -1}), dtype));
      const Tensor wide = broadcast_to(signs * size, {500, 2});
      CHECK(has_values(variance(wide, {0, 1}, {.correction = 0}), {size * size}));
      const Tensor spike = pad(filled_like(signs, 1, 10 * size), {{0, 999}});
      CHECK(has_values(variance(spike), {size * size / 10}));
      CHECK(
          has_values(slice(grad([](Tensor x) { return variance(x); })(spike), 0, 1), {size / 50}));
      CHECK(has_values(variance(filled_like(signs, 7, size * size)), {0}));
    }
  });
}

TEST_CASE("batch norm of a batch's only part is batch norm") {
  const auto of_parts = [](Tensor x, Tensor scale, Tensor bias) {
    return detail::batch_norm_of_parts(x, scale, bias, {}, [](Tensor own) { return own; }).y;
  };
  for (const double size : {1.0, 3e19}) {
    check_decomposition(of_parts, [](Tensor x, Tensor s, Tensor b) { return batch_norm(x, s, b); },
                        {placed_random({9, 4}, 1, DType::f32) * size,
                         placed_random(4, 2, DType::f32), placed_random(4, 3, DType::f32)});
  }
}

TEST_CASE("running statistics ignore the whole of a batch that is not finite") {
  for (const int64_t channels : {1, 40, 5000}) {
    const Tensor one = placed(ones(channels));
    const auto blend = [&](const Tensor& mean, const Tensor& variance) {
      return stack(
          std::apply([](auto... each) { return std::vector{each...}; },
                     detail::blend_running_statistics({one, 2 * one}, {mean, variance}, 0.25, 8)));
    };
    CHECK(is_close(blend(5 * one, one), stack({2 * one, 3.5 * one})));
    const auto with_last = [&](float value) {
      return slice_update(one, filled_like(one, 1, value), channels - 1);
    };
    CHECK(is_close(blend(with_last(NAN), one), stack({one, 2 * one})));
    CHECK(is_close(blend(5 * one, with_last(INFINITY)), stack({one, 2 * one})));
    CHECK(is_close(blend(5 * one, with_last(3e38F)), stack({one, 2 * one})));
  }
}

}  // namespace
}  // namespace spool::testing
