#include <algorithm>
#include <cmath>

#include "tests/nn/fixtures.h"
#include "tests/support/kernel_choice.h"

using namespace spool;
using namespace spool::testing;

namespace {

// The parameters and the loss of record_pytorch.py.
struct Problem {
  DType dtype = DType::f32;
  ParameterStore store = new_store(0, dtype);
  Parameter a = store.root().parameter("a", cast(counting(19), DType::f64) / 8 - 1);
  Parameter b = store.root().parameter("b", tensor({0.25, 0.5, 0.75}));

  Gradients gradients(double time) const {
    Tape tape(store.trainable());
    return tape.gradient(sum(sin(a.value() + time)) + sum(pow(b.value() - time / 16, 4)));
  }
};

Tensor trajectory(const Problem& problem, const std::function<void(int step)>& take_step) {
  std::vector<Tensor> rows;
  for (int step = 0; step < 20; ++step) {
    take_step(step);
    rows.push_back(concat({problem.a.value(), problem.b.value()}, 0));
  }
  return stack(rows);
}

void check_trajectory(const std::string& name, const Problem& problem,
                      const std::function<void(int step)>& take_step) {
  const std::string key = name + '/' + std::string(to_string(problem.dtype));
  CAPTURE(key);
  CHECK(is_close(trajectory(problem, take_step), pytorch_values().at(key)));
}

template <class Kind, class Options>
void check_like_pytorch(const std::string& name, const Options& options) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Problem problem{dtype};
    Kind optimizer(options);
    check_trajectory(name, problem, [&](int step) { optimizer.step(problem.gradients(step)); });
    CHECK(optimizer.steps() == 20);
  }
}

}  // namespace

TEST_CASE("twenty steps of each optimiser match PyTorch") {
  check_like_pytorch<SGD, SGDOptions>("sgd", {});
  SGDOptions sgd{.learning_rate = 0.02, .weight_decay = 0.1, .momentum = 0.9};
  check_like_pytorch<SGD>("sgd_momentum", sgd);
  sgd.nesterov = true;
  check_like_pytorch<SGD>("sgd_nesterov", sgd);
  check_like_pytorch<Adam, AdamOptions>("adam", {});
  check_like_pytorch<Adam, AdamOptions>(
      "adam_tuned",
      {.learning_rate = 0.05, .weight_decay = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3});
  check_like_pytorch<AdamW, AdamWOptions>("adamw", {});
  check_like_pytorch<AdamW, AdamWOptions>(
      "adamw_tuned",
      {.learning_rate = 0.05, .weight_decay = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3});
  check_like_pytorch<RMSprop, RMSpropOptions>("rmsprop", {});
  check_like_pytorch<RMSprop, RMSpropOptions>(
      "rmsprop_tuned", {.weight_decay = 0.1, .momentum = 0.5, .alpha = 0.9, .eps = 1e-3});
}

TEST_CASE("groups match PyTorch") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Problem problem{dtype};
    AdamW optimizer({.learning_rate = 0.1, .weight_decay = 0.2});
    optimizer.add_group({problem.b}, {.learning_rate = 0.02, .weight_decay = 0, .momentum = 0.5});
    check_trajectory("adamw_groups", problem,
                     [&](int step) { optimizer.step(problem.gradients(step)); });
  }
}

TEST_CASE("groups that overlap combine, and the later one holds") {
  const Problem problem{DType::f64};
  const ParameterStore& store = problem.store;
  AdamW optimizer({.learning_rate = 0.1, .weight_decay = 0.2});
  const auto is_small = [](const Parameter& p) { return p.value().numel() < 4; };
  optimizer.add_group(store.trainable_if(is_small), {.learning_rate = 9, .weight_decay = 0});
  optimizer.add_group(store.trainable(), {.learning_rate = 0.05});
  optimizer.add_group({problem.b, problem.b}, {.momentum = 0.5});
  CHECK_REFUSED(optimizer.add_group(store.trainable(), {.learning_rate = 1, .momentum = 1}),
                "beta1");
  CHECK(is_close(trajectory(problem, [&](int step) { optimizer.step(problem.gradients(step)); }),
                 recipe_value("groups")));
}

