// Index arithmetic, out to sizes that no other test reaches.
#include "devices/cuda/kernels/pack.h"
#include "tests/devices/cuda/compare.h"

namespace spool::testing {
namespace {

TEST_CASE("division by multiplication is exact on both sides of each multiple") {
  std::vector<int64_t> divisors = {1, 3, 5, 7, 35, 71, 641, 1248, 1000003, INT32_MAX};
  for (int shift = 1; shift < 31; ++shift) {
    for (const int offset : {-1, 0, 1}) divisors.push_back((int64_t{1} << shift) + offset);
  }
  int64_t wrong = 0;
  for (const int64_t divisor : divisors) {
    const int64_t top = INT32_MAX / divisor * divisor;
    for (const int64_t dividend :
         {int64_t{0}, divisor - 1, divisor, top / 2, top - 1, top, int64_t{INT32_MAX}}) {
      auto index = static_cast<int32_t>(dividend);
      const int32_t remainder = cuda::Divisor(divisor).peel(index);
      wrong += index != dividend / divisor || remainder != dividend % divisor;
    }
  }
  CHECK(wrong == 0);
}

// A simulated GPU computes only each tensor's end, so the pages before it are never touched.
TEST_CASE("a pool and its gradient reach past 2^31 elements" * doctest::test_suite("full size")) {
  const Device gpu = gpu_under_test();
  const Tensor seven = on_gpu(full({1, 1, 1, 1}, 7));
  const auto last_two = [](const Tensor& x) { return slice(flatten(x), x.numel() - 2, x.numel()); };
  for (const bool tuned : {true, false}) {
    const detail::ScopedValue path(kernels::settings().tuned, tuned);
    const detail::ScopedValue sparse(simulation().computes, false);
    const detail::ScopedValue tail(simulation().last_indices, 1 << 17);
    const Tensor x =
        slice_update(zeros({33, 1024, 1024, 64}, {.device = gpu}), seven, {32, 1023, 1023, 63});
    const auto [y, pullback] = vjp([](const Tensor& t) { return max_pool(t, {.window = 2}); }, x);
    CHECK(has_values(last_two(y), {0, 7}));
    const Tensor dx = pullback(y);
    CHECK(has_values(last_two(dx), {0, 7}));
    CHECK(has_values(last_two(dx + x), {0, 14}));
  }
  empty_cache(gpu);
}

}  // namespace
}  // namespace spool::testing
