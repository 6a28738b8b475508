#include <spool/spool.h>

#include "core/memory/memory.h"
#include "tests/graph/forced.h"

namespace spool::testing::attending {
namespace {

constexpr double hidden = -HUGE_VAL;

Tensor here(const Tensor& x) { return to(x, device_under_test()); }

/// The result, and the gradients for a fixed cotangent.
Tensors both_passes(const Function& f, const Tensors& inputs) {
  auto [results, pullback] = vjp(f, inputs);
  const Tensors gradients = pullback(Tensors{sample(results[0].shape(), 9, results[0].dtype())});
  results.insert(results.end(), gradients.begin(), gradients.end());
  return results;
}

/// Each call drops the same weights.
Function attention_with(const AttentionOptions& options) {
  return [=](const Tensor& q, const Tensor& k, const Tensor& v) {
    AttentionOptions own = options;
    own.generator = Generator(7);
    return scaled_dot_product_attention(q, k, v, own);
  };
}

/// The textbook's formula, for queries that each see a key.
Function textbook(int64_t heads, const Tensor& bias) {
  return [=](const Tensor& q, const Tensor& k, const Tensor& v) {
    const auto apart = [&](const Tensor& x, const Ints& order) {
      return transpose(reshape(x, {x.dim(0), x.dim(1), heads, -1}), order);
    };
    const Tensor scores =
        matmul(apart(q, {0, 2, 1, 3}), apart(k, {0, 2, 3, 1})) / std::sqrt(q.dim(2) / heads);
    const Tensor y = matmul(softmax(scores + bias), apart(v, {0, 2, 1, 3}));
    return flatten(transpose(y, {0, 2, 1, 3}), 2);
  };
}

Tensor places(int64_t count) { return here(arange(count, {.dtype = DType::i64})); }

Tensors operands(int64_t queries, int64_t keys, int64_t key_width, int64_t value_width,
                 DType dtype = DType::f64) {
  return {2 * sample({2, queries, key_width}, 1, dtype), 2 * sample({2, keys, key_width}, 2, dtype),
          sample({2, keys, value_width}, 3, dtype)};
}

void on_each_path(Action action) {
  if (device_under_test().is_cpu()) with_portable_kernels(action);
  action();
}

TEST_CASE("attention, worked out by hand") {
  const Tensor q = here(tensor<float>({1, 1, 1}, {3, 1}));
  const Tensor k = here(log(tensor<float>({1, 3, 4}, {3, 1})));
  const Tensor v = here(tensor<float>({8, 16, 32}, {3, 1}));
  const auto with = [&](const AttentionOptions& options) {
    return scaled_dot_product_attention(q, k, v, options);
  };
  const Tensor last = here(tensor<bool>({false, false, true}));
  on_each_path([&] {
    CHECK(has_values(with({}), {23, 23, 23}));
    CHECK(has_values(with({.causal = true}), {8, 14, 23}));
    CHECK(has_values(with({.key_is_padding = last}), {14, 14, 14}));
    CHECK(has_values(with({.may_attend = unsqueeze(last, 0)}), {32, 32, 32}));
    CHECK(has_values(with({.may_attend = unsqueeze(last, 1)}), {0, 0, 23}));
    CHECK(has_values(with({.causal = true, .score_bias = -transpose(k)}), {8, 12, 56.0 / 3}));
    CHECK(has_values(with({.scale = -1}), {256.0 / 19, 256.0 / 19, 256.0 / 19}));
  });
}

TEST_CASE("attention agrees with its formula across the edges of tiles and blocks") {
  struct Sizes {
    int64_t queries, keys, heads, key_size, value_size;
  };
  const bool is_cpu = device_under_test().is_cpu();
  for (const Sizes& sizes : {Sizes{1, 1, 1, 1, 1}, Sizes{33, 7, 3, 5, 17}, Sizes{5, 257, 2, 16, 3},
                             Sizes{is_cpu ? 275 : 130, is_cpu ? 290 : 9, 1, 70, 32}}) {
    const int64_t queries = sizes.queries;
    const int64_t keys = sizes.keys;
    const int64_t heads = sizes.heads;
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(queries, " queries in ", to_string(dtype));
      const Tensors inputs =
          operands(queries, keys, heads * sizes.key_size, heads * sizes.value_size, dtype);
      const Tensor zero = here(zeros({}, {.dtype = dtype}));
      const Tensor later = where(places(keys) > unsqueeze(places(queries), 1), hidden, zero);
      // Whole tiles of the first sample are hidden before any key is seen.
      const Tensor padding = stack({places(keys) < keys - 1, places(keys) > keys / 2});
      const Tensor padded = reshape(where(padding, hidden, zero), {2, 1, 1, keys});
      const Tensor bias = 3 * sample({1, heads, queries, keys}, 4, dtype);
      const auto check = [&](AttentionOptions options, const Tensor& all_masks) {
        options.heads = heads;
        const Tensors expected = both_passes(textbook(heads, all_masks), inputs);
        const auto compare = [&] {
          check_all_close(both_passes(attention_with(options), inputs), expected);
        };
        if (is_cpu) with_portable_kernels(compare);
        is_cpu ? for_each_simd_target(compare) : compare();
      };
      check({}, zero);
      check({.key_is_padding = padding}, padded);
      check({.causal = true, .score_bias = bias}, bias + later);
    }
  }
}

TEST_CASE("a bias has its gradient, in each shape that it may take") {
  const Tensors qkv = operands(130, 3, 4, 4);
  for (const Shape& shape : {Shape(130, 3), Shape(2, 1, 1, 3), Shape(1, 2, 130, 1)}) {
    const Function fused = [&](const Tensor& bias) {
      return attention_with({.score_bias = bias, .heads = 2})(qkv);
    };
    const Function plain = [&](const Tensor& bias) { return textbook(2, bias)(qkv); };
    check_all_close(both_passes(fused, {sample(shape, 4)}), both_passes(plain, {sample(shape, 4)}));
  }
}

TEST_CASE("attention takes heads as a dim of their own, with masks that broadcast") {
  const Tensor x = sample({2, 3, 5, 4}, 1);
  const Tensor side_by_side = flatten(transpose(x, {0, 2, 1, 3}), 2);
  const Tensor padding = sample({2, 5}, 2) > 0.3;
  for (const Shape& shape : {Shape(5, 5), Shape(2, 1, 5, 5), Shape(1, 3, 1, 5)}) {
    const Tensor mask = sample(shape, 3) > -0.5;
    const Tensor y =
        attention_with({.key_is_padding = unsqueeze(padding, 1), .may_attend = mask})(x, x, x);
    CHECK(is_close(flatten(transpose(y, {0, 2, 1, 3}), 2),
                   attention_with({.key_is_padding = padding, .may_attend = mask, .heads = 3})(
                       side_by_side, side_by_side, side_by_side)));
  }
}

TEST_CASE("a query that sees no key gives zeros, and what is hidden leaks no NaN") {
  const Tensors clean = operands(4, 6, 4, 4);
  // Keys 4 and 5 come after every query, and the second sample is all padding.
  const Tensor padding = stack({equal(places(6), 1), places(6) >= 0});
  const Tensor unseen = unsqueeze(logical_or(padding, places(6) >= 4), 2);
  const Tensor blind = reshape(equal(places(2), 1), {2, 1, 1});
  on_each_path([&] {
    for (const double rate : {0.0, 0.4}) {
      const Function f =
          attention_with({.causal = true, .key_is_padding = padding, .heads = 2, .dropout = rate});
      const Function slopes = [&](const Tensors& at) {
        return Tensors{sum(square(both_passes(f, at)[1]))};
      };
      const Tensors expected = both_passes(f, clean);
      for (const Tensor& result : expected) {
        CHECK(all(is_finite(result)).item<bool>());
        CHECK(max(abs(slice(result, 1, 2))).item() == 0);
        CHECK(max(abs(result)).item() > 0);
      }
      for (const double value : {NAN, INFINITY}) {
        const Tensors planted = {where(blind, value, clean[0]), where(unseen, value, clean[1]),
                                 where(unseen, value, clean[2])};
        check_all_close(both_passes(f, planted), expected);
        check_all_close(both_passes(slopes, planted), both_passes(slopes, clean));
      }
    }
  });
}

TEST_CASE("a NaN reaches the queries that see it, and no others") {
  for (const int operand : {1, 2}) {
    Tensors inputs = operands(40, 40, 2, 2, DType::f32);
    inputs[operand] = where(unsqueeze(equal(places(40), 35), 1), NAN, inputs[operand]);
    const Tensor y = attention_with({.causal = true})(inputs)[0];
    CHECK(all(equal(is_nan(y), unsqueeze(places(40) >= 35, 1))).item<bool>());
  }
}

TEST_CASE("a row of huge finite scores keeps its weights and their gradients") {
  const Tensors inputs = operands(3, 5, 4, 4, DType::f32);
  for (const double score : {-1e9, double{std::numeric_limits<float>::lowest()}, 1e30}) {
    const Tensor bias = here(full({3, 5}, score));
    on_each_path([&] {
      check_all_close(both_passes(attention_with({.score_bias = bias}), inputs),
                      both_passes(textbook(1, bias), inputs));
    });
  }
}

TEST_CASE("attention takes empty inputs") {
  for (const auto& [queries, keys, width] : {std::array{0, 3, 4}, {3, 0, 4}, {3, 2, 0}}) {
    const Tensors inputs = operands(queries, keys, 4, width);
    const Tensor padding = here(zeros({2, keys}, {.dtype = DType::boolean}));
    const Tensors results = both_passes(
        attention_with({.causal = true, .key_is_padding = padding, .heads = 2, .dropout = 0.5}),
        inputs);
    CHECK(results[0].shape() == Shape(2, queries, width));
    for (const Tensor& result : results) CHECK(is_close(result, zeros_like(result)));
  }
  const Tensor none = sample({0, 3, 4}, 1);
  CHECK(both_passes(attention_with({}), {none, none, none})[0].shape() == none.shape());
}

TEST_CASE("dropout drops each weight by itself, at its rate") {
  constexpr int64_t size = 100;
  const Tensor flat = here(zeros({2, size, 2}));
  const Tensor identities =
      here(broadcast_to(concat({eye(size), eye(size)}, 1), {2, size, 2 * size}));
  const auto weights_at = [&](double rate) {
    return reshape(attention_with({.heads = 2, .dropout = rate})(flat, flat, identities),
                   {2, size, 2, size});
  };
  const Tensor weights = weights_at(0.25);
  const Tensor kept = cast(weights > 0, DType::f32);
  CHECK(is_close(weights, kept / (0.75 * size)));
  CHECK(std::abs(mean(kept).item() - 0.75) < 0.01);
  // Across samples, queries, heads and keys; the standard error is under 0.008.
  const Tensor standard = (kept - 0.75) / std::sqrt(0.75 * 0.25);
  for (const int axis : {0, 1, 2, 3}) {
    CHECK(std::abs(mean(standard * flip(standard, axis)).item()) < 0.03);
  }
  const Tensor rectangles =
      standard * flip(standard, 1) * flip(standard, 3) * flip(standard, {1, 3});
  CHECK(std::abs(mean(rectangles).item()) < 0.04);
  CHECK(max(abs(weights_at(1))).item() == 0);
}

TEST_CASE("attention drops the same weights on each path, and has the same bits however it runs") {
  if (!device_under_test().is_cpu()) return;
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensors inputs = operands(150, 150, 24, 24, dtype);
    const AttentionOptions options{
        .causal = true, .key_is_padding = sample({2, 150}, 4) > 0.5, .heads = 3, .dropout = 0.2};
    const Function step = [&](const Tensors& at) {
      return both_passes(attention_with(options), at);
    };
    const Tensors expected = step(inputs);
    const std::string paths = paths_taken([&] { step(inputs); });
    CHECK(paths.find("attention_tiles") < paths.rfind("attention_tiles"));
    with_portable_kernels([&] { check_all_close(step(inputs), expected); });
    for_each_simd_target([&] { check_all_close(step(inputs), expected); });
    for (const int threads : {1, 5}) {
      with_threads(threads, [&] { check_all_same(step(inputs), expected); });
    }
    const Forced forced;
    check_all_same(compile(step)(inputs), expected);
    // In blocks too, the kernels may decline.
    const Tensors spoilt = {inputs[0], inputs[1],
                            where(unsqueeze(options.key_is_padding, 2), NAN, inputs[2])};
    check_all_close(compile(step)(spoilt), expected);
  }
}

