// The objects whose copies share state, used from several threads at once, and across a fork.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <set>
#include <thread>

#include "tests/stress/small_net.h"
#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

constexpr int sharers = 4;
constexpr int rounds = 200;

/// Each thread's results, joined.
template <class Work>
std::vector<double> from_all_threads(const Work& work) {
  std::vector<double> results(sharers * rounds);
  std::vector<std::jthread> threads;
  threads.reserve(sharers);
  for (int thread = 0; thread < sharers; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < rounds; ++round) results[thread * rounds + round] = work(thread);
    });
  }
  threads.clear();
  return results;
}

bool are_distinct(const std::vector<double>& values) {
  return std::set(values.begin(), values.end()).size() == values.size();
}

TEST_CASE("threads: tapes that share a BatchNorm in training lose none of its updates") {
  const ParameterStore store({.dtype = DType::f64});
  const BatchNorm norm(store.root() / "norm", 64, {.momentum = 0.001});
  const Tensor x = broadcast_to(tensor<double>({0, 2}, {2, 1}), {2, 64});
  const std::vector<double> slopes = from_all_threads([&](int) {
    Tape tape(store.trainable());
    return mean(tape.gradient(sum(norm(x, Mode::train)))[store.at("norm.bias")]).item();
  });
  CHECK(slopes == std::vector<double>(slopes.size(), 2));
  CHECK(is_close(mean(norm.running_mean().value()), scalar(1 - std::pow(0.999, sharers * rounds))));
}

TEST_CASE("threads: a shared Generator or loader gives nothing out twice") {
  const Generator random(1);
  CHECK(are_distinct(from_all_threads(
      [&](int) { return random.normal({}, 0, 1, {.dtype = DType::f64}).item(); })));
  DataLoader loader(arange(sharers * rounds), {}, {.shuffle = true});
  CHECK(are_distinct(from_all_threads([&](int) { return loader.next().inputs.item(); })));
  CHECK(loader.epoch() == 1);
}

TEST_CASE("threads: every step of shared optimisers counts, and no reader sees half of one") {
  const Parameter a("a", zeros({5000}));
  const Parameter b("b", zeros({5000}));
  std::vector<SGD> optimizers{SGD({.learning_rate = 1}), SGD({.learning_rate = 1})};
  const std::vector<double> spreads = from_all_threads([&](int thread) {
    Gradients g;
    for (const Parameter& p : {thread % 2 ? a : b, thread % 2 ? b : a}) g.set(p, ones({5000}));
    optimizers[thread % 2].step(g);
    set_num_threads(thread);
    const Tensor seen = a.value();
    return (max(seen) - min(seen)).item();
  });
  set_num_threads(0);
  CHECK(spreads == std::vector<double>(spreads.size(), 0));
  CHECK(optimizers[0].steps() == sharers * rounds / 2);
  CHECK(has_same_bits(b.value(), full({5000}, -sharers * rounds)));
}

TEST_CASE("threads: a checkpoint beside training holds the weights and moments of one step") {
  const TemporaryFolder folder;
  const ParameterStore store;
  const Parameter w = store.root().parameter("w", 5000, Init::constant(0));
  SGD optimizer({.learning_rate = 1});
  const std::jthread trainer([&](const std::stop_token& stop) {
    Gradients g;
    g.set(w, -ones({5000}));
    while (!stop.stop_requested() && optimizer.steps() < 1'000'000) optimizer.step(g);
  });
  for (int save = 0; save < 20; ++save) {
    save_checkpoint(folder / "run", store, {.optimizers = {optimizer}});
    const TensorMap saved = load_safetensors(folder / "run");
    CHECK(has_same_bits(saved.at("store/w"), full({5000}, saved.at("optimizer/0/steps").item())));
  }
}

TEST_CASE("a child that is forked while another thread trains can train too") {
  const ParameterStore store;
  const SmallNet net{store.root()};
  SGD optimizer;
  const Tensor images = random_tensor({8, 24, 24, 1}, 1);
  const Tensor labels = random_tensor({8}, 2, DType::i64, 0, 3);
  const auto step = [&] {
    Tape tape(store.trainable());
    optimizer.step(tape.gradient(net.loss(images, labels, Mode::train)));
  };
  const std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      step();
      for (int i = 0; i < 100; ++i) empty_cache();
    }
  });
  for (int child = 0; child < 50; ++child) {
    const pid_t id = fork();
    if (id == 0) {
      alarm(60);
      const int64_t before = optimizer.steps();
      set_num_threads(child % 3);
      step();
      _exit(optimizer.steps() == before + 1 ? 0 : 1);
    }
    int status = -1;
    waitpid(id, &status, 0);
    REQUIRE(status == 0);
  }
}

}  // namespace
}  // namespace spool::testing
