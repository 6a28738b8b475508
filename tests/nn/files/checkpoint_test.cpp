#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/nn/fixtures.h"

using namespace spool;
using namespace spool::testing;

namespace {

// Ten shuffled samples in batches of four, through a net with every kind of state.
struct Run {
  uint64_t seed = 1;
  int64_t batch_size = 4;
  Optimizer optimizer = Adam({.learning_rate = 0.1, .schedule = cosine_decay(6)});
  int64_t width = 5;

  ParameterStore store = new_store(seed);
  Sequential net{Linear(store.root() / "in", 3, width), BatchNorm(store.root() / "norm", width),
                 Dropout(store.root() / "drop"), Linear(store.root() / "out", width, 1)};
  DataLoader loader{on_device(random_tensor({10, 3}, 1)),
                    on_device(random_tensor({10, 1}, 2)),
                    {.batch_size = batch_size, .shuffle = true}};
  Metrics metrics = {};
  CheckpointOptions state{.optimizers = {optimizer}, .loaders = {loader}, .metrics = metrics};

  Run& train_to(int64_t step) {
    while (optimizer.steps() < step) {
      const auto [inputs, targets] = loader.next();
      Tape tape(store.trainable());
      const Tensor loss = mse_loss(net(inputs, Mode::train), targets);
      optimizer.step(tape.gradient(loss));
      metrics.record("loss", optimizer.steps(), loss);
    }
    return *this;
  }
  Run& load(const std::string& path) {
    load_checkpoint(path, store, state);
    return *this;
  }
  void save(const std::string& path) const { save_checkpoint(path, store, state); }

  std::string bytes() const {
    const TemporaryFolder folder;
    save(folder / "run");
    return read_file(folder / "run");
  }
};

void rewrite(const std::string& path, const std::function<void(SafetensorsContents&)>& change) {
  SafetensorsContents file = load_safetensors_with_metadata(path);
  change(file);
  save_safetensors(path, file.tensors, file.metadata);
}

// Runs this program's helper test `name` in a new process, and gives its wait status.
int run_helper(const std::string& name, const std::string& path) {
  const std::string command = "CHECKPOINT='" + path + "' exec '" +
                              std::filesystem::read_symlink("/proc/self/exe").string() +
                              "' --no-skip --minimal --test-case='" + name + "'";
  return std::system(command.c_str());
}

std::string helper_path() {
  const char* path = std::getenv("CHECKPOINT");
  REQUIRE(path);
  return path;
}

// Saves 100,000 floats where a file may grow to 64 KiB, beyond which `on_limit` is called.
void save_too_much(void (*on_limit)(int)) {
  const ParameterStore store;
  store.root().parameter("w", 100'000, Init::constant(1));
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = 65536;
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, on_limit);
  save_checkpoint(helper_path(), store);
}

}  // namespace

TEST_CASE("helper: train the second epoch" * doctest::skip()) {
  Run().load(helper_path()).train_to(6).save(helper_path());
}

TEST_CASE("helper: fail to write" * doctest::skip()) {
  CHECK_REFUSED(save_too_much(SIG_IGN), helper_path(), "too large");
}

TEST_CASE("helper: die while writing" * doctest::skip()) {
  save_too_much([](int) { std::raise(SIGKILL); });
}

TEST_CASE("a run resumed in a new process ends as an unbroken one does") {
  const TemporaryFolder folder;
  Run().train_to(3).save(folder / "run");
  REQUIRE(run_helper("helper: train the second epoch", folder / "run") == 0);
  CHECK(read_file(folder / "run") == Run().train_to(6).bytes());
}

TEST_CASE("every optimiser resumes at every step, over whatever state there was") {
  const TemporaryFolder folder;
  const std::vector<std::function<Optimizer()>> kinds = {
      [] { return SGD(); }, [] { return SGD({.momentum = 0.9, .nesterov = true}); },
      [] { return AdamW({.schedule = one_cycle(5)}); }, [] { return RMSprop(); },
      [] { return RMSprop({.momentum = 0.5}); }};
  for (const auto& make : kinds) {
    Run unbroken{.optimizer = make()};
    unbroken.optimizer.scale_learning_rate(0.5);
    for (int step = 0; step < 5; ++step)
      unbroken.train_to(step).save(folder / std::to_string(step));
    unbroken.train_to(5);
    Run resumed{.seed = 9, .optimizer = make()};
    for (int step = 0; step < 5; ++step) {
      resumed.load(folder / std::to_string(step)).train_to(5);
      CHECK(have_same_bits(resumed.store.values(), unbroken.store.values()));
      CHECK(resumed.metrics.at("loss") == unbroken.metrics.at("loss"));
    }
  }
}

