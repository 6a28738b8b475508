// The GPU's own tuned bodies: that each is taken, and that it keeps the CPU's rules.
#include <cmath>

#include "ops/norm/batch_statistics.h"
#include "tests/devices/cuda/compare.h"
#include "tests/support/dice.h"

namespace spool::testing {
namespace {

Tensor with_many_ties(const Shape& shape) {
  return cast(random_tensor(shape, 5, DType::i32, -2, 2), DType::f32);
}

Tensor with_many_nans(const Shape& shape) {
  const Tensor x = with_many_ties(shape);
  const Tensor pick = random_tensor(shape, 6);
  return where(pick < -0.2, full_like(x, NAN), where(pick < 0.1, full_like(x, -INFINITY), x));
}

const std::vector<PoolOptions> packed_pools = {
    {.window = 3, .strides = 2},
    {.window = 3, .strides = 1, .padding = Padding::same},
    {.window = {2, 5}, .strides = {3, 2}, .padding = {{1, 0}, {2, 3}}},
    {.window = {3, 2}, .strides = {2, 4}, .padding = 1, .rounding = Rounding::ceil},
    {.window = {15, 17}, .strides = 4, .padding = 6}};

TEST_CASE("packed max pools keep the rules for ties, NaNs and padding") {
  for (PoolOptions options : packed_pools) {
    for (const Nans nans : {Nans::skip, Nans::propagate}) {
      options.nans = nans;
      INFO("window ", to_string(options.window));
      const Function pool = [&](const Tensor& x) { return max_pool(x, options); };
      const Tensor x = with_many_nans({2, 9, 11, 12});
      CHECK(gpu_matches_cpu(pool, {x}, exactly));
      CHECK(gpu_matches_cpu(pool, {with_many_ties(x.shape())}, exactly));
      CHECK(gpu_paths(grad(pool, on_gpu(pool(x))), {x}) == "packed packed");
    }
  }
}

TEST_CASE("packed average pools divide as the CPU does") {
  for (PoolOptions options : packed_pools) {
    for (const bool count_padding : {false, true}) {
      options.count_padding = count_padding;
      INFO("window ", to_string(options.window));
      const Function pool = [&](const Tensor& x) { return avg_pool(x, options); };
      const Tensor x = random_tensor({2, 9, 11, 12}, 1);
      CHECK(gpu_matches_cpu(pool, {x}, default_tolerance(DType::f32)));
      CHECK(gpu_paths(grad(pool, on_gpu(pool(x))), {x}) == "packed packed");
    }
  }
}

TEST_CASE("the four Inception max pools equal the CPU's on many ties" *
          doctest::test_suite("full size")) {
  const int64_t batch = gpu_under_test() == simulated_gpu() ? 1 : 32;
  const PoolOptions shrinking{.window = 3, .strides = 2};
  const std::vector<std::pair<Shape, PoolOptions>> pools = {
      {{batch, 71, 71, 192}, shrinking},
      {{batch, 35, 35, 288}, shrinking},
      {{batch, 17, 17, 1248}, shrinking},
      {{batch, 8, 8, 2048}, {.window = 3, .strides = 1, .padding = Padding::same}}};
  for (const auto& one : pools) {
    INFO(one.first);
    const Function pool = [&](const Tensor& x) { return max_pool(x, one.second); };
    const Tensor x = with_many_ties(one.first);
    CHECK(gpu_matches_cpu(pool, {x}, exactly));
    CHECK(gpu_paths(pool, {x}) == "packed");
  }
}

TEST_CASE("packed batch norm agrees with the CPU, with and without its relu") {
  for (const Activation activation : {Activation::none, Activation::relu}) {
    const Function train = [&](const Tensor& x, const Tensor& scale, const Tensor& bias) {
      return batch_norm(x, scale, bias, {.activation = activation});
    };
    const Function infer = [&](const Tensor& x, const Tensor& scale, const Tensor& bias) {
      const Tensor given = detach(bias);
      return batch_norm_inference(x, scale, bias, given, exp(given), {.activation = activation});
    };
    // One block and several, and rows that do not fill a thread's share.
    for (const int64_t rows : {3, 65, 4099}) {
      INFO(rows, " rows");
      const Tensors inputs = {random_tensor({rows, 12}, 1), random_tensor({12}, 2),
                              random_tensor({12}, 3)};
      CHECK(gpu_matches_cpu(train, inputs, {1e-4, 2e-5}));
      CHECK(gpu_matches_cpu(infer, inputs, {1e-4, 2e-5}));
      const Function with_gradient = grad(train, on_gpu(inputs[0]));
      CHECK(gpu_paths(with_gradient, inputs) == "packed packed packed");
    }
  }
}

TEST_CASE("packed batch norm keeps its digits far from zero") {
  const Tensor x = broadcast_to(tensor<float>({9999, 10000, 10001, 10000}, {4, 1}), {4, 4});
  const Tensor y = batch_norm(on_gpu(x), on_gpu(ones({4})), on_gpu(zeros({4})));
  CHECK(has_values(slice(transpose(y), 3, 4), {-1.4142, 0, 1.4142, 0}, {0, 1e-4}));

  // Squares of these would cancel even in double.
  const Tensor far = cast(random_tensor({4099, 4}, 1, DType::i32, 0, 2), DType::f32) + 0x1p23;
  const auto variance = [](const Tensor& t) { return detail::channel_moments(t, -1)[1]; };
  CHECK(is_close(variance(on_gpu(far)), variance(far - 0x1p23)));
}

TEST_CASE("a reduction is one launch, whatever its extents, and leaves nothing for the next" *
          doctest::test_suite("shared memory")) {
  Dice dice(20);
  for (int round = 0; round < 60; ++round) {
    Shape shape{dice.one_of({1, 2, 7}), dice.one_of({1, 3, 4, 31, 257, 2053}),
                dice.one_of({1, 1, 2, 3, 33})};
    if (round < 2) shape = round == 0 ? Shape{1, 300007, 1} : Shape{40009, 5, 1};
    INFO(shape);
    const Tensor x = with_many_ties(shape);
    const Tensor moved = on_gpu(x);
    const int64_t launches = simulation().launches;
    const Tensor total = sum(moved, 1);
    CHECK(simulation().launches - launches <= 1);
    CHECK(is_close(total, sum(x, 1), exactly));
    CHECK(is_close(argmax(moved, 1), argmax(x, 1)));
  }
}

TEST_CASE("packed elementwise kernels broadcast, and decline what is not aligned") {
  const Function product = [](const Tensor& a, const Tensor& b) { return a * b; };
  const Tensor x = random_tensor({3, 5, 8}, 1);
  for (const Shape& shape : {Shape{3, 5, 8}, Shape{8}, Shape{3, 1, 8}, Shape{5, 1}, Shape{}}) {
    INFO(shape);
    const Tensor other = random_tensor(shape, 2);
    CHECK(gpu_matches_cpu(product, {x, other}, default_tolerance(DType::f32)));
    CHECK(gpu_matches_cpu(product, {other, x}, default_tolerance(DType::f32)));
    CHECK(gpu_paths(product, {x, other}) == "packed");
  }

  const auto tanh_from = [](int64_t first) -> Function {
    return [first](const Tensor& t) { return tanh(slice(flatten(t), first, first + 16)); };
  };
  CHECK(gpu_paths(tanh_from(4), {x}) == "packed");
  CHECK(gpu_paths(tanh_from(1), {x}) == "portable");
  CHECK(gpu_matches_cpu(tanh_from(4), {x}, default_tolerance(DType::f32)));
  CHECK(gpu_matches_cpu(tanh_from(1), {x}, default_tolerance(DType::f32)));
}

TEST_CASE("copies move packs where they can, and single elements elsewhere") {
  const std::vector<std::pair<Function, std::string>> copies = {
      {[](const Tensor& x) { return transpose(x, {1, 0, 2}); }, "packed"},
      {[](const Tensor& x) { return flip(x, 1); }, "packed"},
      {[](const Tensor& x) { return concat({x, x}, -1); }, "table"},
      {[](const Tensor& x) { return concat(Tensors(19, x), 1); }, "table"},
      {[](const Tensor& x) { return transpose(x, {2, 0, 1}); }, "narrow"},
      {[](const Tensor& x) { return flip(x, 2); }, "narrow"},
      {[](const Tensor& x) { return slice(x, {0, 0, 1}, {3, 5, 5}); }, "narrow"}};
  const Tensor x = random_tensor({3, 5, 8}, 1);
  for (const auto& [copy, paths] : copies) {
    CHECK(gpu_matches_cpu(copy, {x}, exactly));
    CHECK(gpu_paths(copy, {x}) == paths);
  }
}

TEST_CASE("a transpose of two long axes goes by squares" * doctest::test_suite("shared memory")) {
  const Tensor x = random_tensor({3, 37, 2, 70}, 1);
  for (const Ints& axes : {Ints{0, 3, 2, 1}, Ints{3, 2, 0, 1}, Ints{2, 3, 0, 1}}) {
    const Function f = [&](const Tensor& t) { return transpose(t, axes); };
    CHECK(gpu_matches_cpu(f, {x}, exactly));
    CHECK(gpu_paths(f, {x}) == "squares");
  }
}

TEST_CASE("scatter-add sums repeated indices in their order") {
  const Function scatter = [](const Tensor& x, const Tensor& indices, const Tensor& updates) {
    return scatter_add(x, indices, updates, 1);
  };
  const Tensors inputs = {random_tensor({2, 13, 3}, 1), random_tensor({90}, 2, DType::i64, 0, 13),
                          random_tensor({2, 90, 3}, 3)};
  CHECK(gpu_matches_cpu(scatter, inputs, exactly));
  CHECK(gpu_paths(scatter, inputs).ends_with("shares"));
}

TEST_CASE("a generator draws the CPU's very bits") {
  const auto draw = [](Device device, DType dtype) {
    const Generator random(7);
    const TensorOptions options{.dtype = dtype, .device = device};
    const Tensor uniform = random.uniform({1001}, -2, 3, options);
    return concat({uniform, random.normal({1001}, 1, 2, options)}, 0);
  };
  for (const DType dtype : {DType::f32, DType::f64}) {
    CHECK(has_same_bits(draw(gpu_under_test(), dtype), draw(Device::cpu(), dtype)));
  }
}

}  // namespace
}  // namespace spool::testing
