// Opens a file of checkpoint format 3, with what that format added.
//
// `checkpoint_v3 FOLDER` checks the files there. `checkpoint_v3 FOLDER --write` made them.
#include <spool/spool.h>

#include <iostream>

using namespace spool;

namespace {

struct Run {
  ParameterStore store = ParameterStore({.dtype = DType::f64, .seed = 1});
  Sequential net{Linear(store.root() / "body", 3, 3,
                        {.activation = Activation::tanh, .init = Init::truncated_normal(0, 0.5)}),
                 BatchNorm(store.root() / "fixed", 3, {.scale = false, .bias = false}),
                 BatchNorm(store.root() / "norm", 3, {.scale = false}),
                 Linear(store.root() / "head", 3, 3, {.init = Init::xavier_uniform()})};
  Tensor inputs = cast(reshape(sin(square(arange(36))), {12, 3}), DType::f64);
  RMSprop optimizer = RMSprop(
      {.weight_decay = 0.1, .momentum = 0.9, .eps = 0.1, .style = RMSpropStyle::tensorflow});
  LBFGS lbfgs = LBFGS({.max_iterations = 1, .history = 3});
  WeightAverage average{store, {.decay = 0.9, .warm_up = true}};

  CheckpointOptions parts() {
    optimizer.add_group(store.trainable("body"), {.learning_rate = 0.05});
    optimizer.add_group({store.at("body.bias"), store.at("norm.bias")}, {.weight_decay = 0});
    return {.optimizers = {optimizer}, .averages = {average}, .lbfgs = lbfgs};
  }

  Tensor loss(Mode mode) const { return mse_loss(net(inputs, mode), square(inputs)); }

  void train_until(int64_t step) {
    while (optimizer.steps() < step) {
      Tape tape(store.trainable());
      optimizer.step(tape.gradient(loss(Mode::train)));
      lbfgs.step(store.trainable("head"), [&] { return loss(Mode::eval); });
      average.update();
      if (optimizer.steps() == 2) store.freeze("fixed");
    }
  }
};

// Instruction sets round differently, so floats are compared with a tolerance.
bool matches(const char* what, const Run& run, const TensorMap& expected) {
  bool right = true;
  for (const auto& [name, value] : run.average.values()) {
    if (all(abs(value - expected.at(name)) < 1e-4).item<bool>()) continue;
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
  const std::string checkpoint = std::string(argv[1]) + "/checkpoint_v3.safetensors";
  const std::string end = std::string(argv[1]) + "/checkpoint_v3_end.safetensors";
  Run unbroken;
  const CheckpointOptions parts = unbroken.parts();
  const bool writes = argc > 2 && std::string(argv[2]) == "--write";
  unbroken.train_until(4);
  if (writes) save_checkpoint(checkpoint, unbroken.store, parts);
  unbroken.train_until(8);
  if (writes) save_safetensors(end, unbroken.average.values());

  Run resumed;
  load_checkpoint(checkpoint, resumed.store, resumed.parts());
  resumed.train_until(8);
  const TensorMap expected = load_safetensors(end);
  return matches("unbroken", unbroken, expected) && matches("resumed", resumed, expected) ? 0 : 1;
}
