#include <spool/spool.h>

#include <cmath>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing::reductions {
namespace {

Tensor two_rows(std::initializer_list<float> values) {
  return to(tensor<float>(values, {2, values.size() / 2}), device_under_test());
}

TEST_CASE("reductions take any axes") {
  const Tensor x = two_rows({1, 5, 3, 4, 2, 9});
  CHECK(has_values(sum(x), {24}));
  CHECK(has_values(sum(x, 0), {5, 7, 12}));
  CHECK(has_values(mean(x, -1), {3, 5}));
  CHECK(max(x, 1, {.keepdims = true}).shape() == Shape{2, 1});
  CHECK(has_values(min(x, 0), {1, 2, 3}));
  CHECK(has_values(argmax(x, 1), {1, 2}));
  CHECK(has_values(variance(x, 1), {4, 13}));
  CHECK(has_values(variance(x, 0, {.correction = 0}), {2.25, 2.25, 9}));
  CHECK(has_values(cumsum(x, 1), {1, 6, 9, 4, 6, 15}));
  CHECK(has_same_bits(sum(x, {}), x));
  CHECK(sum(x > 3).item<int64_t>() == 3);
  CHECK_REFUSED(sum(x, 2), "sum", "axis 2");
  CHECK_REFUSED(mean(x, {1, -1}), "mean", "twice");
}

TEST_CASE("a NaN wins a max, and a tie splits its gradient") {
  const Tensor x = two_rows({3, 1, 3, 2, NAN, 7});
  CHECK(has_values(max(x, 1), {3, NAN}));
  CHECK(has_values(argmax(x, 1), {0, 1}));
  CHECK(has_values(argmin(x, 1), {1, 1}));
  CHECK(
      has_values(grad([](const Tensor& t) { return sum(max(t, 1)); })(x), {0.5, 0, 0.5, 0, 1, 0}));
}

TEST_CASE("any and all") {
  const Tensor x = two_rows({1, 0, 0, 1, 1, 0}) > 0;
  CHECK(has_values(any(x, 0), {1, 1, 0}));
  CHECK(has_values(all(x, 0), {1, 0, 0}));
  CHECK(any(x).item<bool>());
  CHECK(all(x, 1, {.keepdims = true}).spec() == TensorSpec{{2, 1}, DType::boolean, x.device()});
  CHECK(!any(two_rows({}) > 0).item<bool>());
  CHECK(all(two_rows({}) > 0).item<bool>());
  CHECK_REFUSED(any(two_rows({1, 2})), "any", "bool");
  CHECK_REFUSED(all(x, 2), "all", "axis 2");
}

TEST_CASE("reductions of nothing") {
  const Tensor x = two_rows({});
  CHECK(has_values(sum(x, 1), {0, 0}));
  CHECK(has_values(mean(x, 1), {NAN, NAN}));
  CHECK(has_values(logsumexp(x, 1), {-INFINITY, -INFINITY}));
  CHECK(max(x, 0).shape() == Shape{0});
  CHECK_REFUSED(max(x, 1), "max", "empty");
}

TEST_CASE("logsumexp and variance survive large values") {
  CHECK(has_values(logsumexp(two_rows({1000, 1000, -INFINITY, -INFINITY}), 1),
                   {1000 + std::log(2), -INFINITY}));
  CHECK(has_values(variance(two_rows({9999, 10000, 10001, 10000})), {2.0 / 3}));
}

TEST_CASE("a sum has the same bits on any number of threads") {
  const Tensor terms = 1 / (arange(1'000'003, {.device = device_under_test()}) + 1);
  const Tensor total = sum(terms);
  CHECK(total.item() == doctest::Approx(14.39273).epsilon(1e-6));
  for (const int threads : {1, 2, 3, 8}) {
    with_threads(threads, [&] { CHECK(has_same_bits(sum(terms), total)); });
  }
}

TEST_CASE("long sums do not stick at 2^24" * doctest::test_suite("full size")) {
  const Tensor x = ones({1, 3000, 6000, 2}, {.device = device_under_test()});
  const auto check = [&] {
    CHECK(has_values(sum(x, {0, 1, 2}), {18e6, 18e6}, {}));
    CHECK(has_values(mean(x, {0, 1, 2}), {1, 1}, {}));
    CHECK(has_values(sum(x), {36e6}, {}));
  };
  check();
  with_portable_kernels(check);
  CHECK(max(cumsum(flatten(x), 0)).item() == 36e6);
}

}  // namespace
}  // namespace spool::testing::reductions
