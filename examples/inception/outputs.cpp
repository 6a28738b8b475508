#include "outputs.h"

#include <spool/safetensors.h>
#include <spool/writable.h>

#if INCEPTION_WITH_ONNX
#include <spool/onnx.h>
#endif

#include <filesystem>
#include <fstream>

#include "data.h"

namespace inception {
namespace {

namespace fs = std::filesystem;
using spool::Error;

struct File {
  std::string flag;
  std::string path;

  std::string label() const { return flag + ' ' + path; }
};

// A save follows a link even to a file that does not exist yet.
fs::path destination(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return fs::weakly_canonical(fs::absolute(path));
}

// A pipe or a device, such as /dev/null, loses nothing by being written twice.
bool is_same_file(const std::string& a, const std::string& b) {
  if (fs::is_other(a) || fs::is_other(b)) return false;
  return fs::exists(a) && fs::exists(b) ? fs::equivalent(a, b) : destination(a) == destination(b);
}

bool holds_anything(const std::string& path) {
  return fs::is_regular_file(path) && !fs::is_empty(path);
}

bool holds_plain_weights(const std::string& path) try {
  return !spool::load_safetensors_with_metadata(path).metadata.contains("spool_checkpoint");
} catch (const Error&) {
  return false;
}

}  // namespace

void prepare_outputs(const Flags& flags, const std::vector<std::string>& data_files) {
  std::error_code ignored;
  fs::create_directories(flags.output, ignored);

  const bool resumes = !flags.resume.empty();
  std::vector<File> taken;
  taken.reserve(data_files.size());
  for (const std::string& path : data_files) taken.push_back({"--data", path});
  if (resumes) taken.push_back({"--resume", flags.resume});
  for (const File& output :
       {File{"--checkpoint", flags.checkpoint}, File{"--save-weights", flags.save_weights},
        File{"--save-onnx", flags.save_onnx}, File{"--output", flags.output + "/metrics.csv"},
        File{"--output", flags.output + "/curves.svg"},
        File{"--output", flags.output + "/confusion.csv"}}) {
    if (output.path.empty()) continue;
    if (fs::is_directory(output.path, ignored)) {
      throw Error(output.label(), "it is a folder, not the name of a file");
    }
    try {
      spool::check_writable(output.path);
    } catch (Error& error) {
      error.set_subject(output.label());
      throw;
    }
    for (const File& other : taken) {
      const bool carries_on = output.flag == "--checkpoint" && other.flag == "--resume";
      if (!carries_on && is_same_file(output.path, other.path)) {
        throw Error(output.label(), "it is the same file as " + other.label());
      }
    }
    taken.push_back(output);
  }

  if (holds_anything(flags.checkpoint) &&
      !(resumes && is_same_file(flags.checkpoint, flags.resume))) {
    throw Error("--checkpoint " + flags.checkpoint,
                "it exists; carry on from it with --resume, choose another name, or delete it");
  }
  // A run that carries on may bring its weights up to date.
  if (holds_anything(flags.save_weights) && !(resumes && holds_plain_weights(flags.save_weights))) {
    throw Error("--save-weights " + flags.save_weights,
                "it exists; choose another name, or delete it");
  }
  if (holds_anything(flags.save_onnx))
    throw Error("--save-onnx " + flags.save_onnx, "it exists; choose another name, or delete it");
}

void save_net([[maybe_unused]] const std::string& path, [[maybe_unused]] const spool::Function& net,
              [[maybe_unused]] const spool::Tensor& images) {
#if INCEPTION_WITH_ONNX
  spool::save_onnx(path, net, {slice(images, 0, 1)},
                   {.input_names = {"images"}, .output_names = {"logits"}});
#endif
}

void save_confusion(const std::string& path, const spool::ConfusionMatrix& confusion) {
  const std::vector<int64_t> counts = confusion.counts().to_vector<int64_t>();
  std::ofstream file(path);
  file << "true \\ guessed";
  for (const char* name : class_names) file << ',' << name;
  for (int i = 0; i < classes * classes; ++i) {
    if (i % classes == 0) file << '\n' << class_names[i / classes];
    file << ',' << counts[i];
  }
  if (!(file << '\n').flush()) throw Error(path, "it could not be written");
}

}  // namespace inception