TEST_CASE("a write that fails or dies leaves the old checkpoint whole") {
  const TemporaryFolder folder;
  Run().train_to(1).save(folder / "run");
  const std::string old = read_file(folder / "run");
  CHECK(run_helper("helper: fail to write", folder / "run") == 0);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
  const int status = run_helper("helper: die while writing", folder / "run");
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  CHECK(Run().load(folder / "run").bytes() == old);
}

TEST_CASE("a checkpoint with any one bit flipped is refused") {
  const TemporaryFolder folder;
  ParameterStore store = new_store();
  const Linear layer(store.root(), 2, 2);
  store.root().parameter("seen", scalar(true), {.trainable = false});
  store.freeze("bias");
  Metrics metrics;
  metrics.record("loss", 1, 0.5);
  save_checkpoint(folder / "run", store, {.metrics = metrics, .settings = {{"a", "b"}}});
  const std::string good = read_file(folder / "run");
  std::fstream file(folder / "run", std::ios::in | std::ios::out | std::ios::binary);
  for (int at = 0; at < std::ssize(good); ++at) {
    for (int bit = 0; bit < 8; ++bit) {
      file.seekp(at).put(static_cast<char>(good[at] ^ 1 << bit)).flush();
      INFO("byte ", at, ", bit ", bit);
      // Even in a part that is not asked for.
      CHECK_REFUSED(load_checkpoint(folder / "run", store), folder / "run");
    }
    file.seekp(at).put(good[at]).flush();
  }
  load_checkpoint(folder / "run", store);
  file.seekp(-8, std::ios::end).put('?').flush();
  CHECK_REFUSED(load_safetensors(folder / "run"), "damaged", "checksum");
}

TEST_CASE("no save replaces good weights with spoilt ones") {
  const TemporaryFolder folder;
  const std::string path = folder / "run";
  using Save = std::function<void(const ParameterStore&)>;
  for (const Save& save :
       std::vector<Save>{[&](const auto& store) { save_checkpoint(path, store); },
                         [&](const auto& store) { save_state_dict(path, store); },
                         [&](const auto& store) { save_safetensors(path, store.values()); },
                         [&](const auto& store) { save_npz(path, store.values()); }}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      ParameterStore store = new_store(0, dtype);
      const Parameter weight = store.root().parameter("weight", ones(3));
      const Parameter mask =
          store.root().parameter("mask", full(2, -INFINITY), {.trainable = false});
      save(store);
      const std::string good = read_file(path);
      const auto spoil = [&](const Parameter& parameter, double value) {
        parameter.assign(full_like(parameter.value(), value));
      };
      spoil(weight, NAN);
      CHECK_REFUSED(save(store), path, "weight' holds a NaN");
      spoil(weight, -INFINITY);
      CHECK_REFUSED(save(store), path, "weight' holds an infinity");
      spoil(weight, 1);
      spoil(mask, NAN);
      CHECK_REFUSED(save(store), path, "mask' holds a NaN");
      CHECK(read_file(path) == good);
    }
  }
}

TEST_CASE("a NaN is refused in an optimiser's moments, but not in metrics or other data") {
  const TemporaryFolder folder;
  Run run;
  run.metrics.record("loss", 0, NAN);
  run.save(folder / "run");
  const TensorMap good = run.store.values();
  Gradients gradients;
  gradients.set(run.store.at("out.bias"), on_device(full(1, NAN)));
  run.optimizer.step(gradients);
  const TensorMap spoilt = run.store.values();
  run.store.load(good);
  CHECK_REFUSED(run.save(folder / "run"), "'optimizer/0/first/out.bias' holds a NaN");
  save_safetensors(folder / "dump", TensorMap(spoilt.begin(), spoilt.end()));
  CHECK(has_values(load_safetensors(folder / "dump").at("out.bias"), {NAN}));
}