TEST_CASE("vmap runs attention once for all examples, with masks that they share or own") {
  const Tensor xs = sample({3, 2, 5, 4}, 1);
  for (const Shape& shape : {Shape(3, 5, 5), Shape(3, 2, 1, 5, 5)}) {
    const Tensor biases = sample(shape, 2);
    for (const bool is_shared : {false, true}) {
      for (const bool for_bias : {false, true}) {
        const Function f = [&](const Tensor& x, const Tensor& own) {
          const auto attend = [](const Tensor& y, const Tensor& bias) {
            return attention_with({.score_bias = bias, .heads = 2})(y, y, y);
          };
          const Tensor bias = is_shared ? mean(biases, 0) : own;
          return for_bias ? both_passes(attend, {x, bias})
                          : both_passes([&](const Tensor& y) { return attend(y, bias); }, {x});
        };
        const Profiler profiler;
        Tensors results = vmap(f)(Tensors{xs, biases});
        for (const OpProfile& row : profiler.ops()) {
          if (row.op == "attention") CHECK(row.calls == (is_shared || shape.rank() > 3 ? 1 : 3));
        }
        const auto last = [](const Tensor& x) { return squeeze(slice(x, 2, 3), 0); };
        std::ranges::transform(results, results.begin(), last);
        check_all_close(results, f(Tensors{last(xs), last(biases)}));
      }
    }
  }
}