TEST_CASE("a checkpoint knows each parameter's combined settings") {
  const TemporaryFolder folder;
  Problem problem;
  const auto grouped = [&](const Parameter& undecayed) {
    AdamW optimizer;
    optimizer.add_group(problem.store.trainable(), {.learning_rate = 0.5});
    optimizer.add_group({undecayed}, {.weight_decay = 0});
    return CheckpointOptions{.optimizers = {optimizer}};
  };
  save_checkpoint(folder / "run", problem.store, grouped(problem.b));
  load_checkpoint(folder / "run", problem.store, grouped(problem.b));
  CHECK_REFUSED(load_checkpoint(folder / "run", problem.store, grouped(problem.a)), "group_of/a");
}

TEST_CASE("a group holds the frozen parameters that it picks, among overlaps too") {
  ParameterStore store = new_store();
  for (const char* name : {"body.weight", "body.bias", "head.bias"}) {
    store.root().parameter(name, 1, Init::constant(1));
  }
  AdamW optimizer({.learning_rate = 1, .weight_decay = 0.5});
  store.freeze();
  const auto is_bias = [](const Parameter& p) { return p.name().ends_with(".bias"); };
  optimizer.add_group(store.trainable_if(is_bias), {.weight_decay = 0});
  store.unfreeze();
  optimizer.add_group(store.trainable("body"), {.learning_rate = 0.1});
  Gradients gradients;
  for (const Parameter& p : store.trainable()) gradients.set(p, zeros_like(p.value()));
  optimizer.step(gradients);
  for (const auto& [name, x] : store.values()) {
    CHECK(has_values(x, {name == "body.weight" ? 0.95 : 1}));
  }
  CHECK_REFUSED(store.trainable_if(nullptr), "empty");
}

TEST_CASE("a checkpoint of format 2 resumes although its group lacks a frozen parameter") {
  const TemporaryFolder folder;
  Problem problem;
  problem.store.freeze("b");
  const auto grouped = [&](const auto& parameters, double rate) {
    SGD optimizer;
    optimizer.add_group(parameters, {.learning_rate = rate});
    return CheckpointOptions{.optimizers = {optimizer}};
  };
  CheckpointOptions saved = grouped(std::vector{problem.a}, 0.5);
  saved.optimizers[0].step(problem.gradients(0));
  save_checkpoint(folder / "run", problem.store, saved);
  SafetensorsContents file = load_safetensors_with_metadata(folder / "run");
  file.metadata["spool_checkpoint"] = "2";
  save_safetensors(folder / "run", file.tensors, file.metadata);
  const CheckpointOptions resumed = grouped(problem.store.trainable(), 0.5);
  load_checkpoint(folder / "run", problem.store, resumed);
  CHECK(resumed.optimizers[0].steps() == 1);
  CHECK_REFUSED(
      load_checkpoint(folder / "run", problem.store, grouped(problem.store.trainable(), 1)),
      "group/1/learning_rate");
}

TEST_CASE("Keras's RMSprop decouples its weight decay") {
  for (const auto& [momentum, expected] : {std::pair{0.0, 1.0704386}, {0.5, 1.1054630}}) {
    const ParameterStore store = new_store();
    const Parameter w = store.root().parameter("w", 1, Init::constant(1));
    RMSprop optimizer({.learning_rate = 0.01,
                       .weight_decay = 0.1,
                       .momentum = momentum,
                       .alpha = 0.9,
                       .eps = 1e-7,
                       .style = RMSpropStyle::keras});
    Gradients gradients;
    gradients.set(w, full_like(w.value(), -0.01));
    optimizer.step(gradients);
    optimizer.step(gradients);
    with_portable_kernels([&] { optimizer.step(gradients); });
    CHECK(has_values(w.value(), {expected}));
  }
}

