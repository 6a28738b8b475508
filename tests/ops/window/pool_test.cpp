#include <spool/arrange.h>
#include <spool/pool.h>
#include <spool/reduce.h>
#include <spool/runtime.h>
#include <spool/tape.h>

#include <cmath>

#include "tests/support/windows.h"

namespace spool::testing {

TEST_CASE("ceil rounding drops a window that would start past the input") {
  const Tensor x = signal_of({1, 2, 3, 4, 5});
  PoolOptions options = {.window = 2, .padding = 0, .rounding = Rounding::ceil, .layout = "NWC"};
  CHECK(has_values(max_pool(x, options), {2, 4, 5}));
  options.padding = 1;
  CHECK(has_values(max_pool(x, options), {1, 3, 5}));
}

TEST_CASE("an average's divisor may count padding, but never the overhang of rounding up") {
  const Tensor x = signal_of({3, 6, 9, 12, 15, 18});
  PoolOptions options = {
      .window = 3, .strides = 2, .padding = 1, .rounding = Rounding::ceil, .layout = "NWC"};
  CHECK(has_values(avg_pool(x, options), {4.5, 9, 15, 18}));
  options.count_padding = true;
  CHECK(has_values(avg_pool(x, options), {3, 9, 15, 9}));
}

TEST_CASE("padding never wins a max") {
  const auto pool = [](const Tensor& x) {
    return max_pool(x, {.window = 2, .padding = 1, .layout = "NWC"});
  };
  CHECK(has_values(pool(signal_of({-3, -1, -2})), {-3, -1}));
  CHECK(has_values(gradient_of_sum(pool, signal_of({-INFINITY, -INFINITY, -INFINITY})), {1, 1, 0}));
}

TEST_CASE("a pooling window that holds no input element is refused") {
  const Tensor x = signal_of({4, 7});
  CHECK_REFUSED(max_pool(x, {.window = 2, .strides = 1, .padding = 2, .layout = "NWC"}), "max_pool",
                "no input element", "window 2", "padding 2");
  CHECK_REFUSED(
      avg_pool(x, {.window = 2, .strides = 1, .dilations = 3, .padding = 1, .layout = "NWC"}),
      "avg_pool", "no input element", "dilation 3", "padding 1");
}

TEST_CASE("a max pool treats NaN alike in every channel") {
  for (int64_t channels = 1; channels <= 17; ++channels) {
    CAPTURE(channels);
    const Tensor x = signal_of({NAN, 2, 5, NAN, NAN, NAN}, channels);
    PoolOptions options = {.window = 2, .layout = "NWC"};
    const auto pool = [&](const Tensor& t) { return max_pool(t, options); };
    CHECK(is_close(pool(x), signal_of({2, 5, NAN}, channels)));
    CHECK(is_close(gradient_of_sum(pool, x), signal_of({0, 1, 1, 0, 1, 0}, channels)));
    options.nans = Nans::propagate;
    CHECK(is_close(pool(x), signal_of({NAN, NAN, NAN}, channels)));
    CHECK(is_close(gradient_of_sum(pool, x), signal_of({1, 0, 0, 1, 1, 0}, channels)));
  }
}

TEST_CASE("an argmax counts the batch only when asked to") {
  const Tensor x = image_of({1, 9, 3, 4, 8, 2, 5, 5}, {2, 4, 1});
  PoolOptions options = {.window = 2, .layout = "NWC"};
  const auto [values, argmax] = max_pool_with_argmax(x, options);
  CHECK(has_values(values, {9, 4, 8, 5}));
  CHECK(has_values(argmax, {1, 3, 0, 2}));
  CHECK(has_values(max_unpool(values, argmax, x.shape(), options), {0, 9, 0, 4, 8, 0, 5, 0}));
  options.batch_in_index = true;
  CHECK(has_values(max_pool_with_argmax(x, options).argmax, {1, 3, 4, 6}));
}

TEST_CASE("max_unpool restores a winner that windows share only once") {
  const PoolOptions options = {.window = 2, .strides = 1, .layout = "NWC"};
  const auto [values, argmax] = max_pool_with_argmax(signal_of({1, 7, 3, 2}), options);
  CHECK(has_values(max_unpool(values, argmax, {1, 4, 1}, options), {0, 7, 3, 0}));
}

TEST_CASE("an argmax outside its window is refused") {
  for (const int64_t stray : {int64_t{0}, int64_t{4}, int64_t{-1}, INT64_MAX, INT64_MIN}) {
    const Tensor argmax = to(tensor<int64_t>({1, stray}, {1, 2, 1}), device_under_test());
    CHECK_REFUSED(max_pool_grad_with_argmax(signal_of({1, 1}), argmax, {1, 4, 1},
                                            {.window = 2, .layout = "NWC"})
                      .to_vector<float>(),
                  "max_pool_grad_with_argmax", std::to_string(stray), "outside its window");
  }
}

TEST_CASE("a window of more than 255 elements keeps its winner") {
  std::vector<float> values(300);
  values[280] = 1;
  const auto pool = [](const Tensor& x) { return max_pool(x, {.window = 300, .layout = "NWC"}); };
  CHECK(is_close(gradient_of_sum(pool, signal_of(values, 9)), signal_of(values, 9)));
}

TEST_CASE("an average pool gives the same numbers channels-first and channels-last") {
  const auto in_layout = [](const std::vector<float>& values, int64_t width, bool channels_first) {
    const Tensor image = reshape(signal_of(values, 3), {1, 2, width, 3});
    return channels_first ? transpose(image, {0, 3, 1, 2}) : image;
  };
  for (const bool first : {false, true}) {
    const PoolOptions options = {.window = 2, .padding = 1, .layout = first ? "NCHW" : "NHWC"};
    const auto [y, pullback] = vjp([&](const Tensor& x) { return avg_pool(x, options); },
                                   in_layout({1, 2, 3, 4, 5, 6}, 3, first));
    CHECK(is_close(y, in_layout({1, 2.5, 4, 5.5}, 2, first)));
    CHECK(is_close(pullback(in_layout({1, 2, 3, 4}, 2, first)),
                   in_layout({1, 1, 1, 3, 2, 2}, 3, first)));
  }
}

TEST_CASE("a max pool differentiates twice through a tie and an overlap") {
  const Function gradient = grad([](const Tensor& x) {
    const Tensor y = max_pool(x, {.window = 2, .strides = 1, .layout = "NWC"});
    return sum(y * y);
  });
  const Tensor x = signal_of({1, 3, 3, 2});
  CHECK(has_values(gradient(x), {0, 12, 6, 0}));
  CHECK(has_values(gradient_of_sum(gradient, x), {0, 4, 2, 0}));
}

TEST_CASE("a recorded max pool keeps one byte for each output") {
  const auto bytes_kept = [](int64_t batch) {
    const Tensor x = random_image({batch, 64, 64, 16}, 1);
    Tape tape;
    const Tensor watched = tape.watch(x);
    const int64_t before = memory_stats(x.device()).live_bytes;
    max_pool(watched, {.window = 2});
    return memory_stats(x.device()).live_bytes - before;
  };
  // The difference leaves out the tape's own arrays.
  CHECK(bytes_kept(8) - bytes_kept(4) == 4 * 32 * 32 * 16);
}

TEST_CASE("global pools drop the spatial dims") {
  const Tensor x = image_of({1, 8, 5, 2, 5, 4, 1, 2}, {1, 2, 2, 2});
  CHECK(is_close(global_max_pool(x), image_of({5, 8}, {1, 2})));
  CHECK(is_close(global_avg_pool(x), image_of({3, 4}, {1, 2})));
  CHECK(is_close(global_max_pool(x, {.layout = "NCHW"}), image_of({8, 5}, {1, 2})));
  CHECK(has_values(gradient_of_sum([](const Tensor& t) { return global_max_pool(t); }, x),
                   {0, 1, 1, 0, 0, 0, 0, 0}));
  CHECK(global_max_pool(image_of({}, {0, 2, 2, 3})).shape() == Shape(0, 3));
  CHECK_REFUSED(global_avg_pool(image_of({}, {1, 0, 2, 3})), "global_avg_pool", "empty along H");
}

TEST_CASE("adaptive bins overlap where they do not divide the input") {
  const Tensor x = signal_of({1, 5, 3, 7, 4});
  CHECK(has_values(adaptive_avg_pool(x, 3, {.layout = "NWC"}), {3, 5, 5.5}));
  CHECK(has_values(adaptive_max_pool(x, 3, {.layout = "NWC"}), {5, 7, 7}));
  CHECK_REFUSED(adaptive_max_pool(x, 0, {.layout = "NWC"}), "adaptive_max_pool", "positive");
}

TEST_CASE("a pool's refusal gives the values and the rule") {
  const Tensor x = random_image({2, 5, 6, 4}, 1);
  CHECK_REFUSED(max_pool(x, {}), "max_pool", "{.window = 2}");
  CHECK_REFUSED(max_pool(x, {.window = 6}), "spans 6 along H", "[2,5,6,4]", "only 5");
  CHECK_REFUSED(max_pool(x, {.window = {2, 2, 2}}), "[2,2,2]", "3 entries", "NHWC");
  CHECK_REFUSED(max_pool(x, {.window = 2, .layout = "NWC"}), "rank 4", "NWC needs rank 3");
  CHECK_REFUSED(max_pool(x, {.window = 2, .layout = "nhwc"}), "\"nhwc\"", "capitals");
  CHECK_REFUSED(max_pool(x, {.window = {1, 1, 2, 2}}), "across depth", "in the order NHWC");
  CHECK_REFUSED(max_pool(x, {.window = 2, .rounding = Rounding::ceil}), ".padding = 0");
  CHECK_REFUSED(max_pool(x, {.window = 2, .padding = {1, 1, 1}}), "padding has 3 entries");
  CHECK_REFUSED(max_pool(x, {.window = 2, .strides = 3, .strict = true}), "stride of 3");
  CHECK_REFUSED(max_pool(x, {.window = 2, .dilations = INT64_MAX}), "dilation", "too large");
  CHECK_REFUSED(max_pool(x > 0, {.window = 2}), "max_pool", "bool");
  CHECK_REFUSED(avg_pool(cast(x, DType::i32), {.window = 2}), "avg_pool", "i32");
  CHECK_REFUSED(max_pool_grad(x, flatten(x), {.window = 9}), "dy [240] has rank 1");
  CHECK_REFUSED(max_pool_grad(x, x, {.window = 2}), "dy has shape [2,5,6,4]", "[2,2,3,4]");
}

TEST_SUITE("full size") {
  TEST_CASE("the average of a whole image of 18 million ones is 1") {
    const Tensor x = ones({1, 3000, 6000, 2}, {.device = device_under_test()});
    CHECK(has_values(avg_pool(x, {.window = {3000, 6000}}), {1, 1}));
    CHECK(has_values(global_avg_pool(x), {1, 1}));
    CHECK(has_values(adaptive_avg_pool(x, 1), {1, 1}));
  }
}

// It needs 12 GB, so it runs only when asked for: ops_tests --no-skip -tc="*past 2^31*"
TEST_CASE("a max pool and its gradient reach offsets past 2^31" * doctest::skip()) {
  const auto is_zero_but_for_a_last_7 = [](const Tensor& t) {
    const Tensor rest = slice(flatten(t), 0, t.numel() - 1);
    return min(rest).item() == 0 && max(rest).item() == 0 &&
           slice(flatten(t), t.numel() - 1, t.numel()).item() == 7;
  };
  const Tensor seven = image_of({7}, {1, 1, 1, 1});
  // The pullback keeps only the winners, so the gradient can reuse the input's memory.
  const auto [y, pullback] = vjp([](const Tensor& x) { return max_pool(x, {.window = 2}); },
                                 pad(seven, {{32, 0}, {1023, 0}, {1023, 0}, {63, 0}}));
  CHECK(is_zero_but_for_a_last_7(y));
  const Tensor dx = pullback(y);
  CHECK(dx.numel() - 1 == 2'214'592'511);
  CHECK(is_zero_but_for_a_last_7(dx));
}

}  // namespace spool::testing