TEST_CASE("attention's memory grows linearly with the length, both ways") {
  if (!device_under_test().is_cpu()) return;
  const auto peak_at = [](int64_t length) {
    const Tensors inputs = operands(length, length, 4, 4, DType::f32);
    const Function f = attention_with(
        {.causal = true, .key_is_padding = sample({2, length}, 4) > 0.5, .dropout = 0.1});
    const int64_t before = memory_stats().live_bytes;
    detail::host_memory().take_recent_peak();
    both_passes(f, inputs);
    return static_cast<double>(detail::host_memory().take_recent_peak() - before);
  };
  with_threads(1, [&] {
    on_each_path([&] { CHECK(peak_at(1024) < 4.2 * peak_at(256)); });
    CHECK(peak_at(1024) < 1024 * 1024 / 2);  // The weights alone would take 16 times this.
  });
}

TEST_CASE("attention refuses what does not go together") {
  const Tensor x = sample({2, 3, 4}, 1);
  const auto with = [&](const AttentionOptions& options) {
    return scaled_dot_product_attention(x, x, x, options);
  };
  const Tensor mask = sample({2, 3, 3}, 1) > 0;
  CHECK_REFUSED(scaled_dot_product_attention(x, sample({2, 3, 5}, 1), x), "[2,3,5]", "together");
  CHECK_REFUSED(scaled_dot_product_attention(x, x, sample({2, 2, 4}, 1)), "[2,2,4]", "together");
  CHECK_REFUSED(with({.heads = 3}), "width of 4", "3 equal heads");
  CHECK_REFUSED(with({.may_attend = mask, .heads = 2}), "may_attend", "[2,3,3]", "[2,2,3,3]");
  CHECK_REFUSED(with({.may_attend = cast(mask, DType::f64)}), "may_attend", "f64", "score_bias");
  CHECK_REFUSED(with({.score_bias = mask}), "score_bias", "bool", "may_attend");
  CHECK_REFUSED(with({.key_is_padding = places(3) > 1}), "key_is_padding", "[3]", "[2,3]");
  CHECK_REFUSED(with({.dropout = 0.1}), "generator");
  CHECK_REFUSED(with({.dropout = 1.5}), "dropout", "1.5");
  CHECK_REFUSED(with({.scale = NAN}), "scale", "finite");
}

}  // namespace
}  // namespace spool::testing::attending
