// Spool's side of bench/peers/imported.py. It prints the median milliseconds of an ONNX model's
// compiled inference or fine-tuning step, or else what loading it costs.
#include <spool/onnx.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <fstream>
#include <iostream>

#include "bench/timing.h"

using namespace spool;

namespace {

/// The most that this process has held.
double peak_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  double kibibytes = 0;
  status >> kibibytes;
  return 1024 * kibibytes;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app(
      "Times an ONNX model. Without a batch, it prints the load's seconds and peak bytes.");
  std::string path;
  std::string batch_file;
  std::string result_file;
  double seconds = 1;
  bool profiles = false;
  app.add_option("model", path)->required();
  app.add_option("batch", batch_file, "An .npz file of images and, for fine-tuning, labels");
  app.add_option("--result", result_file, "An .npy file for the first output or loss");
  app.add_option("--seconds", seconds);
  app.add_flag("--profile", profiles, "Print each op's part in the time");
  CLI11_PARSE(app, argc, argv);

  const ParameterStore store;
  const auto start = std::chrono::steady_clock::now();
  const OnnxModel net = load_onnx(path, store.root());
  if (batch_file.empty()) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << elapsed.count() << ' ' << peak_bytes() << '\n';
    return 0;
  }
  const TensorMap batch = load_npz(batch_file);
  Adam optimizer({.learning_rate = 1e-4});
  const Function step = compile([&] {
    if (!batch.contains("labels")) return net(batch.at("images"), Mode::eval);
    Tape tape(store.trainable());
    Tensor loss = cross_entropy(net(batch.at("images"), Mode::train), batch.at("labels"));
    optimizer.step(tape.gradient(loss));
    return loss;
  });
  const Tensor first = step();
  if (!result_file.empty()) save_npy(result_file, first);
  std::optional<Profiler> profiler;
  if (profiles) profiler.emplace();
  std::cout << 1e3 * bench::median_seconds([&] { step(); }, Device::cpu(), seconds) << '\n';
  if (profiler) std::cout << to_string(*profiler);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
