// Teaches an ONNX classifier of ImageNet the classes of a folder: first a new head alone, and then
// the body too. The result takes the same input as the original.
#include <spool/data.h>
#include <spool/onnx.h>

#include <CLI/CLI.hpp>
#include <iostream>

using namespace spool;

int main(int argc, char** argv) try {
  std::string from, folder, into, device = "cpu";
  int epochs = 3;
  CLI::App app("Fine-tunes an ONNX classifier on a folder of images.");
  app.add_option("model", from, "Its input is [N, 3, height, width]")->required();
  app.add_option("folder", folder, "It has a subfolder for each class")->required();
  app.add_option("output", into, "The new ONNX file")->required()->check(CLI::NonexistentPath);
  app.add_option("--epochs", epochs, "For each of the two stages")->check(CLI::PositiveNumber);
  app.add_option("--device", device, "cpu or cuda");
  CLI11_PARSE(app, argc, argv);
  check_writable(into);

  const ImageFolder images(folder);
  ParameterStore store({.device = Device(device)});
  const OnnxModel body = load_onnx(from, store.root() / "body", {.without_head = true});
  const Ints dims = body.inputs().at(0).dims.value_or(Ints(-1, 3, -1, -1));
  const Ints size = {dims[2] > 0 ? dims[2] : 224, dims[3] > 0 ? dims[3] : 224};
  // Batch norms keep their statistics even when thawed. New ones would undo what the head has
  // learnt.
  const auto features = [&](const Tensor& x) {
    const Tensor y = body(x, Mode::eval);
    return y.rank() == 4 ? mean(y, {2, 3}) : y;
  };
  const Tensor example = zeros({1, 3, size[0], size[1]}, {.device = Device(device)});
  const Linear head(store.root() / "head", features(example).dim(-1), std::ssize(images.classes()));

  const auto read = [&](int64_t index, const Generator& random) {
    const Sample crop = random_resized_crop(images, index, size, random, {.scale = {0.5, 1}});
    const auto [pixels, label] = normalize_image(random_flip(crop, random));
    return Sample{transpose(pixels, {2, 0, 1}), label};
  };
  DataLoader loader(images.size(), read,
                    {.batch_size = 16, .shuffle = true, .device = Device(device)});
  const auto train = [&](const char* stage, double rate) {
    AdamW optimizer({.learning_rate = rate});
    const Function step = compile([&](const Tensor& x, const Tensor& labels) {
      Tape tape(store.trainable());
      Tensor logits = head(features(x));
      optimizer.step(tape.gradient(cross_entropy(logits, labels)));
      return logits;
    });
    for (int epoch = 1; epoch <= epochs; ++epoch) {
      Accuracy accuracy;
      for (auto [x, labels] : loader) accuracy.add(step(x, labels), labels);
      std::cout << stage << ", epoch " << epoch << ": training accuracy " << accuracy.value()
                << '\n';
    }
  };
  store.freeze("body");
  train("frozen", 3e-3);
  store.unfreeze("body");
  train("thawed", 5e-5);

  save_onnx(into, [&](const Tensor& x) { return head(features(x)); }, {example},
            {.input_names = {"images"}, .output_names = {"logits"}});
  std::cout << "saved " << into << ", whose logits are for these classes:\n";
  for (const std::string& name : images.classes()) std::cout << name << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
