#include "examples/inception/model.h"
#include "tests/devices/cuda/compare.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

Sequential small_convnet(const Scope& scope) {
  return {Conv(scope / "conv", 1, 8, {.window = 3, .padding = Padding::same, .bias = false}),
          BatchNorm(scope / "norm", 8, {.activation = Activation::relu}),
          [](const Tensor& x) { return max_pool(x, {.window = 3, .strides = 2}); },
          Conv(scope / "mix", 8, 12, {.window = 2, .activation = Activation::relu}),
          [](const Tensor& x) { return global_avg_pool(x); },
          Dropout(scope / "dropout", 0.25),
          Linear(scope / "head", 12, 3)};
}

/// The same program on any device, with its data set there too.
struct Training {
  Device device;
  ParameterStore store{{.device = device, .seed = 1}};
  Sequential net = small_convnet(store.root());
  SGD optimizer{{.learning_rate = 0.05, .momentum = 0.9}};
  DataLoader loader{to(random_tensor({8, 9, 7, 1}, 1), device),
                    to(random_tensor({8}, 2, DType::i64, 0, 3), device),
                    {.batch_size = 4, .shuffle = true, .flip = true, .max_shift = 1}};

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      const auto [images, labels] = loader.next();
      Tape tape(store.trainable());
      optimizer.step(tape.gradient(cross_entropy(net(images, Mode::train), labels)));
    }
  }
};

TEST_CASE("training on a GPU follows the CPU, and repeats bit for bit") {
  Training on_cpu{Device::cpu()};
  Training first{gpu_under_test()};
  Training second{gpu_under_test()};
  for (Training* run : {&on_cpu, &first, &second}) run->train(5);
  for (const ParameterStore::Entry& entry : first.store.entries()) {
    const std::string name = entry.parameter.name();
    const Tensor value = entry.parameter.value();
    INFO(name);
    CHECK((value.device() == gpu_under_test()) == (entry.role != Role::random_state));
    CHECK(is_close(value, on_cpu.store.at(name).value(), {1e-4, 1e-5}));
    CHECK(has_same_bits(value, second.store.at(name).value()));
  }
}

// Had host code touched the GPU's memory, this would have crashed.
TEST_CASE("training never waits for the GPU, and a warm step asks it for no memory") {
  const int64_t waits = simulation().waits;
  Training run{simulated_gpu()};
  run.train(3);
  const int64_t allocations = memory_stats(simulated_gpu()).system_allocations;
  const int64_t launches = simulation().launches;
  run.train(3);
  CHECK(simulation().launches > launches);
  CHECK(simulation().waits == waits);
  CHECK(memory_stats(simulated_gpu()).system_allocations == allocations);
}

TEST_CASE("a training step of the demo's Inception net takes under 300 launches, and no library") {
  const detail::ScopedValue only_counting(simulation().computes, false);
  const Device gpu = simulated_gpu();
  const ParameterStore store({.device = gpu});
  const Sequential net = inception::make_net(store.root(), 1, 10);
  const Tensor images = zeros({128, 28, 28, 1}, {.device = gpu});
  const Tensor labels = zeros({128}, {.dtype = DType::i64, .device = gpu});
  Adam optimizer;
  const auto step = [&] {
    Tape tape(store.trainable());
    optimizer.step(tape.gradient(cross_entropy(net(images, Mode::train), labels)));
  };
  step();
  const int64_t before = simulation().launches;
  const std::string paths = paths_taken(step);
  const int64_t launches = simulation().launches - before;
  CHECK(launches < 300);
  // A library would make launches that are not counted here.
  CHECK(paths.find("cudnn") == std::string::npos);
  CHECK(paths.find("cublas") == std::string::npos);
}

TEST_CASE("a checkpoint moves a run between the CPU and a GPU") {
  const TemporaryFolder folder;
  const auto hand_over = [&](Training& from, Training& next) {
    const std::string path = folder / "run.safetensors";
    save_checkpoint(path, from.store, {.optimizers = {from.optimizer}, .loaders = {from.loader}});
    load_checkpoint(path, next.store, {.optimizers = {next.optimizer}, .loaders = {next.loader}});
  };
  Training unbroken{gpu_under_test()};
  Training on_cpu{Device::cpu()};
  Training resumed{gpu_under_test()};
  unbroken.train(3);
  hand_over(unbroken, on_cpu);
  hand_over(on_cpu, resumed);
  unbroken.train(2);
  resumed.train(2);
  for (const auto& [name, value] : unbroken.store.values()) {
    CHECK(has_same_bits(resumed.store.at(name).value(), value));
  }
  CHECK(resumed.store.at("conv.weight").value().device() == gpu_under_test());
}

/// The values of `count` parameters of uneven sizes after two steps.
Tensor optimize_many(Optimizer optimizer, Device device, DType dtype, int count) {
  const ParameterStore store({.dtype = dtype, .device = device});
  Gradients gradients;
  for (int i = 0; i < count; ++i) {
    const Shape shape{i * 7 % 23};
    gradients.set(store.root().parameter("p" + std::to_string(i), shape, Init::uniform(-1, 1)),
                  to(random_tensor(shape, i, dtype), device));
  }
  optimizer.step(gradients);
  const int64_t launches = simulation().launches;
  optimizer.step(gradients);
  if (device == simulated_gpu()) CHECK(simulation().launches - launches == (count + 127) / 128);
  Tensors values;
  for (const Parameter& parameter : store.trainable()) values.push_back(parameter.value());
  return concat(values, 0);
}

TEST_CASE("an optimiser updates 128 parameters in each launch") {
  const std::vector<Optimizer (*)()> makers = {
      []() -> Optimizer { return SGD({.weight_decay = 0.1}); },
      []() -> Optimizer { return SGD({.momentum = 0.9, .nesterov = true}); },
      []() -> Optimizer { return AdamW(); },
      []() -> Optimizer { return RMSprop({.momentum = 0.5}); }};
  for (const auto make : makers) {
    for (const auto& [dtype, count] : {std::pair{DType::f32, 150}, {DType::f64, 9}}) {
      CHECK(is_close(optimize_many(make(), gpu_under_test(), dtype, count),
                     optimize_many(make(), Device::cpu(), dtype, count)));
    }
  }
}

}  // namespace
}  // namespace spool::testing
