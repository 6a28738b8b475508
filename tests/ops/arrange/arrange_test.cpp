#include <spool/spool.h>

#include "tests/ops/decomposition.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing::arranging {
namespace {

/// 0, 1, 2, ... in row-major order.
Tensor counting(const Shape& shape, DType dtype = DType::f32) {
  return reshape(cast(arange(shape.numel(), {.device = device_under_test()}), dtype), shape);
}

Tensor positions(std::initializer_list<int32_t> values) {
  return to(tensor<int32_t>(values), device_under_test());
}

TEST_CASE("reshape and leading slices share storage") {
  const Tensor x = arange(24);
  const Tensor rows = slice(reshape(x, {-1, 4}), 2, 5);
  CHECK(rows.shape() == Shape{3, 4});
  CHECK(rows.values<float>().data() == x.values<float>().data() + 8);
  CHECK(squeeze(unsqueeze(rows, -1), 2).shape() == rows.shape());
  CHECK(flatten(zeros({0, 3, 4}), 1).shape() == Shape{0, 12});
  CHECK_REFUSED(reshape(x, {5, -1}), "reshape", "[24]", "[5,-1]");
  CHECK_REFUSED(reshape(x, {-1, -1}), "reshape", "-1");
  CHECK_REFUSED(squeeze(rows, 0), "squeeze", "3");
}

TEST_CASE("elements of every dtype move alike") {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i64, DType::u8}) {
    INFO(to_string(dtype));
    const Tensor x = counting({2, 3}, dtype);
    const Tensor column = counting({2, 1}, dtype);
    CHECK(has_values(transpose(x), {0, 3, 1, 4, 2, 5}));
    CHECK(has_values(flip(x, -1), {2, 1, 0, 5, 4, 3}));
    CHECK(has_values(broadcast_to(column, {2, 2}), {0, 0, 1, 1}));
    CHECK(has_values(concat({x, column}, 1), {0, 1, 2, 0, 3, 4, 5, 1}));
    CHECK(has_values(stack({column, column}, 1), {0, 0, 1, 1}));
    CHECK(has_values(split(x, 3, 1)[2], {2, 5}));
    CHECK(has_values(slice(x, {-1, 0}, {9, 3}, {1, 2}), {3, 5}));
    CHECK(has_values(slice_update(x, column, {0, 1}), {0, 0, 2, 3, 1, 5}));
    CHECK(has_values(pad(column, {{1, 0}, {0, 1}}, 9), {9, 9, 0, 9, 1, 9}));
    CHECK(has_values(take(x, positions({2, 2, 0}), 1), {2, 2, 0, 5, 5, 3}));
    CHECK(has_values(x, {0, 1, 2, 3, 4, 5}));
  }
}

TEST_CASE("arranging ops refuse what does not fit") {
  const Tensor x = counting({2, 3});
  CHECK_REFUSED(transpose(x, {0, 0}), "transpose", "[0,0]");
  CHECK_REFUSED(broadcast_to(x, {3, 3}), "broadcast_to", "[2,3]", "[3,3]");
  CHECK_REFUSED(concat({x, transpose(x)}, 0), "concat", "[2,3]", "[3,2]");
  CHECK_REFUSED(concat({x, x}, int64_t{1} << 32), "concat", "axis 4294967296");
  CHECK_REFUSED(concat({}, 0), "concat");
  CHECK_REFUSED(split(x, 2, 1), "split", "3", "2");
  CHECK_REFUSED(split(x, 0, 1), "split", "0");
  CHECK_REFUSED(slice(x, 0, 1, 0), "slice", "step");
  CHECK_REFUSED(slice_update(x, x, {0, 1}), "slice_update", "[2,3]");
  CHECK_REFUSED(pad(x, {{-1, 0}, {0, 0}}), "pad", "negative");
  CHECK_REFUSED(take(x, positions({3}), 1).to_vector<float>(), "take", "3");
  CHECK_REFUSED(take(x, x), "take", "f32");
  CHECK_REFUSED(one_hot(positions({-1}), 2).to_vector<float>(), "one_hot", "-1");
}

TEST_CASE("scatter_add sums repeats, and one_hot marks labels") {
  CHECK(has_values(scatter_add(counting({3}), positions({2, 0, 2}), counting({3}) + 10),
                   {11, 1, 24}));
  CHECK(has_values(one_hot(positions({2, 0}), 3), {0, 0, 1, 1, 0, 0}));
}

TEST_CASE("take_along_axis picks within each line, and broadcasts") {
  const Tensor x = counting({2, 3});
  const Tensor picks = reshape(positions({2, 0}), {2, 1});
  CHECK(has_same_bits(take_along_axis(x, picks, -1), tensor<float>({2, 3}, {2, 1})));
  CHECK(has_values(take_along_axis(x, reshape(positions({1, 0, 1}), {1, 3}), 0), {3, 1, 5}));
  CHECK(has_values(take_along_axis(x, transpose(picks), 1), {2, 0, 5, 3}));
  CHECK(has_values(take_along_axis(counting({1, 3}), picks, 1), {2, 0}));
  CHECK(take_along_axis(counting({0, 3}), slice(picks, 0, 0), 1).shape() == Shape{0, 1});
  CHECK_REFUSED(take_along_axis(x, positions({0, 1}), 1), "take_along_axis", "[2]", "rank");
  CHECK_REFUSED(take_along_axis(counting({3, 3}), picks, 1), "take_along_axis", "broadcast");
  CHECK_REFUSED(take_along_axis(x, picks + 1, 1).to_vector<float>(), "take_along_axis", "3");
}

