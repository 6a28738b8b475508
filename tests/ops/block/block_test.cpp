#include <spool/arrange.h>
#include <spool/block.h>

#include "tests/support/windows.h"

namespace spool::testing {

TEST_CASE("space_to_batch pads, and batch_to_space crops it back") {
  const Tensor x = signal_of({1, 2, 3, 4, 5});
  const Tensor batched = space_to_batch(x, {3}, {{1, 0}});
  CHECK(is_close(batched, image_of({0, 3, 1, 4, 2, 5}, {3, 2, 1})));
  CHECK(is_close(batch_to_space(batched, {3}, {{1, 0}}), x));
  CHECK_REFUSED(space_to_batch(x, {3}), "space_to_batch", "axis 1", "has 5", "block of 3");
}

TEST_CASE("crops and paddings may be i32 or i64 tensors") {
  const Tensor x = signal_of({1, 2, 3, 4, 5});
  const Tensor margins = to(tensor<int32_t>({1, 0}, {1, 2}), x.device());
  CHECK(
      is_close(batch_to_space(space_to_batch(x, {3}, margins), {3}, cast(margins, DType::i64)), x));
  CHECK_REFUSED(space_to_batch(x, {3}, cast(margins, DType::f32)), "i32 or i64", "f32");
  CHECK_REFUSED(space_to_batch(x, {3}, flatten(margins)), "[1,2]", "not [2]");
}

TEST_CASE("batch_to_space refuses crops and blocks that cannot be") {
  const Tensor x = random_image({3, 2, 1}, 1);
  CHECK_REFUSED(batch_to_space(x, {3}, {{-1, 0}}), "crop of -1", "negative");
  CHECK_REFUSED(batch_to_space(x, {3}, {{4, 3}}), "(4, 3)", "more than the 6");
  CHECK_REFUSED(batch_to_space(x, {3}, {{INT64_MAX, INT64_MAX}}), "more than the 6");
  CHECK(batch_to_space(x, {3}, {{4, 2}}).shape() == Shape(1, 0, 1));
  CHECK_REFUSED(batch_to_space(x, {2}), "[3,2,1]", "not divisible by 2");
  CHECK_REFUSED(batch_to_space(x, 3), "rank 4", "give a list");
  const int64_t huge = int64_t{1} << 32;
  CHECK_REFUSED(batch_to_space(random_image({4, 1, 1, 1}, 1), {huge, huge}), "too large",
                "4294967296");
}

TEST_CASE("the batch block ops work at the highest rank") {
  const Tensor x = random_image({2, 4, 4, 3, 4, 4, 2, 2}, 1);
  const BlockShape block = {2, 2, 2, 2, 2, 2};
  const Margins margins = {0, 0, {1, 0}, 0, 0, 1};
  const Tensor batched = space_to_batch(x, block, margins);
  CHECK(batched.shape() == Shape(128, 2, 2, 2, 2, 2, 2, 2));
  CHECK(has_same_bits(batch_to_space(batched, block, margins), x));
}

TEST_CASE("the depth ops order channels as TensorFlow does, or as PyTorch does") {
  const Tensor x = image_of({0, 1, 2, 3, 4, 5, 6, 7}, {1, 8, 1, 1});
  CHECK(is_close(depth_to_space(x, 2, {.layout = "NCHW"}),
                 image_of({0, 2, 4, 6, 1, 3, 5, 7}, {1, 2, 2, 2})));
  CHECK(is_close(depth_to_space(x, 2, {.layout = "NCHW", .channel_major = true}),
                 reshape(x, {1, 2, 2, 2})));
  CHECK_REFUSED(depth_to_space(x, 3, {.layout = "NCHW"}), "8 channels", "9 elements");
  CHECK_REFUSED(space_to_depth(x, 2), "1 along W", "block of 2");
}

}  // namespace spool::testing
