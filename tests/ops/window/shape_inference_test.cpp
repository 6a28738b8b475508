#include <spool/shape_inference.h>

#include <ostream>

#include "tests/support/windows.h"

namespace spool::testing {

TEST_CASE("inference keeps whatever is known") {
  const PartialShape any = PartialShape::unknown_rank();
  const PartialShape x = {unknown, 35, unknown, 8};
  CHECK(infer_max_pool(x, {.window = 3, .strides = 2}) == PartialShape(unknown, 17, unknown, 8));
  CHECK(infer_avg_pool(any, {.window = 2, .layout = "NCW"}) ==
        PartialShape(unknown, unknown, unknown));
  CHECK(infer_conv(x, any, {.strides = 2, .padding = Padding::same}) ==
        PartialShape(unknown, 18, unknown, unknown));
  CHECK(infer_conv(x, {3, 3, 2, 12}, {.groups = unknown}) ==
        PartialShape(unknown, 33, unknown, 12));
  CHECK(infer_conv_transpose(x, {3, 3, 5, 8}, {.strides = 2}) ==
        PartialShape(unknown, 71, unknown, 5));
  CHECK(infer_space_to_batch(x, {5}) == PartialShape(unknown, 7, unknown, 8));
  CHECK(infer_batch_to_space(any, {2, 2}) == any);
  CHECK(infer_batch_to_space({8, 3, 3, 1}, 2, unknown_margins) ==
        PartialShape(2, unknown, unknown, 1));
  CHECK(infer_depth_to_space(x, 2) == PartialShape(unknown, 70, unknown, 2));
}

TEST_CASE("inference refuses what the known parts rule out") {
  const PartialShape x = {unknown, 3, unknown, 8};
  CHECK_REFUSED(infer_max_pool(x, {.window = 4}), "spans 4 along H", "[?,3,?,8]");
  CHECK_REFUSED(infer_max_pool(PartialShape::unknown_rank(), {.window = 2, .padding = 2}),
                "no input element");
  CHECK_REFUSED(infer_conv(x, {unknown, unknown, 3, 4}), "8 channels", "expects 3");
  CHECK_REFUSED(infer_conv(x, {1, 1, unknown, 6}, {.groups = 3}), "8 input channels", "3 groups");
  CHECK_REFUSED(infer_conv(x, {1, 1, 3, 6}, {.groups = unknown}), "8 channels");
  CHECK_REFUSED(infer_avg_pool_grad({1, 2, 1, 8}, x, {.window = 2}), "dy has shape [1,2,1,8]");
  CHECK_REFUSED(infer_batch_to_space({6, 1, 1, 1}, {4, unknown}), "not divisible by 4");
  CHECK_REFUSED(infer_space_to_depth(x, 2), "3 along H");
}

TEST_CASE("a real call refuses an unknown option") {
  const Tensor x = random_image({4, 4, 4, 4}, 1);
  CHECK_REFUSED(max_pool(x, {.window = unknown}), "max_pool", "spool::unknown");
  CHECK_REFUSED(max_pool(x, {.window = 2, .strides = {1, 2, 2, unknown}}), "spool::unknown");
  CHECK_REFUSED(conv(x, x, {.strides = {unknown, 1, 1, 1}}), "conv", "spool::unknown");
  CHECK_REFUSED(conv(x, x, {.padding = unknown}), "conv", "spool::unknown");
  CHECK_REFUSED(conv(x, x, {.groups = unknown}), "conv", "spool::unknown");
  CHECK_REFUSED(conv_transpose(x, x, {.groups = unknown}), "conv_transpose", "spool::unknown");
  CHECK_REFUSED(conv_transpose(x, x, {.strides = unknown}), "conv_transpose", "spool::unknown");
  CHECK_REFUSED(batch_to_space(x, 2, unknown_margins), "batch_to_space", "spool::unknown");
  CHECK_REFUSED(space_to_depth(x, unknown), "space_to_depth", "spool::unknown");
}

}  // namespace spool::testing
