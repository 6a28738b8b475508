// What compiled functions hold, with the switches that users get.
#include "core/memory/memory.h"

#include "examples/inception/model.h"
#include "tests/graph/forced.h"

namespace spool::testing {
namespace {

int64_t second_peak_of(Action action) {
  action();
  return peak_of(action);
}

void check_peak(const Function& f, const Tensors& inputs) {
  const Function compiled = compile(f);
  constexpr int64_t numbers = 64;  // Those in a formula all exist at once.
  CHECK(second_peak_of([&] { compiled(inputs); }) <= second_peak_of([&] { f(inputs); }) + numbers);
}

TEST_CASE("a compiled Inception step is fused, is right, and takes no more memory" *
          doctest::test_suite("full size")) {
  const ParameterStore store({.dtype = DType::f64});
  const Sequential net = inception::make_net(store.root(), 1, 10);
  const Function step = [&](const Tensor& x) {
    Tape tape(store.trainable());
    Tensors gradients;
    for (const auto& entry : tape.gradient(mean(square(net(x, Mode::train)))))
      gradients.push_back(entry.gradient);
    return gradients;
  };
  const Tensors images = {random_tensor({50, 20, 20, 1}, 1, DType::f64)};
  check_peak(step, images);
  const Profiler profiler;
  check_all_close(compile(step)(images), step(images));
  CHECK(has_run(profiler, "4 conv+4 moments"));
}

TEST_CASE("chains, and tensors that are made on the way, take no more memory") {
  const Tensor x = random_tensor({1 << 20}, 1);
  check_peak([](const Tensor& y) { return tanh(y * 2 + 1); }, {x});
  check_peak(grad([](const Tensor& y) { return sum(sin(y) * cos(y) + y); }), {x});
  check_peak(
      [](const Tensor& z) {
        Tensor y = z * 2;
        const double largest = max(y).item();
        return tanh(std::move(y) / largest) + 1;
      },
      {x});
  const std::vector<float> values = x.to_vector<float>();
  check_peak(
      [&](Tensor total) {
        for (int i = 0; i < 20; ++i) total = std::move(total) + tensor(values);
        return total;
      },
      {x});
}

TEST_CASE("kept weights go with their source, or with their function") {
  const Tensor x = random_tensor({1, 4, 4, 64}, 1);
  const int64_t before = memory_stats().live_bytes;
  Tensor filter = random_tensor({3, 3, 64, 200}, 2);
  const int64_t with_filter = memory_stats().live_bytes;
  const Function f = [&](const Tensor& y) { return conv(y, filter); };
  compile(f)(x);
  CHECK(memory_stats().live_bytes == with_filter);
  const Function compiled = compile(f);
  compiled(x);
  CHECK(memory_stats().live_bytes > with_filter);
  filter = {};
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("a filter that many norms share is folded only as often as it can be kept") {
  const ParameterStore store;
  const Conv shared(store.root() / "conv", 32, 32, {.window = 3});
  std::vector<BatchNorm> norms;
  for (int i = 0; i < 6; ++i) {
    norms.emplace_back(store.root() / i, 32)(random_tensor({9, 32}, i), Mode::train);
  }
  const Function heads = compile([&](const Tensor& x) {
    Tensors results;
    for (const BatchNorm& norm : norms) results.push_back(norm(shared(x), Mode::eval));
    return results;
  });
  const Tensors x = {ones({1, 4, 4, 32})};
  heads(x);
  const int64_t before = memory_stats().live_bytes;
  const Profiler profiler;
  heads(x);
  CHECK(memory_stats().live_bytes == before);
  std::map<std::string, int64_t> calls;
  for (const OpProfile& row : profiler.ops()) calls[row.op] += row.calls;
  CHECK(calls ==
        std::map<std::string, int64_t>{{"conv+batch_norm", 3}, {"conv", 3}, {"batch_norm", 3}});
}

TEST_CASE("small ops stop waiting for a large one") {
  const Function f = compile([](const Tensor& x) {
    Tensor y = mean(x);
    for (int i = 0; i < 200; ++i) y = -y;
    return y;
  });
  const Tensor x = ones(1 << 17);
  const Profiler profiler;
  CHECK(f(x).item() == 1);
  CHECK(profiler.compiled().eager_ops == 200 - 64);
}

TEST_CASE("the latest plans are kept, and no more") {
  const Forced forced;
  const Function f = compile([](const Tensor& x) { return exp(x + 1); });
  const Profiler profiler;
  for (int size = 1; size <= 100; ++size) f(ones(size));
  f(ones(90));
  f(ones(1));
  CHECK(profiler.compiled().plans_reused == 1);
}

TEST_CASE("a very long function runs in parts") {
  const Forced forced;
  const Function count = compile([](Tensor x) {
    for (int i = 0; i < 20'000; ++i) x = std::move(x) + 1;
    return x;
  });
  const Profiler profiler;
  CHECK(has_values(count(zeros(4)), {20'000, 20'000, 20'000, 20'000}));
  CHECK(profiler.compiled().breaks.at("too many ops were waiting") == 2);
}

}  // namespace
}  // namespace spool::testing