TEST_CASE("a resumed run has the frozen set that was saved, whatever it had before") {
  const TemporaryFolder folder;
  Run unbroken;
  unbroken.store.freeze("in");
  unbroken.train_to(2).save(folder / "run");
  Run resumed;
  resumed.store.freeze("out");
  resumed.load(folder / "run").train_to(4);
  CHECK(resumed.store.trainable("in").empty());
  CHECK(resumed.bytes() == unbroken.train_to(4).bytes());

  Run misfit{.width = 6};
  CHECK_REFUSED(misfit.load(folder / "run"), "nothing was loaded");
  CHECK(misfit.store.trainable("in").size() == 2);
}

TEST_CASE("a checkpoint without metrics leaves the present ones") {
  const TemporaryFolder folder;
  Run saved;
  saved.state.metrics.reset();
  saved.train_to(1).save(folder / "run");
  Run run;
  run.metrics.record("kept", 1, 2);
  CHECK(run.load(folder / "run").metrics.at("kept").at(1) == 2);
}

TEST_CASE("settings and schedules may be named in any encoding") {
  const TemporaryFolder folder;
  const auto run_with = [](const std::string& text) {
    Run run{.optimizer = SGD({.schedule = {text, [](int64_t) { return 1.0; }}})};
    run.state.settings = {{"caf\xE9", text}};
    return run;
  };
  run_with("\xE0 la").train_to(1).save(folder / "run");
  CHECK(run_with("\xE0 la").load(folder / "run").optimizer.steps() == 1);
  CHECK_REFUSED(run_with("\xE1 la").load(folder / "run"), "2 mismatches",
                R"(caf\xE9 was \xE0 la when it was saved, but is now \xE1 la)");
}

TEST_CASE("a checkpoint cut short at any byte is refused as truncated") {
  const TemporaryFolder folder;
  ParameterStore store = new_store();
  const Linear layer(store.root(), 2, 2);
  save_checkpoint(folder / "run", store);
  for (auto size = std::filesystem::file_size(folder / "run"); size-- > 0;) {
    CAPTURE(size);
    std::filesystem::resize_file(folder / "run", size);
    CHECK_REFUSED(load_checkpoint(folder / "run", store), folder / "run", "truncated");
  }
}

TEST_CASE("a checkpoint that does not fit lists why and changes nothing") {
  const TemporaryFolder folder;
  Run().train_to(2).save(folder / "run");
  Run other{.batch_size = 5, .optimizer = Adam({.learning_rate = 0.5}), .width = 6};
  const std::string before = other.train_to(1).bytes();
  CHECK_REFUSED(other.load(folder / "run"), folder / "run", "nothing was loaded",
                "batch_size was 4 when it was saved, but is now 5", "learning_rate was 0.1",
                "schedule was cosine_decay",
                "'store/in.weight' is f32[3,5] but should be f32[3,6]");
  CHECK(other.bytes() == before);

  rewrite(folder / "run", [](auto& file) {
    file.tensors.erase("optimizer/0/second/out.bias");
    file.tensors["loader/0/epoch"] = scalar(int64_t{-1});
    file.tensors["metrics/loss"] = ones(3);
  });
  Run same;
  CHECK_REFUSED(same.load(folder / "run"), "3 mismatches", "second/out.bias' is missing",
                "'loader/0/epoch' is -1", "'metrics/loss'");
  CHECK(same.bytes() == Run().bytes());
}

TEST_CASE("a setting that was added, dropped or changed is noticed") {
  const TemporaryFolder folder;
  Run saved;
  saved.state.settings = {{"dropped", "1"}, {"changed", "2"}};
  saved.optimizer.add_group(saved.store.trainable("out"), {.learning_rate = 0});
  saved.save(folder / "run");
  Run run;
  run.state.settings = {{"changed", "3"}, {"added", "4"}};
  run.optimizer.add_group(run.store.trainable("out.weight"), {.learning_rate = 0});
  CHECK_REFUSED(run.load(folder / "run"), "4 mismatches", "dropped was 1", "changed was 2",
                "added was not set", "group_of/out.bias");
}

