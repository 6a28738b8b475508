#include <cstdio>
#include <filesystem>

#include "commands.h"
#include "model.h"
#include "prepare.h"

namespace resnet18 {
namespace {

namespace fs = std::filesystem;

/// One on each line.
std::string class_names_of(const ImageFolder& images, const std::string& folder) {
  if (images.classes().size() < 2) {
    throw Error(folder, "needs a subfolder of images for each of two or more classes, but has 1");
  }
  std::string names;
  for (const std::string& name : images.classes()) {
    if (name.find('\n') != std::string::npos) {
      throw Error(name, "the name of a class cannot hold a line break");
    }
    names += name + '\n';
  }
  return names;
}

// Finds out now, and not after training, that the result cannot be saved.
void check_output(const FineTuneFlags& flags, const Metadata& metadata) {
  check_writable(flags.output);
  if (fs::is_regular_file(flags.output) && !fs::is_empty(flags.output)) {
    throw Error(flags.output, "it exists; choose another --output, or delete it");
  }
  try {
    save_safetensors("/dev/null", {}, metadata);
  } catch (const Error&) {
    throw Error(flags.folder, "the names of its subfolders must be UTF-8, to be saved as classes");
  }
}

// The backbone does not learn, so each image passes through it only once.
Tensor features_of(const ImageFolder& images, const Net& net, Device device) {
  const auto prepared = [](const Sample& sample, const Generator& /*random*/) {
    return Sample{prepare(sample.input)};
  };
  std::vector<Tensor> features;
  for (const Batch batch : DataLoader(images, prepared, {.batch_size = 16, .device = device})) {
    features.push_back(net.backbone(batch.inputs, Mode::eval));
  }
  return concat(features, 0);
}

}  // namespace

void fine_tune(const FineTuneFlags& flags, Device device) {
  const ImageFolder images(flags.folder, {.skip_unusable = true});
  for (const std::string& reason : images.skipped()) {
    std::fprintf(stderr, "passing over %s\n", reason.c_str());
  }
  const Metadata metadata = {{classes_key, class_names_of(images, flags.folder)}};
  check_output(flags, metadata);
  ParameterStore store({.device = device});
  const Net net(store.root(), std::ssize(images.classes()));
  load_state_dict(flags.weights, store, {.skip = {"fc"}});

  const Tensor features = features_of(images, net, device);
  const Tensor labels = to(images.labels(), device);
  DataLoader loader(features, labels, {.batch_size = 32, .shuffle = true});
  AdamW optimizer({.learning_rate = 0.01});
  for (int epoch = 1; epoch <= flags.epochs; ++epoch) {
    for (auto [inputs, targets] : loader) {
      Tape tape(store.trainable("fc"));
      optimizer.step(tape.gradient(cross_entropy(net.head(inputs), targets)));
    }
    const Tensor logits = net.head(features);
    Accuracy accuracy;
    accuracy.add(logits, labels);
    std::printf("epoch %d: training loss %.4f, training accuracy %.3f\n", epoch,
                cross_entropy(logits, labels).item(), accuracy.value());
  }
  save_state_dict(flags.output, store, metadata);
  std::printf("saved %s\n", flags.output.c_str());
}

}  // namespace resnet18
