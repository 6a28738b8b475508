#include "bench/workload.h"
#include "examples/inception/model.h"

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

Sequential make_model(const std::string& name, const Scope& scope, const Shape& images) {
  if (images.rank() != 4 || images.numel() == 0) {
    throw Error("input", to_string(images) + " must be a batch of NHWC images");
  }
  if (name == "mlp") return make_mlp(scope, images);
  if (name == "convnet") return make_convnet(scope, images);
  if (name == "inception") return inception::make_net(scope, images[3], classes);
  throw Error("model", "is \"" + name + "\", but must be mlp, convnet or inception");
}

}  // namespace

Workload training_workload(const Spec& spec, const TensorOptions& options, Precision precision) {
  const Generator random(1);
  const Tensor images = random.normal(spec.ints("input"), 0, 1, options);
  const Tensor labels = random.integers({images.dim(0)}, 0, classes, {.device = options.device});
  const ParameterStore store(
      {.dtype = options.dtype, .device = options.device, .seed = 1, .precision = precision});
  const Sequential model = make_model(spec.text("model"), store.root(), images.shape());

  const auto step = [=, optimizer = Adam()](const Tensor& x, const Tensor& targets) mutable {
    Tape tape(store.trainable());
    Tensor loss = cross_entropy(model(x, Mode::train), targets);
    optimizer.step(tape.gradient(loss));
    return loss;
  };
  Workload workload{
      .step = step, .arguments = {images, labels}, .inputs = store.values(), .is_compiled = true};
  workload.inputs["images"] = images;
  workload.inputs["labels"] = labels;
  return workload;
}

}  // namespace bench
