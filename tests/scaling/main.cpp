// How far a training step of the Inception demo could scale.
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>

#include "examples/inception/model.h"
#include "tests/scaling/estimate.h"

int main(int argc, char** argv) try {
  using namespace spool;
  const int64_t batch = argc > 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  const int64_t cores = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 0;
  std::set<std::string> flags(argv + std::min(argc, 3), argv + argc);
  const bool is_eager = flags.erase("--eager") > 0;
  const bool lists_loops = flags.erase("--loops") > 0;
  if (batch < 1 || cores < 1 || cores > 4096 || !flags.empty()) {
    std::fputs("usage: scaling_estimate BATCH CORES [--eager] [--loops]\n", stderr);
    return 2;
  }

  set_num_threads(1);
  const Generator random(1);
  const Tensor images = random.normal({batch, 28, 28, 1});
  const Tensor labels = random.integers({batch}, 0, 10);
  const ParameterStore store({.seed = 1});
  const Sequential net = inception::make_net(store.root(), 1, 10);
  Adam optimizer({.learning_rate = 0});  // So that every step does the same work.
  const Function eager = [&](const Tensor& x, const Tensor& y) {
    Tape tape(store.trainable());
    optimizer.step(tape.gradient(cross_entropy(net(x, Mode::train), y)));
  };
  const Function step = is_eager ? eager : compile(eager);
  scaling::print_estimate([&] { step(images, labels); },
                          {.cores = static_cast<int>(cores), .lists_loops = lists_loops});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
