// NaN and infinity at masks, and sums that are finite only once divided.
#include <spool/spool.h>

#include <cfloat>
#include <cmath>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing::masking {
namespace {

using In = const Tensor&;
using Values = std::vector<double>;

Tensor on_device(In x) { return to(x, device_under_test()); }

/// `values` in each of enough rows for the tuned kernels to take them.
Tensor rows_of(const Values& values, DType dtype = DType::f32) {
  return on_device(broadcast_to(cast(tensor(values), dtype), {8, std::ssize(values)}));
}

Outcome has_rows(In actual, const Values& expected) {
  return is_close(actual, rows_of(expected, actual.dtype()));
}

void on_each_path(Action action) {
  for_each_simd_target(action);
  with_portable_kernels(action);
}

TEST_CASE("a dropped row of cross-entropy has a gradient of 0, and a used one of NaN") {
  on_each_path([] {
    const Tensor logits = on_device(tensor<float>({0, 0, -INFINITY, -INFINITY}, {2, 2}));
    const Tensor labels = on_device(tensor<int64_t>({0, 0}));
    const auto losses = [&](In x) {
      return cross_entropy(x, labels, {.reduction = Reduction::none});
    };
    const auto first = [&](In x) {
      return sum(where(on_device(tensor<bool>({true, false})), losses(x), 0));
    };
    CHECK(has_values(grad(first)(logits), {-0.5, 0.5, 0, 0}));
    CHECK(has_values(grad([&](In x) { return sum(losses(x)); })(logits), {-0.5, 0.5, NAN, NAN}));
  });
}

TEST_CASE("a NaN or infinite cotangent stops at the side that lost") {
  const auto labels = [] { return on_device(ones({8}, {.dtype = DType::i64})); };
  const std::vector<std::pair<std::string, Function>> masks = {
      {"relu", relu},
      {"leaky_relu", [](In x) { return leaky_relu(x, 0); }},
      {"silu", silu},
      {"gelu", gelu},
      {"clamp", [](In x) { return clamp(x, 0, 9); }},
      {"maximum", [](In x) { return maximum(x, 0); }},
      {"minimum", [](In x) { return minimum(0, -x); }},
      {"where", [](In x) { return where(x > 0, x, 0); }},
      {"a constant factor", [](In x) { return x * rows_of({0, 1, 1}); }},
      {"max", [](In x) { return max(x, 1); }},
      {"max_pool", [](In x) { return max_pool(unsqueeze(x, 2), {.window = 3, .layout = "NWC"}); }},
      {"logsumexp", [](In x) { return logsumexp(x, 1); }},
      {"softmax", [](In x) { return softmax(x); }},
      {"softmax of columns", [](In x) { return softmax(transpose(x), 0); }},
      {"cross_entropy", [&](In x) { return cross_entropy(x, labels()); }},
      {"cross_entropy of probabilities", [](In x) { return cross_entropy(x, rows_of({0, 1, 0})); }},
  };
  on_each_path([&] {
    for (const auto& mask : masks) {
      for (const double cotangent : {NAN, INFINITY}) {
        INFO(mask.first, " of ", cotangent);
        const auto [y, pullback] = vjp(mask.second, rows_of({-INFINITY, 2, 1}));
        const Tensor dx = pullback(full_like(y, cotangent));
        CHECK(has_rows(slice(dx, {0, 0}, {8, 1}), {0}));
        CHECK(has_rows(cast(is_finite(slice(dx, {0, 1}, {8, 2})), DType::f32), {0}));
      }
    }
  });
}

TEST_CASE("dropout drops a NaN or an infinity like any other value, both ways") {
  on_each_path([] {
    for (const double rate : {0.5, 1.0}) {
      const auto drop = [&](In x) { return dropout(x, rate, Generator(1)); };
      const Tensor plain = rows_of({1, 1, 1});
      const Tensor special = rows_of({NAN, INFINITY, -INFINITY});
      const Tensor expected = where(drop(plain) > 0, special, 0);
      CHECK(is_close(drop(special), expected));
      CHECK(is_close(grad(drop, special)(plain), expected));
    }
  });
}

TEST_CASE("a gate that is shut passes no infinity, and a plain product does") {
  on_each_path([] {
    const Tensor x = rows_of({-INFINITY, INFINITY, NAN});
    for (const Function& gate : {Function(silu), Function(gelu)}) {
      CHECK(has_rows(gate(x), {0, INFINITY, NAN}));
      CHECK(has_rows(grad(gate, ones_like(x))(x), {0, 1, NAN}));
    }
    CHECK(has_rows(leaky_relu(x, 0), {0, INFINITY, NAN}));
    CHECK(has_rows(x * 0, {NAN, NAN, NAN}));
    CHECK(has_rows(matmul(x, on_device(zeros({3, 1}))), {NAN}));
    const Tensor wider = resize_bilinear(unsqueeze(x, 2), 5,
                                         {.layout = "NWC", .alignment = PixelAlignment::corners});
    CHECK(has_rows(squeeze(wider, 2), {-INFINITY, NAN, INFINITY, NAN, NAN}));
  });
}

TEST_CASE("a NaN that is used reaches the weights' gradient") {
  const std::vector<Function> activations = {relu, [](In y) { return leaky_relu(y, 0); },
                                             [](In y) { return clamp(y, 0, 6); },
                                             [](In y) { return maximum(y, 0); }};
  on_each_path([&] {
    for (const Function& activation : activations) {
      const auto loss = [&](In w) { return sum(activation(matmul(rows_of({NAN, 1}), w))); };
      CHECK(has_values(grad(loss)(on_device(ones({2, 2}))), {NAN, NAN, 8, 8}));
    }
    const Tensor nans = rows_of({NAN, NAN});
    CHECK(has_rows(grad([&](In x) { return maximum(x, nans); }, nans)(rows_of({1, 2})), {0, 0}));
  });
}

struct Product {
  std::string label;
  Function f;
  Shape x;
  Shape weights;
};

std::vector<Product> products() {
  const auto convolution = [](const ConvOptions& options) {
    return [=](In x, In w) { return conv(x, w, options); };
  };
  const auto branches = [](In x, In w) { return conv(x, w) + conv(x, w + 2) + conv(x, w * 3); };
  return {
      {"linear", [](In x, In w) { return linear(x, w); }, {4, 70}, {70, 37}},
      {"batches", matmul, {4, 19, 20}, {4, 20, 21}},
      {"strided", convolution({.strides = 2, .padding = 1}), {4, 7, 6, 3}, {3, 3, 3, 20}},
      {"depthwise", convolution({.padding = 1, .groups = 8}), {4, 5, 5, 8}, {3, 3, 1, 8}},
      {"volumes",
       convolution({.strides = 2, .padding = 1, .layout = "NDHWC"}),
       {4, 3, 4, 5, 2},
       {2, 3, 2, 2, 4}},
      {"planes", convolution({.layout = "NCHW"}), {4, 3, 9, 9}, {1, 1, 3, 5}},
      {"tall", convolution({}), {4, 66, 3, 4}, {3, 3, 4, 4}},
      {"branches", branches, {4, 5, 5, 4}, {3, 3, 4, 4}},
      {"transposed",
       [](In x, In w) { return conv_transpose(x, w, {.strides = 2}); },
       {4, 3, 3, 5},
       {3, 3, 4, 5}},
  };
}

/// `x` with `value` all over one index of an axis.
Tensor with_part(In x, int axis, int64_t index, double value) {
  Ints along(std::vector<int64_t>(x.rank(), 1));
  along[axis] = x.dim(axis);
  const Tensor places = cast(arange(x.dim(axis)), DType::i64);
  return where(on_device(reshape(equal(places, index), along)), value, x);
}

/// Spoils one index of an axis of one factor, and zeroes the cotangent wherever that reaches.
void check_dropped_part(const Product& product, int factor, int axis, double value) {
  INFO(product.label, ", factor ", factor, " holds ", value);
  const std::vector clean = {on_device(random_tensor(product.x, 1)),
                             on_device(random_tensor(product.weights, 2))};
  std::vector spoilt = clean;
  spoilt[factor] = with_part(clean[factor], axis, 2, value);
  const auto [outputs, pullback] = vjp(product.f, spoilt);
  const Tensor noise = on_device(random_tensor(outputs[0].shape(), 3));
  const std::vector dy = {where(is_finite(outputs[0]), noise, 0)};
  const std::vector<Tensor> expected = vjp(product.f, clean).second(dy);
  const std::vector<Tensor> actual = pullback(dy);
  for (const int i : {0, 1}) CHECK(is_close(actual[i], expected[i], {1e-4, 1e-3}));
  CHECK_FALSE(all(is_finite(pullback(std::vector{noise})[1 - factor])).item<bool>());
}

TEST_CASE("a dropped sample or channel adds nothing to a product's gradients") {
  on_each_path([] {
    for (const Product& product : products()) {
      check_dropped_part(product, 0, 0, NAN);
      check_dropped_part(product, 0, 0, -INFINITY);
      const int outputs_from_end = product.label == "transposed" ? 2 : 1;
      check_dropped_part(product, 1, product.weights.rank() - outputs_from_end, NAN);
    }
  });
}

TEST_CASE("a dropped sample adds nothing to a large convolution's gradients" *
          doctest::test_suite("full size")) {
  const auto same = [](In x, In w) { return conv(x, w, {.padding = Padding::same}); };
  check_dropped_part({"large", same, {8, 32, 32, 32}, {3, 3, 32, 64}}, 0, 0, NAN);
}

TEST_CASE("a repair leaves the NaNs that are used") {
  on_each_path([] {
    const Tensor x = on_device(tensor<float>({NAN, 1, 2, 3}, {2, 2}));
    const Tensor dy = on_device(tensor<float>({0, 1, 1, 1}, {2, 2}));
    const Values expected = {2, NAN, 3, 4};
    CHECK(has_values(grad([&](In w) { return matmul(x, w); }, dy)(ones_like(x)), expected));
    CHECK(has_values(
        conv_filter_grad(reshape(x, {1, 1, 2, 2}), reshape(dy, {1, 1, 2, 2}), {1, 1, 2, 2}),
        expected));
  });
}

TEST_CASE("a mean of the largest numbers is finite") {
  on_each_path([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const double large = 0.75 * (dtype == DType::f32 ? FLT_MAX : DBL_MAX);
      const Tensor x = full({2, 6, 6, 4}, large, {.dtype = dtype, .device = device_under_test()});
      for (const Tensor& y :
           {mean(x), mean(x, 3), mean(x, {0, 2}), global_avg_pool(x), avg_pool(x, {.window = 3}),
            avg_pool(x, {.window = 6}), adaptive_avg_pool(x, 4)}) {
        CHECK(is_close(y, full_like(y, large)));
      }
    }
    CHECK(has_values(sum(rows_of({3e38, -3e38})), {0}));
    CHECK(has_values(sum(rows_of({3e38, 1}), 0), {INFINITY, 8}));
    const Tensor labels = on_device(zeros({8}, {.dtype = DType::i64}));
    CHECK(has_values(cross_entropy(rows_of({0, -3e38, -3e38}), labels, {.label_smoothing = 0.1}),
                     {2e37}));
  });
}

TEST_CASE("an option that the dtype cannot hold is refused") {
  const Tensor x = ones({2});
  CHECK_REFUSED(leaky_relu(x, 1e39), "leaky_relu", "slope", "f32");
  CHECK_REFUSED(huber_loss(x, x, {.delta = 1e-50}), "huber_loss", "delta", "f32");
  const Tensor wide = cast(x, DType::f64);
  CHECK(has_values(leaky_relu(-wide, 1e39), {-1e39, -1e39}));
  CHECK(has_values(huber_loss(wide, -wide, {.delta = 1e-50}) * 1e50, {2}));
}

}  // namespace
}  // namespace spool::testing::masking