TEST_CASE("RMSprop in their styles matches TensorFlow and Keras while the rate changes") {
  for (const RMSpropStyle style : {RMSpropStyle::tensorflow, RMSpropStyle::keras}) {
    for (const double momentum : {0.0, 0.75}) {
      const std::string name = std::string("rmsprop/") +
                               (style == RMSpropStyle::keras ? "keras/" : "tensorflow/") +
                               (momentum == 0 ? "0.0" : "0.75");
      CAPTURE(name);
      for (const DType dtype : {DType::f32, DType::f64}) {
        const Problem problem{dtype};
        RMSprop optimizer({.learning_rate = 0.0625,
                           .schedule = step_decay(6, 0.5),
                           .momentum = momentum,
                           .alpha = 0.875,
                           .eps = 0.125,
                           .style = style});
        const auto take_step = [&](int step) { optimizer.step(problem.gradients(step)); };
        CHECK(is_close(trajectory(problem, take_step), cast(recipe_value(name), dtype)));
      }
    }
  }
}

TEST_CASE("TensorFlow's RMSprop and the weight average have the same bits on every kernel") {
  const auto train = [](DType dtype, double momentum) {
    const ParameterStore store({.dtype = dtype});
    const Parameter w = store.root().parameter("w", 9001, Init::normal(0, 1));
    RMSprop optimizer(
        {.weight_decay = 0.1, .momentum = momentum, .style = RMSpropStyle::tensorflow});
    WeightAverage average(store, {.decay = 0.9});
    for (int step = 0; step < 3; ++step) {
      Gradients gradients;
      gradients.set(w, random_tensor(9001, step, dtype));
      optimizer.step(gradients);
      average.update();
    }
    return average.values();
  };
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double momentum : {0.0, 0.9}) {
      TensorMap expected;
      with_portable_kernels([&] { expected = train(dtype, momentum); });
      for_each_simd_target([&] { CHECK(have_same_bits(train(dtype, momentum), expected)); });
    }
  }
}

TEST_CASE("TensorFlow's RMSprop takes extreme gradients, and no other style's moments") {
  ParameterStore store = new_store();
  const Parameter w = store.root().parameter("w", 3, Init::constant(0));
  Gradients gradients;
  gradients.set(w, on_device(tensor({1e30F, 0.0F, -2e-30F})));
  RMSprop optimizer(
      {.learning_rate = 1, .momentum = 0.5, .alpha = 0.75, .eps = 0, .style = RMSpropStyle::keras});
  optimizer.step(gradients);
  CHECK(has_values(w.value(), {-2, 0, 2}));

  const TemporaryFolder folder;
  save_checkpoint(folder / "run", store, {.optimizers = {optimizer}});
  const CheckpointOptions other{.optimizers = {RMSprop()}, .allow_new_settings = true};
  CHECK_REFUSED(load_checkpoint(folder / "run", store, other), "RMSprop (Keras)");
}

TEST_CASE("accumulation, clipping and a schedule together match PyTorch") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Problem problem{dtype};
    AdamW optimizer({.learning_rate = 0.05, .schedule = cosine_decay(20)});
    int clipped = 0;
    check_trajectory("full_recipe", problem, [&](int step) {
      Gradients total;
      for (const double offset : {0.0, 0.5}) total += problem.gradients(step + offset);
      clipped += clip_norm(total, 6).item() > 6;
      optimizer.step(total);
    });
    CHECK(clipped > 0);
    CHECK(clipped < 20);
  }
}

TEST_CASE("a frozen parameter stays put, and starts afresh when thawed") {
  Problem problem;
  Adam optimizer({.learning_rate = 0.125, .weight_decay = 0.1});
  problem.store.freeze("b");
  for (int step = 0; step < 3; ++step) optimizer.step(problem.gradients(0));
  CHECK(has_values(problem.b.value(), {0.25, 0.5, 0.75}));

  // Adam's first step is as long as the learning rate.
  problem.store.unfreeze();
  optimizer.step(problem.gradients(0));
  CHECK(has_values(problem.b.value(), {0.125, 0.375, 0.625}));
}

TEST_CASE("a step leaves earlier values alone") {
  const Problem problem;
  const Tensor before = problem.b.value();
  SGD({.learning_rate = 1}).step(problem.gradients(0));
  CHECK(has_values(before, {0.25, 0.5, 0.75}));
  CHECK(has_values(problem.b.value(), {0.1875, 0, -0.9375}));
}

