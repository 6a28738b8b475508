#include <sched.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "distributed/job.h"
#include "tests/distributed/ranks/group.h"

namespace spool::testing {
namespace {

Tensor rank_filled(const Shape& shape, double value, DType dtype = DType::f64) {
  return full(shape, value, {.dtype = dtype, .device = rank_device()});
}

/// 1 + 2 + ... + ranks.
double sum_of_places() { return group().ranks() * (group().ranks() + 1) / 2.0; }

TEST_CASE("the ranks of a host share its cores and take its GPUs in turn") {
  cpu_set_t cores;
  REQUIRE(sched_getaffinity(0, sizeof(cores), &cores) == 0);
  const int share = std::max(CPU_COUNT(&cores) / group().ranks(), 1);
  CHECK(num_threads() <= share);
  CHECK(group().device(Device::cpu()).is_cpu());
  if (!device_under_test().is_cpu()) {
    CHECK(group().device(Device::cuda()).index() == group().rank() % std::max(gpu_count(), 1));
  }
}

TEST_CASE("sum adds every rank's tensor, and leaves the input as it was") {
  const double place = group().rank() + 1;
  for (const DType dtype : {DType::f32, DType::f64, DType::i32, DType::i64}) {
    const Tensor x = rank_filled({2, 3}, place, dtype);
    CHECK(is_close(group().sum(x), rank_filled({2, 3}, sum_of_places(), dtype)));
    CHECK(is_close(x, rank_filled({2, 3}, place, dtype)));
    CHECK(has_values(group().sum(rank_filled({}, place, dtype)), {sum_of_places()}));
  }
  CHECK(group().sum(rank_filled({0, 4}, 1)).shape() == Shape(0, 4));
}

TEST_CASE("mean follows its weights, and leaves out a NaN of weight 0") {
  const double place = group().rank() + 1;
  CHECK(has_values(group().mean(rank_filled({}, place)), {sum_of_places() / group().ranks()}));
  CHECK(has_values(group().mean(rank_filled({}, place), place), {(2 * group().ranks() + 1) / 3.0}));
  const Tensor x = rank_filled({2}, is_last_rank() ? 7 : NAN);
  CHECK(has_values(group().mean(x, is_last_rank() ? 3 : 0), {7, 7}));
}

TEST_CASE("sum has gradients of any order") {
  // Each rank's loss is s^3, for the sum s. They all depend on this rank's x.
  const auto cube = [](Tensor x) { return pow(group().sum(x), 3); };
  const Tensor x = rank_filled({}, group().rank() + 1);
  const double s = sum_of_places();
  const double ranks = group().ranks();
  CHECK(has_values(grad(cube)(x), {ranks * 3 * s * s}));
  CHECK(has_values(grad(grad(cube))(x), {ranks * ranks * 6 * s}));
}

void check_average(const std::vector<std::pair<Shape, DType>>& specs) {
  Gradients gradients;
  for (const auto& [shape, dtype] : specs) {
    const auto index = static_cast<double>(gradients.size());
    gradients.set(Parameter("p" + std::to_string(gradients.size()), rank_filled(shape, 0, dtype)),
                  rank_filled(shape, index + 2 * group().rank(), dtype));
  }
  double expected = group().ranks() - 1;
  for (const auto& [parameter, gradient] : group().average(gradients)) {
    CHECK(has_same_bits(gradient, full_like(parameter.value(), expected++)));
  }
  CHECK(expected == static_cast<double>(group().ranks() - 1 + gradients.size()));
}

TEST_CASE("average takes f32 and f64 gradients of any shape, and no others") {
  check_average({{{2, 3}, DType::f32},
                 {{}, DType::f32},
                 {{0, 2}, DType::f32},
                 {{5}, DType::f64},
                 {{3}, DType::f32}});
  check_average({});
  for (const DType dtype : {DType::f16, DType::bf16}) {
    CHECK_REFUSED(check_average({{{3}, DType::f32}, {{64}, dtype}}), "'p1'", "f32 or f64");
  }
}

TEST_CASE("average takes a gradient larger than a bucket" * doctest::test_suite("full size")) {
  check_average({{{3}, DType::f32}, {{(8 << 20) + 1}, DType::f32}, {{4}, DType::f32}});
}

TEST_CASE("broadcast gives every entry rank 0's value") {
  const auto make = [](int seed) {
    const ParameterStore store(
        {.device = rank_device(), .seed = static_cast<uint64_t>(seed), .stream = group().rank()});
    const Sequential net{Linear(store.root() / "linear", 3, 4), Dropout(store.root() / "dropout")};
    store.root().parameter("flags", tensor<bool>({seed == 0, seed != 0}), {.trainable = false});
    store.root().parameter("nothing", {0}, Init::constant(0));
    return store;
  };
  const ParameterStore store = make(group().rank());
  const Tensor before = store.at("linear.weight").value();
  group().broadcast(store);
  for (const auto& [name, value] : make(0).values()) {
    CHECK(has_same_bits(store.at(name).value(), value));
  }
  CHECK(has_same_bits(before, make(group().rank()).at("linear.weight").value()));
}

TEST_CASE("each rank drops its own elements, and a store that would not is refused") {
  if (is_alone()) return;
  const ParameterStore store({.device = rank_device(), .stream = group().rank()});
  const Dropout drop(store.root() / "dropout");
  group().broadcast(store);
  const Tensor masks = from_each_rank(drop(rank_filled({10000}, 1), Mode::train));
  const Tensor alike = equal(slice(masks, 0, 1), slice(masks, -1, group().ranks()));
  CHECK(has_values(mean(cast(alike, DType::f64)), {0.5}, {0, 0.02}));

  const ParameterStore forgetful;
  forgetful.root().generator("noise");
  CHECK_REFUSED(group().broadcast(forgetful), "'noise'", ".stream = group.rank()");
}

TEST_CASE("ranks whose models differ all get an error that names the parameter") {
  if (is_alone()) return;
  const std::string last = "rank " + std::to_string(group().ranks() - 1);
  const ParameterStore wider;
  const Sequential net{Linear(wider.root() / "stem", 2, 2),
                       Linear(wider.root() / "head", 2, is_last_rank() ? 4 : 3)};
  CHECK_REFUSED(group().broadcast(wider), "'head.weight' f32[2,3]", last, "'head.weight' f32[2,4]");

  const ParameterStore longer;
  if (is_last_rank()) longer.root().parameter("extra", {1}, Init::constant(0));
  CHECK_REFUSED(group().broadcast(longer), "rank 0 has nothing more", "'extra'");

  Gradients gradients;
  if (!is_last_rank()) gradients.set(wider.at("stem.bias"), ones({2}));
  CHECK_REFUSED(group().average(gradients), "average", "'stem.bias'", last + " has nothing more");
}

TEST_CASE("ranks whose calls differ all get an error, and can carry on") {
  if (is_alone()) return;
  CHECK_REFUSED(is_last_rank() ? group().mean(ones({})) : group().sum(ones({})), "reached sum",
                "reached mean");
  CHECK_REFUSED(group().sum(ones({is_last_rank() ? 0 : 2})), "f32[2]", "f32[0]");
  CHECK(has_values(group().sum(ones({})), {static_cast<double>(group().ranks())}));
}

TEST_CASE("a call is refused while another thread is in one") {
  if (is_alone()) return;
  {
    const auto turn = detail::take_turn(detail::this_job());
    std::thread([] {
      CHECK_REFUSED(group().barrier(), "two threads");
      CHECK_REFUSED(group().sum(ones({})), "two threads");
      CHECK_REFUSED(group().average({}), "two threads");
    }).join();
  }
  CHECK(has_values(group().sum(ones({})), {static_cast<double>(group().ranks())}));
}

TEST_CASE("reductions refuse what they cannot add") {
  CHECK_REFUSED(group().sum(tensor<uint8_t>({1})), "sum", "u8", "cast");
  CHECK_REFUSED(group().mean(tensor<int64_t>({1})), "mean", "i64", "cast");
  CHECK_REFUSED(group().mean(ones({}), -1), "weight", "-1");
  CHECK_REFUSED(group().mean(ones({}), NAN), "weight", "nan");
  CHECK_REFUSED(group().mean(ones({}), 0), "0 on every rank");
}

}  // namespace
}  // namespace spool::testing
