// Trains a character model on a text file, and then writes more text like it.
#include <spool/spool.h>

#include <CLI/CLI.hpp>

#include "model.h"
#include "text.h"

using namespace spool;
using namespace transformer;

namespace {

struct Flags {
  std::string path;
  Sizes sizes{.vocabulary = 0, .context = 128, .width = 128, .heads = 4, .layers = 2};
  int64_t steps = 2000;
  int64_t batch = 16;
  double learning_rate = 4e-3;
  std::string prompt;
  int64_t length = 500;
  double temperature = 0.8;
  uint64_t seed = 0;
  std::string device = "cpu";
};

/// For each of `length` tokens from each of `starts`, the model guesses the next.
Tensor loss_at(const Model& model, const Tensor& text, const Tensor& starts, int64_t length,
               Mode mode) {
  const Tensor places = unsqueeze(starts, 1) + arange(length, {.dtype = DType::i64});
  const Tensor on_device = to(places, text.device());
  return cross_entropy(model(take(text, on_device), mode), take(text, on_device + 1));
}

void train(const Model& model, const ParameterStore& store, const Tensor& text,
           const Flags& flags) {
  AdamW optimizer({.learning_rate = flags.learning_rate,
                   .schedule = warm_up(flags.steps / 20, cosine_decay(flags.steps, 0.1))});
  const Function step = compile([&](const Tensor& starts) {
    Tape tape(store.trainable());
    Tensor loss = loss_at(model, text, starts, flags.sizes.context, Mode::train);
    optimizer.step(tape.gradient(loss));
    return loss;
  });
  const Generator random = store.root().generator("batches");
  ProgressBar progress(flags.steps, {.unit = "characters"});
  for (int64_t i = 0; i < flags.steps; ++i) {
    const Tensor starts = random.integers(flags.batch, 0, text.numel() - flags.sizes.context);
    progress.advance(flags.batch * flags.sizes.context, step(starts));
  }
}

/// Over evenly spaced windows, and not so many that a large file takes long.
double held_out_loss(const Model& model, const Tensor& text, int64_t context) {
  const int64_t length = std::min(context, text.numel() - 1);
  const int64_t windows = std::min<int64_t>((text.numel() - 1) / length, 256);
  const Tensor starts = arange(windows, {.dtype = DType::i64}) * ((text.numel() - 1) / windows);
  return loss_at(model, text, starts, length, Mode::eval).item();
}

void continue_text(const Model& model, Tensor tokens, const std::wstring& alphabet,
                   const Flags& flags) {
  const Generator random(flags.seed);
  for (int64_t i = 0; i < flags.length; ++i) {
    tokens = slice(tokens, -flags.sizes.context, tokens.numel());
    const Tensor all_logits = squeeze(model(unsqueeze(tokens, 0), Mode::eval), 0);
    const Tensor logits = cast(slice(all_logits, -1, tokens.numel()), DType::f64);
    const Tensor next = flags.temperature > 0
                            ? random.categorical((logits - max(logits)) / flags.temperature)
                            : argmax(logits, 1);
    std::printf("%lc", static_cast<wint_t>(alphabet[next.item<int64_t>()]));
    tokens = concat({tokens, cast(next, tokens.dtype())});
  }
}

void run(Flags flags) {
  if (!std::setlocale(LC_CTYPE, "C.UTF-8")) throw Error("C.UTF-8", "this locale is missing");
  const std::wstring text = read_text(flags.path);
  const std::wstring alphabet = alphabet_of(text);
  const std::wstring prompt =
      flags.prompt.empty() ? text.substr(0, 1) : decode(flags.prompt, "--prompt");
  if (const auto at = prompt.find_first_not_of(alphabet); at != std::wstring::npos) {
    throw Error("--prompt", "character " + std::to_string(at + 1) + " is nowhere in " + flags.path);
  }
  const int64_t held_out = std::max<int64_t>(std::ssize(text) / 10, 2);
  if (std::ssize(text) - held_out <= flags.sizes.context) {
    throw Error(flags.path,
                "it is too short: " + std::to_string(text.size()) +
                    " characters, less a tenth that is held out, must exceed --context " +
                    std::to_string(flags.sizes.context));
  }
  std::printf("%zu characters of %zu kinds\n", text.size(), alphabet.size());

  const Device device(flags.device);
  const auto parts =
      split_sizes(to(tokens_of(text, alphabet), device), {std::ssize(text) - held_out, held_out});
  flags.sizes.vocabulary = std::ssize(alphabet);
  const ParameterStore store({.device = device, .seed = flags.seed});
  const Model model(store.root(), flags.sizes);
  train(model, store, parts[0], flags);

  const double loss = held_out_loss(model, parts[1], flags.sizes.context);
  if (!std::isfinite(loss)) throw Error("training", "it diverged; lower --learning-rate");
  std::printf("held-out loss %.3f nats a character\n\n%ls", loss, prompt.c_str());
  continue_text(model, to(tokens_of(prompt, alphabet), device), alphabet, flags);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Trains a character model on a text file, and then writes more text like it.");
  app.option_defaults()->always_capture_default();
  Flags flags;
  const CLI::Range positive(1, 1'000'000'000);
  app.add_option("text", flags.path, "A UTF-8 file. Its last tenth is held out.")->required();
  app.add_option("--steps", flags.steps, "Of training")->check(positive);
  app.add_option("--batch", flags.batch, "Passages in each step")->check(positive);
  app.add_option("--learning-rate", flags.learning_rate, "At its highest");
  app.add_option("--context", flags.sizes.context, "Characters that the model sees")
      ->check(positive);
  app.add_option("--width", flags.sizes.width, "Features of each character")->check(positive);
  app.add_option("--heads", flags.sizes.heads, "They must divide the width")->check(positive);
  app.add_option("--layers", flags.sizes.layers, "Blocks of attention")->check(positive);
  app.add_option("--prompt", flags.prompt, "How the sample begins; by default as the file does");
  app.add_option("--length", flags.length, "Characters to sample")
      ->check(CLI::Range(0, 1'000'000'000));
  app.add_option("--temperature", flags.temperature, "0 takes the likeliest character each time")
      ->check(CLI::Range(0.0, 1000.0));
  app.add_option("--seed", flags.seed, "For the weights, the batches and the sample");
  app.add_option("--device", flags.device, "cpu, cuda or cuda:N");
  CLI11_PARSE(app, argc, argv);
  run(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
