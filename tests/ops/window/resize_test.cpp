#include <spool/arrange.h>
#include <spool/resize.h>
#include <spool/transforms.h>

#include <cmath>

#include "tests/support/kernel_choice.h"
#include "tests/support/windows.h"

namespace spool::testing {
namespace {

ResizeOptions signal_aligned_by(PixelAlignment alignment) {
  return {.layout = "NWC", .alignment = alignment};
}

}  // namespace

TEST_CASE("resize_nearest picks pixels by each alignment") {
  const auto resized = [](PixelAlignment alignment) {
    return resize_nearest(signal_of({0, 1, 2, 3, 4, 5, 6}), 3, signal_aligned_by(alignment));
  };
  CHECK(has_values(resized(PixelAlignment::automatic), {0, 2, 4}));
  CHECK(has_values(resized(PixelAlignment::origins), {0, 2, 4}));
  CHECK(has_values(resized(PixelAlignment::centers), {1, 3, 5}));
  CHECK(has_values(resized(PixelAlignment::corners), {0, 3, 6}));
}

TEST_CASE("resize_nearest takes any dtype") {
  const Tensor mask = image_of({1, 0, 0, 1}, {1, 2, 2, 1}) > 0;
  CHECK(
      is_close(resize_nearest(mask, {2, 4}), image_of({1, 1, 0, 0, 0, 0, 1, 1}, {1, 2, 4, 1}) > 0));
}

TEST_CASE("resize_bilinear interpolates by each alignment") {
  const auto resized = [](PixelAlignment alignment) {
    return resize_bilinear(signal_of({0, 12}), 4, signal_aligned_by(alignment));
  };
  CHECK(has_values(resized(PixelAlignment::automatic), {0, 3, 9, 12}));
  CHECK(has_values(resized(PixelAlignment::centers), {0, 3, 9, 12}));
  CHECK(has_values(resized(PixelAlignment::corners), {0, 4, 8, 12}));
  CHECK(has_values(resized(PixelAlignment::origins), {0, 6, 12, 12}));
  CHECK(has_values(resize_bilinear(image_of({0, 2, 4, 6}, {1, 2, 2, 1}), 3),
                   {0, 1, 2, 2, 3, 4, 4, 5, 6}));
}

TEST_CASE("resize_bilinear does not read a pixel whose weight is 0") {
  CHECK(has_values(
      resize_bilinear(signal_of({1, INFINITY}), 3, signal_aligned_by(PixelAlignment::corners)),
      {1, INFINITY, INFINITY}));
}

TEST_CASE("resize_bicubic takes its coefficient") {
  // Halfway between pixels, the weights are a / 8 and 1/2 - a / 8.
  for (const double a : {0.0, -0.5, -1.0}) {
    const ResizeOptions options = {
        .layout = "NWC", .alignment = PixelAlignment::corners, .cubic_coefficient = a};
    CHECK(has_values(resize_bicubic(signal_of({0, 8, 0, 0}), 7, options),
                     {0, 4 - a, 8, 4 - a, 0, a, 0}));
  }
}

TEST_CASE("an antialiased resize evens out stripes that a plain one picks up") {
  const Tensor stripes = signal_of({0, 9, 0, 0, 9, 0, 0, 9, 0});
  CHECK(has_values(resize_bilinear(stripes, 3, {.layout = "NWC"}), {9, 9, 9}));
  CHECK(has_values(resize_bilinear(stripes, 3, {.layout = "NWC", .antialias = true}),
                   {27.0 / 8, 3, 27.0 / 8}));
}

TEST_CASE("filtered resizes agree on both kernels, and repeat on any number of threads") {
  const Tensor x = to(random_tensor({1, 61, 23, 5}, 1), device_under_test());
  const Tensor dy = to(random_tensor({1, 17, 50, 5}, 2), x.device());
  for (const bool antialias : {false, true}) {
    const auto both_ways = [&] {
      const auto resize = [&](Tensor image) {
        return resize_bicubic(image, {17, 50}, {.antialias = antialias});
      };
      return concat({flatten(resize(x)), flatten(grad(resize, dy)(x))});
    };
    const Tensor usual = both_ways();
    with_portable_kernels([&] { CHECK(is_close(both_ways(), usual)); });
    for (const int threads : {1, 3}) {
      with_threads(threads, [&] { CHECK(has_same_bits(both_ways(), usual)); });
    }
  }
}

TEST_CASE("a resize's refusal gives the values and the rule") {
  const Tensor x = random_image({1, 2, 2, 1}, 1);
  CHECK_REFUSED(resize_nearest(x, {2, 0}), "resize_nearest", "[2,0]", "positive");
  CHECK_REFUSED(resize_nearest(x, {2, 2, 2}), "3 entries", "2 spatial dims");
  CHECK_REFUSED(resize_nearest(x, 1, {.antialias = true}), "resize_nearest", "antialias");
  CHECK_REFUSED(resize_bilinear(x, 1, {.cubic_coefficient = -0.5}), "cubic_coefficient");
  CHECK_REFUSED(resize_bicubic(x, 1, {.cubic_coefficient = 0.5}), "resize_bicubic", "0.5");
  CHECK_REFUSED(resize_bilinear(x, INT64_MAX), "too large");
  CHECK_REFUSED(resize_bilinear(cast(x, DType::u8), 4), "resize_bilinear", "u8");
  CHECK_REFUSED(resize_bilinear(image_of({}, {1, 0, 2, 1}), 4), "empty along H");
}

}  // namespace spool::testing
