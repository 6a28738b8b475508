// Opens the files of checkpoint format 2, and of the layout record that came with it. All hold one
// model, no shape of which shows its layout.
//
// `checkpoint_v2 FOLDER` checks the files there. `checkpoint_v2 FOLDER --write` made them.
#include <spool/spool.h>

#include <iostream>

using namespace spool;

namespace {

constexpr int64_t saved_step = 4;
constexpr int64_t last_step = 8;

struct Run {
  uint64_t seed;
  ParameterStore store = ParameterStore({.seed = seed});
  Sequential net{Linear(store.root() / "body", 3, 3, {.activation = Activation::tanh}),
                 BatchNorm(store.root() / "norm", 3), Dropout(store.root() / "dropout", 0.25),
                 Linear(store.root() / "head", 3, 3)};
  DataLoader loader{reshape(sin(arange(36)), {12, 3}),
                    reshape(cos(arange(36)), {12, 3}),
                    {.batch_size = 4, .shuffle = true, .seed = 2}};
  AdamW optimizer = AdamW({.learning_rate = 0.02, .schedule = one_cycle(20)});
  Metrics metrics = {};

  CheckpointOptions parts() {
    optimizer.add_group({store.at("head.bias")}, {.learning_rate = 0.05});
    return {.optimizers = {optimizer},
            .loaders = {loader},
            .metrics = metrics,
            .settings = {{"title", "Größe 2"}, {"latin-1", "caf\xE9"}}};
  }

  void train_until(int64_t step) {
    while (optimizer.steps() < step) {
      auto [inputs, targets] = loader.next();
      Tape tape(store.trainable());
      Tensor loss = mse_loss(net(inputs, Mode::train), targets);
      optimizer.step(tape.gradient(loss));
      metrics.record("train/loss", optimizer.steps(), loss);
      if (optimizer.steps() == 2) store.freeze("body");
    }
  }
};

// Instruction sets round differently, so floats are compared with a tolerance.
bool matches(const char* what, const ParameterStore& store, const TensorMap& expected) {
  bool right = true;
  for (const auto& [name, value] : store.values()) {
    if (!is_floating(value.dtype()) || all(abs(value - expected.at(name)) < 1e-4).item<bool>())
      continue;
    std::cout << what << ": " << name << " is\n"
              << value << "\nbut should be\n"
              << expected.at(name) << '\n';
    right = false;
  }
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const std::string stem = std::string(argv[1]) + "/checkpoint_v2";
  const std::string checkpoint = stem + ".safetensors";
  const std::string end = stem + "_end.safetensors";
  const std::string end_for_pytorch = stem + "_end_pytorch.safetensors";
  const std::string end_as_npz = stem + "_end_pytorch.npz";
  if (argc > 2 && std::string(argv[2]) == "--write") {
    Run run{1};
    const CheckpointOptions parts = run.parts();
    run.train_until(saved_step);
    save_checkpoint(checkpoint, run.store, parts);
    run.train_until(last_step);
    save_safetensors(end, run.store.values());
    save_state_dict(end_for_pytorch, run.store);
    save_npz(end_as_npz, load_safetensors(end_for_pytorch));
    return 0;
  }

  const TensorMap expected = load_safetensors(end);
  Run resumed{2};
  load_checkpoint(checkpoint, resumed.store, resumed.parts());
  bool right = resumed.store.trainable("body").empty() &&
               std::ssize(resumed.metrics.at("train/loss")) == saved_step;
  resumed.train_until(last_step);
  right &= matches("resumed", resumed.store, expected);

  Run from_spool{3};
  load_state_dict(end, from_spool.store);
  right &= matches("Spool's layout", from_spool.store, expected);
  for (const TensorMap& tensors : {load_safetensors(end_for_pytorch), load_npz(end_as_npz)}) {
    Run from_pytorch{4};
    from_pytorch.store.load(tensors);
    right &= matches("PyTorch's layout", from_pytorch.store, expected);
  }
  return right ? 0 : 1;
}
