// bf16 under `compile`, with every fusion forced.
#include "tests/devices/cpu/bf16/bf16_twin.h"
#include "tests/graph/forced.h"

namespace spool::testing {
namespace {

/// Small whole numbers, which bf16 holds, times a factor that it rounds to 1. Sums of their
/// products are exact in any order, so a result shows just which operands were rounded.
Tensor nearly_whole(const Shape& shape, uint64_t seed) {
  return cast(Generator(seed).integers(shape, -3, 4), DType::f32) * (1 + 0x1p-10);
}

Tensor whole(const Tensor& x) { return cast(cast(x, DType::bf16), DType::f32); }

}  // namespace

TEST_CASE("kept weights follow their values and each call's precision") {
  const Tensor x = nearly_whole({4, 3, 3, 32}, 1);
  const Tensor shortcut = whole(nearly_whole({4, 3, 3, 16}, 2));
  const auto products = [&](const Tensor& images, const Tensor& filter, Precision precision) {
    const Tensor y = conv(images, filter, {.padding = Padding::same, .precision = precision});
    return Tensors{relu(y + shortcut),
                   linear(flatten(images, 1), reshape(filter, {-1, 16}), {.precision = precision})};
  };
  for_each_bf16_kernel([&] {
    const Forced forced;
    const Parameter filter("filter", nearly_whole({3, 3, 32, 16}, 3));
    Precision precision = Precision::f32;
    const Function predict =
        compile([&](const Tensor& images) { return products(images, filter.value(), precision); });
    for (int round = 0; round < 4; ++round) {
      precision = Precision::f32;
      check_all_close(predict(Tensors{x}), products(x, filter.value(), Precision::f32));
      precision = Precision::bf16;
      const Profiler profiler;
      const Tensors rounded = predict(Tensors{x});
      CHECK(has_run(profiler, "conv+add+relu"));
      check_all_same(rounded, products(whole(x), whole(filter.value()), Precision::f32));
      if (round == 1) filter.assign(nearly_whole({3, 3, 32, 16}, 4));
    }
  });
}

TEST_CASE("blocks of rows round the operands of all three passes") {
  const Tensors operands = {nearly_whole({11, 4, 4, 2}, 1), nearly_whole({3, 3, 2, 8}, 2),
                            nearly_whole({11, 4, 4, 8}, 3)};
  const auto passes = [](Precision precision) {
    return [=](const Tensor& x, const Tensor& filter, const Tensor& dy) {
      const auto [y, pullback] = vjp(
          [&](const Tensor& images, const Tensor& weights) {
            return conv(relu(images), weights, {.padding = Padding::same, .precision = precision});
          },
          {x, filter});
      const Tensors gradients = pullback(Tensors{-dy});
      return Tensors{-y[0], gradients[0], gradients[1]};
    };
  };
  const Tensors expected =
      passes(Precision::f32)(whole(operands[0]), whole(operands[1]), whole(operands[2]));
  for_each_bf16_kernel([&] {
    const Forced forced;
    const Profiler profiler;
    const Tensors results = compile(passes(Precision::bf16))(operands);
    CHECK(has_run(profiler, "+conv"));
    for (int i = 0; i < 3; ++i) CHECK(is_close(results[i], expected[i], {0, 0}));
  });
}

TEST_CASE("compiled training in bf16 stays near eager, and repeats on any number of threads") {
  const auto train = [](Precision precision, bool compiles) {
    BranchedNet net{DType::f32, precision};
    net.store.freeze("point");
    const Function predict = [&](const Tensor& x) { return net.logits(x, Mode::eval); };
    const Function step = compiles ? compile(net.stepper()) : net.stepper();
    for (int round = 0; round < 2; ++round) step(net.batch(4, round));
    Tensors results = values_of(net.store);
    results.push_back((compiles ? compile(predict) : predict)(net.batch(4, 9)[0]));
    return results;
  };
  const Forced forced;
  const Tensors exact = train(Precision::f32, true);
  for_each_bf16_kernel([&] {
    const Tensors eager = train(Precision::bf16, false);
    Tensors compiled;
    with_threads(1, [&] { compiled = train(Precision::bf16, true); });
    with_threads(3, [&] { check_all_same(train(Precision::bf16, true), compiled); });
    CHECK_FALSE(has_same_bits(compiled.back(), exact.back()));
    // Where two sums differ in their last bit, one may round up and the other down.
    for (std::size_t i = 0; i < eager.size(); ++i) {
      CHECK(is_close(compiled[i], eager[i], {0x1p-7, 0x1p-7}));
    }
  });
}

}  // namespace spool::testing
