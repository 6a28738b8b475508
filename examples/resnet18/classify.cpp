#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "commands.h"
#include "model.h"
#include "prepare.h"

namespace resnet18 {
namespace {

// The lines that are not blank, without what Windows editors add.
std::vector<std::string> lines_of(std::istream&& text) {
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) lines.push_back(line);
  }
  return lines;
}

std::vector<std::string> read_labels(const std::string& path) {
  std::vector<std::string> labels = lines_of(std::ifstream(path));
  if (!labels.empty() && labels[0].find('\0') != std::string::npos) {
    throw Error(path, "is UTF-16 or binary; save it as UTF-8 text");
  }
  return labels;
}

// From --labels, or else from the weights, or else the classes' numbers.
std::vector<std::string> class_names(const ClassifyFlags& flags) {
  const auto [tensors, metadata] = load_safetensors_with_metadata(flags.weights);
  if (!tensors.contains("fc.bias")) throw Error(flags.weights, "is no ResNet: it lacks 'fc.bias'");
  const int64_t count = tensors.at("fc.bias").numel();
  std::vector<std::string> names;
  if (!flags.labels.empty()) {
    names = read_labels(flags.labels);
  } else if (metadata.contains(classes_key)) {
    names = lines_of(std::istringstream(metadata.at(classes_key)));
  } else {
    for (int64_t i = 0; i < count; ++i) names.push_back("class " + std::to_string(i));
  }
  if (std::ssize(names) != count) {
    throw Error(flags.labels.empty() ? flags.weights : flags.labels,
                "names " + std::to_string(names.size()) + " classes, but the weights have " +
                    std::to_string(count) + "; give --labels with one name on each line");
  }
  return names;
}

}  // namespace

void classify(const ClassifyFlags& flags, Device device) {
  const std::vector<std::string> names = class_names(flags);
  ParameterStore store({.device = device});
  const Net net(store.root(), std::ssize(names));
  load_state_dict(flags.weights, store);

  for (const std::string& path : flags.images) {
    const Tensor batch = to(unsqueeze(prepare(load_image(path)), 0), device);
    const auto [best, classes] =
        top_k(softmax(net(batch, Mode::eval)), std::min<int64_t>(flags.top, std::ssize(names)));
    const std::vector<float> chances = best.to_vector<float>();
    const std::vector<int64_t> ranking = classes.to_vector<int64_t>();

    std::printf("%s\n", path.c_str());
    for (std::size_t i = 0; i < ranking.size(); ++i) {
      std::printf("  %5.1f%%  %s\n", 100 * chances[i], names[ranking[i]].c_str());
    }
  }
}

}  // namespace resnet18