TEST_CASE("ranges") {
  CHECK(has_values(linspace(1, 2, 5), {1, 1.25, 1.5, 1.75, 2}));
  CHECK(has_values(linspace(1, 2, 1), {1}));
  CHECK(has_values(eye(2, {.dtype = DType::i32}), {1, 0, 0, 1}));
  CHECK(arange(0).shape() == Shape{0});
}

TEST_CASE("linspace hits whole numbers exactly") {
  const TensorOptions i64 = {.dtype = DType::i64};
  for (const DType dtype : {DType::i64, DType::u8, DType::f32, DType::f64}) {
    for (int64_t count = 1; count <= 256; ++count) {
      const Tensor upwards = arange(count, {.dtype = dtype});
      CHECK(has_same_bits(linspace(0, count - 1, count, {.dtype = dtype}), upwards));
      CHECK(has_same_bits(linspace(count - 1, 0, count, {.dtype = dtype}), flip(upwards, 0)));
    }
  }
  CHECK(has_values(linspace(-3, 3, 5, i64), {-3, -1, 0, 1, 3}));
  CHECK(has_values(take(linspace(0.1, 4.1, 41, i64), tensor<int64_t>({8, 9, 19, 29, 39})),
                   {0, 1, 2, 3, 4}));
  CHECK(has_same_bits(linspace(INT64_MAX - 4, INT64_MAX, 3, i64),
                      tensor<int64_t>({INT64_MAX - 4, INT64_MAX - 2, INT64_MAX})));
  CHECK(has_values(linspace(-1.7e308, 1.7e308, 3, {.dtype = DType::f64}), {-1.7e308, 0, 1.7e308}));
}

TEST_CASE("ranges refuse what their dtype cannot hold") {
  CHECK_REFUSED(linspace(0, 300, 4, {.dtype = DType::u8}), "linspace", "u8", "300");
  CHECK_REFUSED(linspace(0, 1e300, 4), "linspace", "f32");
  CHECK_REFUSED(arange(257, {.dtype = DType::u8}), "arange", "u8", "256");
  CHECK_REFUSED(arange((1 << 24) + 3), "arange", "f32", "16777217");
  CHECK_REFUSED(arange(258, {.dtype = DType::bf16}), "arange", "bf16", "257");
  CHECK(arange(257, {.dtype = DType::bf16}).numel() == 257);
}

TEST_CASE("the mean of a million look-ups of one row has a gradient of 1") {
  const Tensor indices = placed(ones(1'000'000, {.dtype = DType::i64}));
  const auto by_take = [&](Tensor table) { return mean(take(table, indices)); };
  CHECK(has_values(grad(by_take)(placed(ones({2, 1}))), {0, 1}));
  const auto along = [&](Tensor table) { return mean(take_along_axis(table, indices, 0)); };
  CHECK(has_values(grad(along)(placed(ones(2))), {0, 1}));
}

TEST_CASE("scatter_add sums in f64 and in order, on any path") {
  for (const Shape& shape :
       {Shape(2, 3, 37), Shape(1, 5, 1030), Shape(3, 400, 16), Shape(2, 7, 1)}) {
    const Tensor x = random_tensor(shape, 1);
    const Tensor indices = random_tensor(150, 2, DType::i64, 0, shape[1]);
    const Tensor updates = random_tensor({shape[0], 150, shape[2]}, 3);
    Tensor expected = cast(x, DType::f64);
    for (int64_t k = 0; k < 150; ++k) {
      const Tensor row = one_hot(slice(indices, k, k + 1), shape[1], DType::f64);
      expected += transpose(row) * cast(slice(updates, {0, k}, {shape[0], k + 1}), DType::f64);
    }
    const auto check = [&] {
      CHECK(has_same_bits(scatter_add(placed(x), placed(indices), placed(updates), 1),
                          cast(expected, DType::f32)));
    };
    for_each_simd_target(check);
    with_portable_kernels(check);
    with_threads(3, check);
  }
}

TEST_CASE("empty tensors pass through, with their gradients") {
  const auto f = [](const Tensor& x) {
    const Tensor moved = flip(transpose(concat({x, x}, 1)), 0);
    return sum(pad(take(moved, positions({1}), 0), {1, 1}, 2));
  };
  const auto [value, gradient] = value_and_grad(f)(counting({0, 3}));
  CHECK(value.item() == 12);
  CHECK(gradient.shape() == Shape{0, 3});
}

}  // namespace
}  // namespace spool::testing::arranging