TEST_CASE("the learning rate follows the schedule and the scale") {
  const Problem problem;
  SGD optimizer({.learning_rate = 8, .schedule = step_decay(1, 0.5)});
  Gradients still;
  still.set(problem.b, zeros_like(problem.b.value()));
  optimizer.step(still);
  optimizer.scale_learning_rate(0.25);
  CHECK(optimizer.learning_rate() == 1);
  optimizer.step(problem.gradients(0));
  CHECK(has_values(problem.b.value(), {0.1875, 0, -0.9375}));
}

TEST_CASE("bad optimiser settings are refused") {
  CHECK_REFUSED(SGD({.learning_rate = -1}), "SGD", "learning_rate", "-1");
  CHECK_REFUSED(SGD({.nesterov = true}), "nesterov", "momentum");
  CHECK_REFUSED(Adam({.beta1 = 1}), "Adam", "beta1", "[0, 1)");
  CHECK_REFUSED(AdamW({.beta2 = NAN}), "AdamW", "beta2");
  CHECK_REFUSED(RMSprop({.alpha = 2}), "RMSprop", "alpha");
  CHECK_REFUSED(SGD({.schedule = {"bad", [](int64_t) { return NAN; }}}).step({}), "schedule");
}

TEST_CASE("a refused step changes nothing") {
  const Problem first;
  const Problem second;
  Gradients both = first.gradients(0);
  both += second.gradients(0);
  const TensorMap before = Problem().store.values();
  Adam optimizer;
  CHECK_REFUSED(optimizer.step(both), "both named 'a'");
  CHECK(optimizer.steps() == 0);
  CHECK(have_same_bits(first.store.values(), before));
}

TEST_CASE("the profiler and the NaN detector see the update") {
  const Problem problem;
  const Gradients gradients = problem.gradients(0);
  const Profiler profiler;
  AdamW().step(gradients);
  const std::vector<OpProfile> ops = profiler.ops();
  const auto update = std::ranges::find(ops, "optimizer_step", &OpProfile::op);
  REQUIRE(update != ops.end());
  CHECK(update->calls == 1);
  CHECK(update->bytes == 7 * 22 * 4);
  CHECK(!update->path.empty());
}

TEST_CASE("the NaN detector stops a step before it spoils a weight or a moment") {
  const auto run = [](Optimizer optimizer, std::optional<double> bad) {
    const Problem problem;
    optimizer.step(problem.gradients(0));
    if (bad) {
      Gradients gradients = problem.gradients(0);
      gradients.set(problem.b, full_like(problem.b.value(), *bad));
      const NanDetector detector;
      const Profiler profiler;
      CHECK_REFUSED(optimizer.step(gradients), "'b'", "no step");
      optimizer.step(problem.gradients(1));
    } else {
      optimizer.step(problem.gradients(1));
    }
    CHECK(optimizer.steps() == 2);
    return problem.store.values();
  };
  for (const double bad : {INFINITY, NAN}) {
    CHECK(have_same_bits(run(Adam(), bad), run(Adam(), {})));
    CHECK(have_same_bits(run(RMSprop(), bad), run(RMSprop(), {})));
  }
  const SGDOptions bold{.learning_rate = 100, .momentum = 0.5};
  CHECK(have_same_bits(run(SGD(bold), 1e37), run(SGD(bold), {})));
}

TEST_CASE("a first step that is refused leaves no moments, and no claim on the name") {
  Adam optimizer;
  const auto step = [&](double value) {
    const Parameter w("w", ones(1000));
    Gradients gradients;
    gradients.set(w, full(1000, value));
    const NanDetector detector;
    optimizer.step(gradients);
  };
  const int64_t live = memory_stats().live_bytes;
  CHECK_REFUSED(step(NAN), "'w'", "no step");
  CHECK(memory_stats().live_bytes == live);
  step(1);
  CHECK(optimizer.steps() == 1);
}

TEST_CASE("an empty group, and a step without a gradient, are refused") {
  Problem problem;
  Adam optimizer;
  problem.store.freeze();
  CHECK_REFUSED(optimizer.add_group({}, {}), "empty");
  CHECK_REFUSED(optimizer.step(problem.gradients(0)), "no parameter has a gradient");
  CHECK(optimizer.steps() == 0);
}