TEST_CASE("new settings can be allowed, but not another kind of optimiser") {
  const TemporaryFolder folder;
  Run().train_to(4).save(folder / "run");
  Run run{.batch_size = 2, .optimizer = Adam({.learning_rate = 0.5})};
  run.state.allow_new_settings = true;
  run.load(folder / "run");
  CHECK(run.optimizer.steps() == 4);
  CHECK(run.optimizer.learning_rate() == 0.5);
  CHECK(run.loader.position() == 5 + 2);

  Run other{.optimizer = AdamW()};
  other.state.allow_new_settings = true;
  CHECK_REFUSED(other.load(folder / "run"), "kind was Adam", "AdamW");
}

TEST_CASE("the store alone loads from a whole checkpoint, but not the reverse") {
  const TemporaryFolder folder;
  Run saved;
  saved.state.settings = {{"flag", "on"}};
  saved.train_to(2).save(folder / "run");
  Run run;
  load_checkpoint(folder / "run", run.store);
  CHECK(have_same_bits(run.store.values(), saved.store.values()));
  CHECK(run.store.at("in.weight").value().device() == device_under_test());

  save_checkpoint(folder / "run", saved.store);
  CHECK_REFUSED(run.load(folder / "run"), "'optimizer/0/steps' is missing");
  CHECK_REFUSED(save_checkpoint(folder / "run", run.store, saved.state), "not in this store");
}

TEST_CASE("other versions and plain weights are refused") {
  const TemporaryFolder folder;
  Run run;
  run.save(folder / "run");
  rewrite(folder / "run", [](auto& file) { file.metadata.at("spool_checkpoint") = "4"; });
  CHECK_REFUSED(run.load(folder / "run"), "version 4 is newer", "upgrade Spool");
  rewrite(folder / "run", [](auto& file) { file.metadata.at("spool_checkpoint") = "one"; });
  CHECK_REFUSED(run.load(folder / "run"), "'one' is not valid");
  save_safetensors(folder / "run", run.store.values());
  CHECK_REFUSED(run.load(folder / "run"), "not a checkpoint", "load_safetensors");
}

TEST_CASE("a file written to the documented format 1 loads") {
  const TemporaryFolder folder;
  save_safetensors(folder / "run",
                   {{"store/w", tensor<float>({8})},
                    {"optimizer/0/steps", scalar(int64_t{7})},
                    {"optimizer/0/rate_scale", scalar(0.5)},
                    {"optimizer/0/steps/w", scalar(int64_t{7})},
                    {"optimizer/0/first/w", tensor<float>({4})},
                    {"loader/0/epoch", scalar(int64_t{2})},
                    {"loader/0/sample", scalar(int64_t{4})},
                    {"metrics/loss", tensor<double>({7, 0.25}, {1, 2})}},
                   {{"spool_checkpoint", "1"},
                    {"setting/mood", "good"},
                    {"optimizer/0/kind", "SGD"},
                    {"optimizer/0/schedule", "constant"},
                    {"optimizer/0/learning_rate", "1"},
                    {"optimizer/0/weight_decay", "0"},
                    {"optimizer/0/momentum", "0.5"},
                    {"optimizer/0/smoothing", "0"},
                    {"optimizer/0/eps", "0"},
                    {"optimizer/0/nesterov", "false"},
                    {"optimizer/0/groups", "1"},
                    {"loader/0/samples", "10"},
                    {"loader/0/batch_size", "4"},
                    {"loader/0/shuffle", "false"},
                    {"loader/0/drop_last", "false"},
                    {"loader/0/flip", "false"},
                    {"loader/0/max_shift", "0"},
                    {"loader/0/seed", "0"}});
  ParameterStore store = new_store();
  const Parameter w = store.root().parameter("w", zeros(1));
  SGD optimizer({.learning_rate = 1, .momentum = 0.5});
  const DataLoader loader(zeros(10), {}, {.batch_size = 4});
  const Metrics metrics;
  load_checkpoint(folder / "run", store,
                  {.optimizers = {optimizer},
                   .loaders = {loader},
                   .metrics = metrics,
                   .settings = {{"mood", "good"}}});
  CHECK(loader.position() == 7);
  CHECK(metrics.at("loss").at(7) == 0.25);
  Gradients gradients;
  gradients.set(w, zeros_like(w.value()));
  optimizer.step(gradients);
  CHECK(has_values(w.value(), {7}));

  store.freeze("w");
  load_checkpoint(folder / "run", store);
  CHECK(store.trainable().empty());
}
