#include <cmath>
#include <latch>
#include <thread>

#include "tests/nn/fixtures.h"

namespace spool::testing {
namespace {

struct AveragedRun {
  WeightAverageOptions options = {.decay = 0.75, .warm_up = true};
  ParameterStore store = new_store();
  Sequential net{Linear(store.root() / "body", 8, 8), BatchNorm(store.root() / "norm", 8),
                 Dropout(store.root() / "dropout"), Linear(store.root() / "head", 8, 1)};
  Tensor x = on_device(random_tensor({8192, 8}, 1));
  SGD optimizer = SGD({.learning_rate = 0.1});
  WeightAverage average{store, options};
  CheckpointOptions parts{.optimizers = {optimizer}, .averages = {average}};

  void step() {
    Tape tape(store.trainable());
    optimizer.step(tape.gradient(mean(square(net(x, Mode::train) - 1))));
    average.update();
  }
  void steps(int count) {
    for (int i = 0; i < count; ++i) step();
  }
};

TEST_CASE("a weight average matches PyTorch's, and with its warm-up TensorFlow's") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const ParameterStore store = new_store(0, dtype);
    WeightAverage plain(store, {.decay = 0.9});
    WeightAverage warm(store, {.decay = 0.5, .warm_up = true});
    const Parameter w = store.root().parameter("w", 19, Init::constant(5));
    CHECK(have_same_bits(plain.values(), store.values()));
    for (int step = 0; step < 20; ++step) {
      w.assign(cast(wave(step), dtype));
      plain.update();
      warm.update();
      if (step != 3 && step != 19) continue;
      // TensorFlow works out its decay in f32, whatever the weights are.
      CHECK(is_close(cast(warm.values().at("w"), DType::f32),
                     cast(recipe_value("average/tensorflow/" + std::to_string(step)), DType::f32)));
    }
    CHECK(is_close(plain.values().at("w"), cast(recipe_value("average/pytorch"), dtype)));
    CHECK(plain.updates() == 20);
  }
}

TEST_CASE("a weight average keeps what is frozen, and takes statistics unless told not to") {
  for (const bool statistics : {true, false}) {
    AveragedRun run{{.decay = 0.5, .statistics = statistics}};
    run.store.freeze("body");
    run.step();
    const TensorMap first = run.store.values();
    run.step();
    for (const auto& [name, x] : run.store.values()) {
      CAPTURE(name);
      const bool is_copy = name.starts_with("body") || name.starts_with("dropout") ||
                           (!statistics && mentions(name, "running"));
      const Tensor average = run.average.values().at(name);
      CHECK((is_copy ? has_same_bits(average, x) : is_close(average, (first.at(name) + x) / 2)));
    }
  }
}

TEST_CASE("a weight average copies masks, and recovers from a NaN") {
  const ParameterStore store = new_store();
  const Tensor start = tensor<float>({-INFINITY, NAN, -0.0F, 1, 1});
  const Parameter w = store.root().parameter("w", start, {.trainable = false});
  WeightAverage average(store, {.decay = 0.5});
  average.update();
  w.assign(on_device(tensor<float>({-INFINITY, 2, -0.0F, INFINITY, 3})));
  const TemporaryFolder folder;
  CHECK_REFUSED(save_safetensors(folder / "w", average.values()), "NaN");
  const NanDetector detector;
  average.update();
  CHECK(has_same_bits(average.values().at("w"), tensor<float>({-INFINITY, 2, -0.0F, INFINITY, 2})));
}