TEST_CASE("a step is refused on a frozen parameter, which its group still holds") {
  Problem problem;
  SGD optimizer;
  const Gradients stale = problem.gradients(0);
  problem.store.freeze("b");
  CHECK_REFUSED(optimizer.step(stale), "b: ", "frozen");
  optimizer.add_group(problem.store.trainable(), {.learning_rate = 0});
  optimizer.step(problem.gradients(0));
  problem.store.unfreeze();
  optimizer.step(problem.gradients(0));
  CHECK(have_same_bits(problem.store.values(), Problem().store.values()));
}

TEST_CASE("a setting that the parameters' dtype rounds away is refused") {
  const auto step = [](Optimizer optimizer, DType dtype) {
    const Parameter w("w", ones({2}, {.dtype = dtype, .device = device_under_test()}));
    Gradients none;
    none.set(w, zeros_like(w.value()));
    optimizer.step(none);
    return w.value();
  };
  CHECK(has_values(step(RMSprop({.eps = 1e-50}), DType::f64), {1, 1}));
  CHECK_REFUSED(step(RMSprop({.eps = 1e-50}), DType::f32), "eps", "1e-50", "f32");
  CHECK_REFUSED(step(RMSprop({.alpha = 1 - 1e-9}), DType::f32), "alpha", "to 1");
  CHECK_REFUSED(step(Adam({.beta2 = 1 - 1e-9}), DType::f32), "beta2", "to 1");
  CHECK_REFUSED(step(SGD({.learning_rate = 1e-50}), DType::f32), "learning_rate");
  CHECK_REFUSED(step(SGD({.weight_decay = 1e50}), DType::f32), "weight_decay");
  CHECK_REFUSED(step(SGD({.schedule = {"huge", [](int64_t) { return 1e50; }}}), DType::f32),
                "infinite");
}

TEST_CASE("a decoupled decay counts even where one less it rounds to 1") {
  const auto trained = [](double weight_decay) {
    const Parameter w("w", on_device(random_tensor({4096}, 1, DType::f32, 1, 2)));
    AdamW optimizer({.learning_rate = 1e-4, .weight_decay = weight_decay});
    for (int step = 0; step < 20; ++step) {
      Gradients gradients;
      gradients.set(w, on_device(random_tensor({4096}, 2 + step)));
      optimizer.step(gradients);
    }
    return mean(cast(w.value(), DType::f64)).item();
  };
  CHECK((trained(0) - trained(1e-4)) / (20 * 1e-8 * 1.5) == doctest::Approx(1).epsilon(0.05));
}

TEST_CASE("schedules match PyTorch") {
  const auto check = [](const std::string& name, const Schedule& schedule) {
    std::vector<double> factors(20);
    for (int step = 0; step < 20; ++step) factors[step] = schedule(step);
    CAPTURE(name);
    CHECK(is_close(tensor(factors), pytorch_values().at(name)));
  };
  check("one_cycle", one_cycle(20));
  check("one_cycle_linear", one_cycle(20, {.warm_up = 0.2, .anneal = Anneal::linear}));
  check("cosine_decay", cosine_decay(20, 0.1));
  check("step_decay", step_decay(6, 0.5));
}

TEST_CASE("schedules at and beyond their ends") {
  const Schedule warm = warm_up(4, step_decay(2, 0.5));
  CHECK(has_values(tensor({warm(0), warm(3), warm(5), warm(6)}), {0.25, 1, 1, 0.5}));
  CHECK(warm_up(0)(0) == 1);
  CHECK(cosine_decay(10, 0.25)(1000) == 0.25);
  CHECK(one_cycle(10, {.final_factor = 0.5})(1000) == 0.5);
  for (int64_t total = 1; total <= 6; ++total) {
    for (const double share : {0.0, 0.2, 0.5, 1.0}) {
      for (int64_t step = 0; step <= total; ++step) {
        const double factor = one_cycle(total, {.warm_up = share})(step);
        CHECK((factor > 0 && factor <= 1));
      }
    }
  }
  CHECK_REFUSED(one_cycle(0), "one_cycle", "total_steps");
  CHECK_REFUSED(one_cycle(10, {.warm_up = 20}), "warm_up", "20", "[0, 1]");
  CHECK_REFUSED(step_decay(0), "period");
}
