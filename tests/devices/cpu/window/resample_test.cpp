// The tuned resampling and argmax kernels.
#include <spool/pool.h>
#include <spool/resize.h>

#include "tests/devices/cpu/stream_check.h"

namespace spool::testing {

TEST_CASE("tuned resampling matches the portable kernel") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType dtype = dice.flip() ? DType::f32 : DType::f64;
    const int64_t length = dice.between(1, 20);
    const int64_t size = dice.between(2, 20);
    if (size == length) continue;
    const Tensor x = random_tensor({3, length, dice.one_of({1, 3, 4, 8, 19, 32})}, seed, dtype);
    const ResizeOptions options = {.layout = "NWC",
                                   .alignment = static_cast<PixelAlignment>(dice.between(0, 3))};
    check_against_portable([&](const Tensor& t) { return resize_bilinear(t, size, options); }, {x},
                           "row_sums", default_tolerance(dtype));
    check_against_portable(
        [&](const Tensor& t) { return adaptive_avg_pool(t, size, {.layout = "NWC"}); }, {x},
        "row_sums", default_tolerance(dtype));
  }
}

TEST_CASE("tuned resampling gives the same bits on any number of threads") {
  check_bits_across_threads([](const Tensor& x) { return resize_bilinear(x, {50, 23}); },
                            {random_tensor({3, 31, 37, 19}, 1)});
}

TEST_CASE("long adaptive bins are left to the portable kernel, which sums in f64") {
  const Tensor x = random_tensor({1, 1000, 8}, 1);
  CHECK(paths_taken([&] { adaptive_avg_pool(x, 2, {.layout = "NWC"}); }) == "portable");
}

TEST_CASE("tuned argmax indices match the portable ones") {
  const Tensor x = tensor_of_ties({2, 9, 12, 11}, 1);
  for (const bool batch_in_index : {false, true}) {
    const PoolOptions options = {.window = {2, 3},
                                 .dilations = {2, 1},
                                 .padding = Padding::same,
                                 .batch_in_index = batch_in_index};
    check_against_portable([&](const Tensor& t) { return max_pool_with_argmax(t, options).argmax; },
                           {x}, "stencil offsets", exactly);
  }
}

}  // namespace spool::testing
