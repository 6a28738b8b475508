// Trains a small Inception net on Fashion-MNIST. The nets are in model.h.
// Under mpirun, each rank of `group` takes a part of every batch. Otherwise the group has one rank.
#include <spool/spool.h>

#include <atomic>
#include <csignal>

#include "data.h"
#include "flags.h"
#include "group.h"
#include "model.h"
#include "outputs.h"

namespace inception {
namespace {

std::atomic<bool> interrupted = false;

// The first Ctrl-C lets the step finish and be saved; a second ends the program at once. A terminal
// that closes may hang up twice.
void on_interrupt(int signal) {
  interrupted = true;
  if (signal == SIGINT || signal == SIGTERM) std::signal(signal, SIG_DFL);
}

void catch_interrupts() {
  std::signal(SIGINT, on_interrupt);
  std::signal(SIGTERM, on_interrupt);  // How mpirun passes Ctrl-C on.
  std::signal(SIGPIPE, on_interrupt);  // A `tee` that we print to has ended.
  // Under nohup, the run is meant to go on.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, on_interrupt);
}

bool any_interrupted(const ProcessGroup& group) {
  return group.sum(scalar<int32_t>(interrupted)).item() > 0;
}

ConfusionMatrix evaluate(const Function& predict, const ParameterStore& store, const Data& test,
                         const ProcessGroup& group) {
  group.broadcast(store);  // Each rank has its own running statistics; rank 0's are the ones saved.
  DataLoader loader(test.images, test.labels,
                    {.batch_size = 128, .rank = group.rank(), .ranks = group.ranks()});
  ConfusionMatrix confusion(classes);
  for (auto [images, labels] : loader) confusion.add(predict(images), labels);
  return ConfusionMatrix(group.sum(confusion.counts()));
}

void resume(const Flags& flags, ParameterStore& store, const CheckpointOptions& run) {
  load_checkpoint(flags.resume, store, run);
  if (const int64_t step = run.optimizers[0].steps(); step > flags.steps) {
    throw Error(flags.resume, "it is at step " + std::to_string(step) +
                                  ", already past --steps, which counts from the run's start");
  }
}

int train(const Flags& flags, const ProcessGroup& group) {
  const bool is_first = group.rank() == 0;  // It alone writes files.
  if (flags.threads > 0) set_num_threads(flags.threads);
  const Device device = group.device(Device(flags.device));
  const auto seed = static_cast<uint64_t>(flags.seed);
  const Data data = load_data(flags.data, "train", device);
  const Data test = load_data(flags.data, "t10k", device);
  DataLoader loader(data.images, data.labels,
                    {.batch_size = flags.batch_size,
                     .shuffle = true,
                     .flip = flags.augment,
                     .seed = seed,
                     .rank = group.rank(),
                     .ranks = group.ranks()});

  const Precision precision = flags.precision == "bf16" ? Precision::bf16 : Precision::f32;
  ParameterStore store(
      {.device = device, .seed = seed, .stream = group.rank(), .precision = precision});
  const Sequential net = flags.net == "plain"
                             ? make_plain_net(store.root(), data.images.shape(), classes)
                             : make_net(store.root(), 1, classes);
  if (flags.sync_batch_norm) group.synchronize_batch_norm(store);

  const int64_t all_steps = flags.epochs * loader.batches_per_epoch();
  const int64_t last_step = std::min(flags.steps, all_steps);
  AdamW optimizer({.learning_rate = 6e-3,
                   .schedule = one_cycle(all_steps, {.warm_up = 0.2, .anneal = Anneal::linear}),
                   .weight_decay = 0.05});

  // The two ways differ only in rounding, so a run may resume in either.
  const auto prepare = [&](const Function& f) { return flags.eager ? f : compile(f); };
  const Function step = prepare([&](const Tensor& images, const Tensor& labels) {
    Tape tape(store.trainable());
    const Tensor logits = net(standardize(images), Mode::train);
    const Tensor own_loss = cross_entropy(logits, labels, {.label_smoothing = 0.1});
    Tensor loss = group.mean(own_loss, labels.dim(0));
    optimizer.step(group.average(tape.gradient(loss)));
    return loss;
  });
  const Function logits_of = [&](const Tensor& images) {
    Tensor logits = net(standardize(images), Mode::eval);
    if (flags.mirror_test) logits += net(standardize(flip(images, {2})), Mode::eval);
    return logits;
  };
  const Function predict =
      prepare([&](const Tensor& images) { return argmax(logits_of(images), -1); });

  Metrics metrics;
  const CheckpointOptions run{.optimizers = {optimizer},
                              .loaders = {loader},
                              .metrics = metrics,
                              .settings = flags.fixed(data.checksum)};
  if (!flags.resume.empty()) resume(flags, store, run);
  if (is_first) {
    prepare_outputs(flags,
                    {data.images_file, data.labels_file, test.images_file, test.labels_file});
  }
  group.broadcast(store);
  const auto save = [&] {
    if (!is_first) return;
    if (!flags.checkpoint.empty()) save_checkpoint(flags.checkpoint, store, run);
    metrics.save_csv(flags.output + "/metrics.csv");
    metrics.save_svg(flags.output + "/curves.svg");
  };

  catch_interrupts();
  std::printf("training on %s\n", device_status(device).description.c_str());
  if (group.ranks() > 1) std::printf("%d ranks share each batch\n", group.ranks());
  std::printf("metrics.csv, curves.svg and confusion.csv go to %s\n", flags.output.c_str());
  ProgressBar progress(last_step, {.unit = "images", .start = optimizer.steps()});
  std::optional<ConfusionMatrix> result;  // Of the present weights, if they have been tested.
  const auto has_arrived = [&] {
    return flags.until && result && result->accuracy() >= *flags.until;
  };
  const auto is_epoch_over = [&] { return loader.position() % loader.batches_per_epoch() == 0; };
  // A resumed run may have arrived already.
  if (flags.until && optimizer.steps() > 0 && is_epoch_over()) {
    result = evaluate(predict, store, test, group);
    save();
  }
  while (optimizer.steps() < last_step && !has_arrived() && !any_interrupted(group)) {
    const auto [images, labels] = loader.next();
    const Tensor loss = step(images, labels);
    progress.advance(loader.last_batch_size(), loss);
    metrics.record("train/loss", optimizer.steps(), loss);
    result.reset();
    if (is_epoch_over()) {
      result = evaluate(predict, store, test, group);
      metrics.record("test/accuracy", optimizer.steps(), result->accuracy());
      progress.print("epoch " + std::to_string(loader.epoch()) + ": accuracy " +
                     std::to_string(result->accuracy()).substr(0, 6));
      save();
    }
  }
  if (!result) save();
  if (optimizer.steps() < last_step && !has_arrived()) {
    progress.print("interrupted at step " + std::to_string(optimizer.steps()) +
                   (flags.checkpoint.empty() ? "; --checkpoint would have saved the run"
                                             : "; carry on with --resume " + flags.checkpoint));
    return is_first ? 128 + SIGINT : 0;  // A failing rank would end the job before the save.
  }

  if (is_first && !flags.save_weights.empty()) save_safetensors(flags.save_weights, store.values());
  if (is_first && !flags.save_onnx.empty()) save_net(flags.save_onnx, logits_of, test.images);
  if (!result) result = evaluate(predict, store, test, group);
  if (is_first) save_confusion(flags.output + "/confusion.csv", *result);
  if (flags.until) {
    progress.print(
        (has_arrived() ? "reached --until at step " : "never reached --until, by step ") +
        std::to_string(optimizer.steps()));
  }
  std::printf("test accuracy %.4f\n", result->accuracy());
  return is_first && flags.until && !has_arrived() ? 3 : 0;
}

}  // namespace
}  // namespace inception

int main(int argc, char** argv) {
  using namespace inception;
  try {
    const ProcessGroup group = ProcessGroup::join();
    // Only rank 0 prints. Every rank can still report an error.
    if (group.rank() != 0 && !std::freopen("/dev/null", "w", stdout)) return 1;
    return train(parse_flags(argc, argv), group);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
