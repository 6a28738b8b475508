#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <set>

#include "commands.h"
#include "image.h"
#include "model.h"

namespace resnet18 {
namespace {

namespace fs = std::filesystem;

struct ImageFolder {
  std::string class_names;  ///< One on each line.
  int64_t classes = 0;
  std::vector<std::string> paths;
  std::vector<int64_t> labels;
};

// In order, and without what desktops and notebooks hide in folders.
std::set<fs::path> visible_entries(const fs::path& folder) {
  std::set<fs::path> entries;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") entries.insert(entry.path());
  }
  return entries;
}

bool has_image_name(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(uint8_t(letter)));
  return extension == ".jpg" || extension == ".jpeg" || extension == ".png";
}

void add_images(const fs::path& folder, std::vector<std::string>& paths) {
  for (const fs::path& entry : visible_entries(folder)) {
    if (fs::is_directory(entry)) {
      add_images(entry, paths);
    } else if (has_image_name(entry)) {
      paths.push_back(entry);
    } else {
      std::fprintf(stderr, "passing over %s: not a .jpg, .jpeg or .png\n", entry.c_str());
    }
  }
}

ImageFolder list_images(const std::string& folder) {
  ImageFolder found;
  for (const fs::path& entry : visible_entries(folder)) {
    if (!fs::is_directory(entry)) continue;
    add_images(entry, found.paths);
    if (found.paths.size() == found.labels.size()) {
      throw Error(entry.string(), "holds no JPEG or PNG image; add some, or remove the folder");
    }
    if (entry.filename().string().find_first_of("\r\n") != std::string::npos) {
      throw Error(entry.string(), "the name of a class cannot hold a line break");
    }
    found.labels.resize(found.paths.size(), found.classes++);
    found.class_names += entry.filename().string() + '\n';
  }
  if (found.classes < 2) {
    throw Error(folder, "needs a subfolder of images for each of two or more classes, but has " +
                            std::to_string(found.classes));
  }
  return found;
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
Tensor features_of(const std::vector<std::string>& paths, const Net& net, Device device) {
  const auto read = [&](int64_t index, const Generator& /*random*/) {
    return Sample{.input = prepare(load_image(paths[index]))};
  };
  std::vector<Tensor> features;
  for (const Batch batch :
       DataLoader(std::ssize(paths), read, {.batch_size = 16, .device = device})) {
    features.push_back(net.backbone(batch.inputs, Mode::eval));
  }
  return concat(features, 0);
}

}  // namespace

void fine_tune(const FineTuneFlags& flags, Device device) {
  const ImageFolder images = list_images(flags.folder);
  const Metadata metadata = {{classes_key, images.class_names}};
  check_output(flags, metadata);
  ParameterStore store({.device = device});
  const Net net(store.root(), images.classes);
  load_state_dict(flags.weights, store, {.skip = {"fc"}});

  const Tensor features = features_of(images.paths, net, device);
  const Tensor labels = to(tensor(images.labels), device);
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
