#include <spool/spool.h>

#include <cmath>

#include "tests/ops/decomposition.h"

namespace spool::testing::categorical {
namespace {

TEST_CASE("categorical draws each class as often as softmax says, and never one of -inf") {
  constexpr int draws = 4000;
  const Tensor chances =
      tensor<double>({0, 0.1, 0, 0.6, 0.3, 0, 0, 0.5, 0, 0, 0, 0, 0.25, 0.25}, {2, 7});
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor logits = placed(cast(log(chances) + 1000, dtype));
    const Tensor in_one_call = Generator(1).categorical(logits, draws);
    const Tensor row_by_row =
        transpose(Generator(2).categorical(broadcast_to(logits, {draws, 2, 7})));
    for (const Tensor& drawn : {in_one_call, row_by_row}) {
      REQUIRE(drawn.spec() == TensorSpec{{2, draws}, DType::i64, logits.device()});
      const Tensor shares = to(mean(one_hot(drawn, 7, DType::f64), 1), Device::cpu());
      const Tensor four_deviations = 4 * sqrt(chances * (1 - chances) / draws);
      CHECK(all(abs(shares - chances) <= four_deviations).item<bool>());
    }
  }
}

TEST_CASE("categorical reaches every class, whatever their number") {
  for (int classes = 1; classes < 20; ++classes) {
    CHECK(is_close(Generator(1).categorical(placed(log(eye(classes)))),
                   arange(classes, {.dtype = DType::i64})));
  }
}

TEST_CASE("categorical follows its seed, on any device and under compile") {
  const Tensor logits = random_tensor({50, 9}, 1);
  const Generator generator(5);
  const Tensor first = generator.categorical(logits);
  CHECK(is_close(Generator(5).categorical(placed(logits)), first));
  CHECK(is_close(compile([](Tensor x) { return Generator(5).categorical(x); })(logits), first));
  CHECK_FALSE(is_close(generator.categorical(logits), first));
}

TEST_CASE("categorical takes no rows or no draws, and refuses a row without chances") {
  const Generator generator(1);
  CHECK(generator.categorical(placed(zeros({0, 3}))).shape() == Shape(0));
  CHECK(generator.categorical(placed(zeros({2, 3})), 0).shape() == Shape(2, 0));
  CHECK(generator.categorical(placed(zeros({3}))).rank() == 0);
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    const Tensor logits = placed_floats({0, 0, -INFINITY, bad}, {2, 2});
    CHECK_REFUSED(generator.categorical(logits).to_vector<int64_t>(), "categorical", "NaN", "-inf");
  }
  CHECK_REFUSED(generator.categorical(zeros({2, 0})), "categorical", "no class");
  CHECK_REFUSED(generator.categorical(zeros({2}), -1), "categorical", "draws");
  CHECK_REFUSED(generator.categorical(tensor<int32_t>({1})), "categorical", "i32");
}

}  // namespace
}  // namespace spool::testing::categorical
