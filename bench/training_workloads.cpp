#include "bench/workload.h"
#include "examples/inception/model.h"
#include "examples/transformer/model.h"

namespace bench {
namespace {

constexpr int64_t classes = 10;

Tensor flatten_images(Tensor x) { return flatten(std::move(x), 1); }

Sequential make_mlp(const Scope& scope, const Shape& images) {
  const LinearLayerOptions hidden{.activation = Activation::relu};
  return {flatten_images, Linear(scope / "dense1", images.numel() / images[0], 256, hidden),
          Linear(scope / "dense2", 256, 128, hidden), Linear(scope / "head", 128, classes)};
}

Sequential make_convnet(const Scope& scope, const Shape& images) {
  const ConvLayerOptions same{
      .window = 3, .padding = Padding::same, .activation = Activation::relu};
  const auto halve = [](const Tensor& x) { return max_pool(x, {.window = 2}); };
  const int64_t features = (images[1] / 4) * (images[2] / 4) * 64;
  return {Conv(scope / "conv1", images[3], 32, same),
          halve,
          Conv(scope / "conv2", 32, 64, same),
          halve,
          flatten_images,
          Linear(scope / "dense", features, 128, {.activation = Activation::relu}),
          Linear(scope / "head", 128, classes)};
}

Sequential make_lstm(const Scope& scope, const Shape& sequences, int64_t width) {
  const auto last_output = [lstm = LSTM(scope / "lstm", sequences[2], width)](const Tensor& x) {
    return flatten(slice(lstm(x).output, {0, x.dim(1) - 1}, {x.dim(0), x.dim(1)}), 1);
  };
  return {last_output, Linear(scope / "head", width, classes)};
}

Sequential make_model(const Spec& spec, const Scope& scope) {
  const std::string name = spec.text("model");
  const Shape input = spec.ints("input");
  const auto size = [&](const char* key) { return spec.ints(key)[0]; };
  const int rank = name == "transformer" ? 2 : name == "lstm" ? 3 : 4;
  if (input.rank() != rank || input.numel() == 0) {
    throw Error("input", to_string(input) + " must be " + std::to_string(rank) + " sizes above 0");
  }
  if (name == "mlp") return make_mlp(scope, input);
  if (name == "convnet") return make_convnet(scope, input);
  if (name == "inception") return inception::make_net(scope, input[3], classes);
  if (name == "lstm") return make_lstm(scope, input, size("width"));
  if (name == "transformer") {
    return {transformer::Model(
        scope, {size("vocabulary"), input[1], size("width"), size("heads"), size("layers")})};
  }
  throw Error("model",
              "is \"" + name + "\", but must be mlp, convnet, inception, lstm or transformer");
}

/// Random examples and their labels. A transformer has a label for each token.
std::vector<Tensor> make_batch(const Spec& spec, const TensorOptions& options) {
  const Generator random(1);
  const Shape input = spec.ints("input");
  const auto below = [&](const Shape& shape, int64_t end) {
    return random.integers(shape, 0, end, {.device = options.device});
  };
  if (spec.text("model") != "transformer") {
    return {random.normal(input, 0, 1, options), below({input[0]}, classes)};
  }
  const int64_t vocabulary = spec.ints("vocabulary")[0];
  return {below(input, vocabulary), below(input, vocabulary)};
}

/// `make_step(store, model)` gives a function of examples and labels.
Workload model_workload(const Spec& spec, const TensorOptions& options, Precision precision,
                        const std::function<Function(ParameterStore, Sequential)>& make_step) {
  const ParameterStore store(
      {.dtype = options.dtype, .device = options.device, .seed = 1, .precision = precision});
  const Sequential model = make_model(spec, store.root());
  Workload workload{.step = make_step(store, model),
                    .arguments = make_batch(spec, options),
                    .inputs = store.values(),
                    .is_compiled = true};
  workload.inputs["examples"] = workload.arguments[0];
  workload.inputs["labels"] = workload.arguments[1];
  return workload;
}

Function training_step(const ParameterStore& store, const Sequential& model) {
  return [=, optimizer = Adam()](const Tensor& x, const Tensor& labels) mutable {
    Tape tape(store.trainable());
    Tensor loss = cross_entropy(model(x, Mode::train), labels);
    optimizer.step(tape.gradient(loss));
    return loss;
  };
}

Function per_sample_gradients(const ParameterStore& store, const Sequential& model) {
  const auto of_one = [=](const Tensor& x, const Tensor& label) {
    Tape tape(store.trainable());
    const Tensor loss = cross_entropy(model(unsqueeze(x, 0), Mode::eval), unsqueeze(label, 0));
    std::map<std::string, Tensor> by_name;
    for (const auto& [parameter, gradient] : tape.gradient(loss))
      by_name[parameter.name()] = gradient;
    std::vector<Tensor> gradients;
    gradients.reserve(by_name.size());
    for (const auto& [name, gradient] : by_name) gradients.push_back(gradient);
    return gradients;
  };
  return vmap(of_one, {.in_axes = {0, 0}});
}

}  // namespace

Workload training_workload(const Spec& spec, const TensorOptions& options, Precision precision) {
  return model_workload(spec, options, precision, training_step);
}

Workload per_sample_workload(const Spec& spec, const TensorOptions& options, Precision precision) {
  return model_workload(spec, options, precision, per_sample_gradients);
}

}  // namespace bench
