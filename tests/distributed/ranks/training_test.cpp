#include <algorithm>

#include "autograd/op/thread_state.h"
#include "graph/switches.h"
#include "tests/distributed/ranks/group.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

struct RunOptions {
  /// False for one process's run, which every rank then repeats by itself.
  bool shared = true;
  bool synchronized = true;
  double dropout = 0;
  DType dtype = DType::f64;
};

/// 17 samples in batches of 8: three ranks get 3, 3 and 2, and the last batch leaves ranks empty.
class Run {
 public:
  explicit Run(const RunOptions& options)
      : shared_(options.shared),
        store_({.dtype = options.dtype, .device = rank_device(), .seed = 1, .stream = rank()}),
        loader_(random_tensor({17, 5, 5, 2}, 2, options.dtype), Generator(3).integers({17}, 0, 3),
                {.batch_size = 8,
                 .shuffle = true,
                 .flip = true,
                 .device = rank_device(),
                 .rank = rank(),
                 .ranks = shared_ ? group().ranks() : 1}) {
    const Scope root = store_.root();
    net_ = {Conv(root / "conv1", 2, 4, {.window = 3, .bias = false}),
            BatchNorm(root / "norm1", 4, {.activation = Activation::relu}),
            Conv(root / "conv2", 4, 5, {.window = 2, .bias = false}),
            BatchNorm(root / "norm2", 5, {.activation = Activation::tanh}),
            [](const Tensor& x) { return global_avg_pool(x); },
            Dropout(root / "dropout", options.dropout),
            Linear(root / "head", 5, 3)};
    if (shared_) group().broadcast(store_);
    if (shared_ && options.synchronized) group().synchronize_batch_norm(store_);
  }

  /// Returns the last loss.
  Tensor train(int steps) {
    Tensor loss;
    for (int step = 0; step < steps; ++step) {
      const auto [images, labels] = loader_.next();
      Tape tape(store_.trainable());
      loss = cross_entropy(net_(images, Mode::train), labels);
      if (shared_) loss = group().mean(loss, static_cast<double>(labels.dim(0)));
      loss += 0.01 * sum(square(store_.at("head.weight").value()));
      const Gradients gradients = tape.gradient(loss);
      optimizer_.step(shared_ ? group().average(gradients) : gradients);
    }
    return loss;
  }

  void save(const std::string& path) const { save_checkpoint(path, store_, parts()); }
  void load(const std::string& path) { load_checkpoint(path, store_, parts()); }
  const ParameterStore& store() const { return store_; }

 private:
  int rank() const { return shared_ ? group().rank() : 0; }
  CheckpointOptions parts() const { return {.optimizers = {optimizer_}, .loaders = {loader_}}; }

  bool shared_;
  ParameterStore store_;
  DataLoader loader_;
  Sequential net_;
  AdamW optimizer_{{.learning_rate = 0.01}};
};

void check_close_entries(const Run& actual, const Run& expected) {
  for (const ParameterStore::Entry& entry : expected.store().entries()) {
    CAPTURE(entry.parameter.name());
    CHECK(is_close(actual.store().at(entry.parameter.name()).value(), entry.parameter.value()));
  }
}

/// Rank 0 saves `run` to a file that the others learn the name of, and all load it into `resumed`.
void hand_over(const Run& run, Run& resumed) {
  const TemporaryFolder folder;
  std::vector<int32_t> letters(4096);
  if (group().rank() == 0) {
    run.save(folder / "checkpoint");
    std::ranges::copy(folder / "checkpoint", letters.begin());
  }
  letters = group().sum(tensor(letters)).to_vector<int32_t>();
  resumed.load(std::string(letters.begin(), std::ranges::find(letters, 0)));
  group().barrier();
}

TEST_CASE("all ranks hold identical weights after 20 steps") {
  for (const bool synchronized : {false, true}) {
    Run run({.synchronized = synchronized, .dropout = 0.25, .dtype = DType::f32});
    const TensorMap first = run.store().values();
    CHECK(is_same_on_every_rank(run.train(20)));
    for (const ParameterStore::Entry& entry : run.store().entries()) {
      const Parameter& parameter = entry.parameter;
      CAPTURE(parameter.name());
      CHECK(!is_close(parameter.value(), first.at(parameter.name())));
      if (entry.trainable || synchronized) CHECK(is_same_on_every_rank(parameter.value()));
    }
  }
}

TEST_CASE("with synchronised batch norm, 20 steps match one process's to rounding error") {
  Run together({});
  Run alone({.shared = false});
  CHECK(is_close(together.train(20), alone.train(20)));
  check_close_entries(together, alone);
}

TEST_CASE("compiled steps with collectives in them match eager ones") {
  Run compiled({.dropout = 0.25});
  Run eager({.dropout = 0.25});
  const Function step = compile([&] { return compiled.train(1); });
  const detail::ScopedValue forced(graph::switches, {.least_bytes = 0, .least_blocks = 1});
  for (int i = 0; i < 6; ++i) CHECK(is_close(step(), eager.train(1)));
  check_close_entries(compiled, eager);
}

TEST_CASE("synchronised batch norm is accurate far from zero") {
  const ParameterStore store({.device = rank_device()});
  const BatchNorm norm(store.root() / "norm", 1);
  group().synchronize_batch_norm(store);
  DataLoader loader(
      tensor<float>({9999, 10000, 10001, 10000}, {4, 1}), tensor<float>({-1.4142, 0, 1.4142, 0}),
      {.batch_size = 4, .device = rank_device(), .rank = group().rank(), .ranks = group().ranks()});
  const auto [x, expected] = loader.next();
  CHECK(is_close(flatten(norm(x, Mode::train)), expected, {0, 1e-3}));
}

TEST_CASE("a sharded evaluation counts each sample once") {
  Tensor counts = zeros({10}, {.dtype = DType::i64});
  const Tensor samples = arange(10, {.dtype = DType::i64});
  for (const Batch& batch : DataLoader(
           samples, {}, {.batch_size = 3, .rank = group().rank(), .ranks = group().ranks()})) {
    counts = scatter_add(counts, batch.inputs, ones_like(batch.inputs));
  }
  CHECK(is_close(group().sum(counts), ones_like(counts)));
}

TEST_CASE("a checkpoint resumes with the same bits on the same number of ranks") {
  for (const bool synchronized : {false, true}) {
    const RunOptions options = {.synchronized = synchronized, .dropout = 0.25, .dtype = DType::f32};
    Run unbroken(options);
    Run resumed(options);
    unbroken.train(4);
    hand_over(unbroken, resumed);
    for (Run* run : {&unbroken, &resumed}) {
      run->train(4);
      group().broadcast(run->store());
    }
    for (const auto& [name, value] : unbroken.store().values()) {
      CHECK(has_same_bits(resumed.store().at(name).value(), value));
    }
  }
}

TEST_CASE("a checkpoint carries on with another number of ranks") {
  Run unbroken({.shared = false});
  Run together({});
  Run alone_again({.shared = false});
  unbroken.train(4);
  hand_over(unbroken, together);
  together.train(4);
  hand_over(together, alone_again);
  alone_again.train(4);
  unbroken.train(8);
  check_close_entries(alone_again, unbroken);
}

}  // namespace
}  // namespace spool::testing