TEST_CASE("with_weights lends the averages, and takes them back whatever happens") {
  const TemporaryFolder folder;
  AveragedRun run;
  run.steps(3);
  const TensorMap own = run.store.values();
  const TensorMap averaged = run.average.values();
  CHECK_FALSE(have_same_bits(own, averaged));
  const Function predict = compile([&](const Tensor& x) { return run.net(x, Mode::eval); });
  const Tensor before = predict(run.x);
  const Tensor lent = run.average.with_weights([&] {
    run.average.with_weights([&] { save_state_dict(folder / "model", run.store); });
    CHECK(have_same_bits(run.store.values(), averaged));
    CHECK_REFUSED(run.average.update(), "outside with_weights");
    CHECK_REFUSED(save_checkpoint(folder / "run", run.store, run.parts), "outside with_weights");
    return Tensor(predict(run.x));
  });
  CHECK(has_same_bits(predict(run.x), before));
  CHECK_REFUSED(run.average.with_weights([&] { run.step(); }), "outside with_weights");
  CHECK(has_same_bits(predict(run.x), before));
  for (const auto& [name, x] : run.store.values()) {
    if (is_floating(x.dtype())) CHECK(has_same_bits(x, own.at(name)));
  }

  AveragedRun other;
  load_state_dict(folder / "model", other.store);
  CHECK(is_close(other.net(run.x, Mode::eval), lent));
  save_safetensors(folder / "model", run.average.values());
  CHECK(has_same_bits(run.average.values().at("body.weight"), averaged.at("body.weight")));
  load_state_dict(folder / "model", other.store);
  CHECK(is_close(other.net(run.x, Mode::eval), lent));
}

TEST_CASE("threads that borrow the averages at once leave the store its own values") {
  AveragedRun run;
  run.steps(2);
  const TensorMap own = run.store.values();
  const auto borrow = [&] {
    for (int i = 0; i < 200; ++i) run.average.with_weights(std::this_thread::yield);
  };
  std::thread other(borrow);
  borrow();
  other.join();
  CHECK(have_same_bits(run.store.values(), own));
}

TEST_CASE("a weight average resumes to the bit, eager or compiled") {
  const TemporaryFolder folder;
  const auto train = [&](bool compiles, int resumed_at) {
    auto run = std::make_unique<AveragedRun>();
    const Function eager = [&] { run->step(); };
    const Function step = compiles ? compile(eager) : eager;
    for (int i = 0; i < 5; ++i) {
      if (i == 2) run->store.freeze("body");
      if (i == resumed_at) {
        save_checkpoint(folder / "run", run->store, run->parts);
        run = std::make_unique<AveragedRun>();
        run->steps(1);
        load_checkpoint(folder / "run", run->store, run->parts);
      }
      step();
    }
    return run->average.values();
  };
  for (const bool compiles : {false, true}) {
    const TensorMap unbroken = train(compiles, -1);
    for (const int step : {0, 3}) CHECK(have_same_bits(train(compiles, step), unbroken));
    CHECK(is_close(unbroken.at("head.weight"), train(!compiles, -1).at("head.weight")));
  }

  AveragedRun other{{.decay = 0.5}};
  CHECK_REFUSED(load_checkpoint(folder / "run", other.store, other.parts),
                "average/0/decay was 0.75", "average/0/warm_up");
  CHECK(other.average.updates() == 0);
  load_checkpoint(folder / "run", other.store);
  CHECK_REFUSED(save_checkpoint(folder / "run", new_store(), {.averages = {other.average}}),
                "another store");
  CHECK_REFUSED(WeightAverage(other.store, {.decay = 2}), "decay is 2");
}

