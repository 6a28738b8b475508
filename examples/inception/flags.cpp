#include "flags.h"

#include <CLI/CLI.hpp>

namespace inception {
namespace {

std::string why_empty(const std::string& name) { return name.empty() ? "it is empty" : ""; }

std::string why_no_onnx(const std::string& name) {
  return INCEPTION_WITH_ONNX ? why_empty(name)
                             : "this build lacks spool::onnx; see docs/installing.md";
}

// CLI11's Range would let "nan" pass.
std::string why_no_accuracy(const std::string& text) {
  const double value = std::strtod(text.c_str(), nullptr);
  return value > 0 && value <= 1 ? "" : "'" + text + "' is not above 0 and at most 1";
}

// CLI11 would read 010 as octal.
std::string without_leading_zeros(std::string number) {
  while (number.size() > 1 && number.front() == '0') number.erase(0, 1);
  return number;
}

}  // namespace

std::map<std::string, std::string> Flags::fixed(uint64_t data_checksum) const {
  std::map<std::string, std::string> settings = {
      {"--data", "a set with checksum " + std::to_string(data_checksum)},
      {"--epochs", std::to_string(epochs)},
      {"--batch-size", std::to_string(batch_size)},
      {"--seed", std::to_string(seed)},
      {"--augment", augment ? "on" : "off"},
      {"--sync-batch-norm", sync_batch_norm ? "on" : "off"}};
  if (net != Flags().net) settings["--net"] = net;
  return settings;
}

Flags parse_flags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Trains a small Inception net on Fashion-MNIST.");
  const auto text = [&](const char* name, std::string& value, const char* kind, const char* help) {
    return app.add_option(name, value, help)->type_name(kind)->capture_default_str();
  };
  const auto number = [&](const char* name, auto& value, int64_t least, int64_t most,
                          const char* help) {
    const CLI::Validator range = CLI::Range(least, most).description("");
    return app.add_option(name, value, help)
        ->type_name("N")
        ->transform(without_leading_zeros)
        ->check(range);
  };
  text("--data", flags.data, "DIR", "The folder of the four IDX files, plain or gzipped");
  text("--net", flags.net, "NAME", "inception, or plain for a stack of convolutions")
      ->check(CLI::IsMember({"inception", "plain"}).description(""));
  number("--epochs", flags.epochs, 1, 1'000'000, "Passes over the data")->capture_default_str();
  number("--steps", flags.steps, 0, INT64_MAX, "Stop at this step, with the schedule unchanged");
  app.add_option("--until", flags.until, "Stop at the first test that reaches this, from 0 to 1")
      ->type_name("ACCURACY")
      ->check(why_no_accuracy);
  number("--batch-size", flags.batch_size, 1, INT32_MAX, "Images per step, over all ranks")
      ->capture_default_str();
  number("--seed", flags.seed, 0, INT64_MAX, "For weights and shuffling")->capture_default_str();
  number("--threads", flags.threads, 0, 1024,
         "CPU threads; by default every core, or a rank's share");
  text("--device", flags.device, "NAME", "cpu, cuda or cuda:1");
  text("--precision", flags.precision, "NAME", "f32, or bf16 to let products round their operands")
      ->check(CLI::IsMember({"f32", "bf16"}).description(""));
  app.add_flag("--augment", flags.augment, "Mirror half of the training images");
  app.add_flag("--mirror-test", flags.mirror_test, "Judge each test image with its mirror image");
  app.add_flag("--eager", flags.eager, "Run each op at once, without `compile`");
  app.add_flag("--sync-batch-norm", flags.sync_batch_norm,
               "Under mpirun, normalise over all ranks");
  text("--save-weights", flags.save_weights, "FILE", "Save the last weights as safetensors")
      ->check(why_empty);
  text("--save-onnx", flags.save_onnx, "FILE", "Save the last net as ONNX, from pixels to logits")
      ->check(why_no_onnx);
  text("--checkpoint", flags.checkpoint, "FILE", "Save the run each epoch, at --steps, on Ctrl-C")
      ->check(why_empty);
  text("--resume", flags.resume, "FILE", "Carry on from a checkpoint")
      ->check(CLI::Validator(CLI::ExistingFile).description(""));
  text("--output", flags.output, "DIR", "The folder for metrics.csv, curves.svg, confusion.csv")
      ->check(why_empty);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return flags;
}

}  // namespace inception