TEST_CASE("whatever a loan would undo or spoil is refused, on any thread") {
  const TemporaryFolder folder;
  AveragedRun run;
  run.steps(3);
  save_checkpoint(folder / "run", run.store, run.parts);
  const TensorMap own = run.store.values();
  WeightAverage other(run.store);
  LBFGS lbfgs;
  const auto loss = [&] { return mean(run.net(run.x, Mode::eval)); };
  const auto meddle = [&] {
    CHECK_REFUSED(other.with_weights([] {}), "outside with_weights");
    CHECK_REFUSED(other.update(), "outside with_weights");
    CHECK(have_same_bits(other.values(), own));
    CHECK_REFUSED(lbfgs.step(run.store.trainable(), loss), "LBFGS", "outside with_weights");
    const Parameter weight = run.store.trainable().front();
    CHECK_REFUSED(weight.assign(2 * weight.value()), "assign", "outside with_weights");
    CHECK_REFUSED(run.store.load(own), "outside with_weights");
    CHECK_REFUSED(load_checkpoint(folder / "run", run.store), "outside with_weights");
    CHECK_REFUSED(save_checkpoint(folder / "run", run.store, {.optimizers = {run.optimizer}}),
                  "outside with_weights");
    save_checkpoint(folder / "deployed", run.store);
    Tape tape(run.store.trainable());
    CHECK_REFUSED(run.optimizer.step(tape.gradient(loss())), "SGD", "outside with_weights");
  };
  run.average.with_weights([&] { std::thread(meddle).join(); });
  CHECK(have_same_bits(run.store.values(), own));
  CHECK(run.optimizer.steps() == 3);
  other.with_weights([&] { CHECK(have_same_bits(run.store.values(), own)); });
  load_checkpoint(folder / "deployed", run.store);
  CHECK(have_same_bits(run.store.values(), run.average.values()));
}

TEST_CASE("a loan that begins during a step of L-BFGS ends it, and keeps no trial weights") {
  const ParameterStore store = new_store();
  const Parameter w = store.root().parameter("w", 1, Init::constant(3));
  const WeightAverage average(store);
  std::latch lent(1);
  std::latch ended(1);
  std::thread borrower;
  int calls = 0;
  const auto loss = [&] {
    const Tensor value = sum(square(w.value()));
    if (++calls != 2) return value;
    borrower = std::thread([&] { average.with_weights([&] { lent.count_down(), ended.wait(); }); });
    lent.wait();
    return value;
  };
  CHECK_REFUSED(LBFGS().step({w}, loss), "outside with_weights");
  ended.count_down();
  borrower.join();
  CHECK(has_values(w.value(), {3}));
}

TEST_CASE("with_weights drops changes to statistics that it does not average, but not draws") {
  AveragedRun run{{.statistics = false}};
  run.steps(2);
  const TensorMap own = run.store.values();
  run.average.with_weights([&] { run.net(run.x, Mode::train); });
  for (const auto& [name, x] : run.store.values()) {
    CHECK(bool(has_same_bits(x, own.at(name))) == !name.starts_with("dropout"));
  }
}

TEST_CASE("a slow average gathers moves that are too small for f32") {
  const ParameterStore store = new_store();
  const Parameter w = store.root().parameter("w", 1, Init::constant(1));
  WeightAverage average(store, {.decay = 0.9999});
  average.update();
  w.assign(on_device(tensor({1.0005F})));
  for (int i = 0; i < 2000; ++i) average.update();
  const double exact = 1 + (double{1.0005F} - 1) * (1 - std::pow(0.9999, 2000));
  CHECK(average.values().at("w").item<float>() == static_cast<float>(exact));
}

TEST_CASE("an average or L-BFGS joins a saved run afresh, if new settings are allowed") {
  const TemporaryFolder folder;
  AveragedRun saved;
  saved.steps(1);
  save_checkpoint(folder / "run", saved.store, {.optimizers = {saved.optimizer}});
  AveragedRun run;
  run.steps(2);
  LBFGS lbfgs({.max_iterations = 1});
  lbfgs.step(run.store.trainable(), [&] { return mean(square(run.net(run.x, Mode::eval))); });
  run.parts.lbfgs = lbfgs;
  CHECK_REFUSED(load_checkpoint(folder / "run", run.store, run.parts), "no 'average/0/'",
                "no 'lbfgs/'", "allow_new_settings");
  CHECK(lbfgs.iterations() == 1);
  run.parts.allow_new_settings = true;
  load_checkpoint(folder / "run", run.store, run.parts);
  CHECK(have_same_bits(run.average.values(), saved.store.values()));
  CHECK(run.average.updates() == 0);
  CHECK(lbfgs.iterations() == 0);
}

}  // namespace
}  // namespace spool::testing
