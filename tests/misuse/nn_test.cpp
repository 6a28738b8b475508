// Layers, optimisers, loaders, reports and files, with hostile arguments.
#include <filesystem>

#include "autograd/op/thread_state.h"
#include "graph/switches.h"
#include "tests/misuse/scarce_memory.h"
#include "tests/misuse/sweep.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

/// Removing a folder allocates, which must not happen while allocations fail.
const TemporaryFolder& lasting_folder() {
  static const TemporaryFolder folder;
  return folder;
}

Scope layer() { return ParameterStore().root() / "layer"; }
Tensor pixels(Arguments& a) { return a.floats({2, 4, 4, 4}); }
Mode mode(Arguments& a) { return a.one_of({Mode::train, Mode::eval}); }

template <class Options>
Options windowed(Arguments& a) {
  return {.window = a.sizes({2, 2}),
          .strides = a.sizes(1),
          .dilations = a.sizes(1),
          .padding = a.padding(),
          .layout = a.layout(),
          .groups = a.size(2),
          .bias = a.flag()};
}

Tensor stored(Arguments& a) {
  ParameterStore store({.dtype = a.dtype(), .device = a.device(), .stream = a.integer(0)});
  const auto init = a.one_of({Init::uniform, Init::normal});
  store.root().parameter("drawn", a.shape({3, 4}), init(a.setting(0), a.setting(1)));
  store.root().parameter("given", a.floats({3, 4}), {.trainable = !a.flag()});
  store.load({{"drawn", a.floats({3, 4})}, {"given", store.at("given").value()}});
  return scalar(std::ssize(store.summary()));
}

Tensor drawn(Arguments& a, const Init& init) {
  return layer().parameter("drawn", a.shape({3, 4}), init).value();
}

Tensor averaged(Arguments& a) {
  const ParameterStore store;
  const Parameter weight = store.root().parameter("weight", a.floats({3, 4}));
  WeightAverage average(store, {.decay = a.setting(0.5), .warm_up = a.flag()});
  average.update();
  weight.assign(a.floats({3, 4}));
  average.update();
  return average.with_weights([&] { return weight.value(); });
}

Tensor minimised(Arguments& a) {
  const Parameter weight("weight", a.floats({3, 4}));
  LBFGS optimizer({.learning_rate = a.setting(1),
                   .max_iterations = a.size(3),
                   .history = a.size(2),
                   .gradient_tolerance = a.setting(0),
                   .change_tolerance = a.setting(0)});
  const Tensor offset = a.floats({1});
  optimizer.step({weight}, [&] { return sum(square(weight.value() - 1)) + offset; });
  return weight.value();
}

Tensor stepped(Optimizer optimizer, Arguments& a) {
  const Parameter weight("weight", a.floats({3, 4}));
  optimizer.add_group({weight}, {.learning_rate = a.setting(0.1),
                                 .weight_decay = a.setting(0.1),
                                 .momentum = a.setting(0.5)});
  optimizer.scale_learning_rate(a.setting(1));
  Gradients gradients;
  gradients.set(weight, a.floats({3, 4}));
  optimizer.step(gradients);
  optimizer.step(gradients);
  return weight.value();
}

template <class Options>
Options adam(Arguments& a) {
  return {.learning_rate = a.setting(0.1),
          .weight_decay = a.setting(0.1),
          .beta1 = a.setting(0.9),
          .beta2 = a.setting(0.9),
          .eps = a.setting(1e-8)};
}

LoaderOptions loading(Arguments& a) {
  return {.batch_size = a.size(2),
          .shuffle = a.flag(),
          .drop_last = a.flag(),
          .flip = a.flag(),
          .max_shift = a.size(0),
          .device = a.device(),
          .rank = a.one_of({0, -1, 2, INT32_MAX - 1}),
          .ranks = a.one_of({1, 0, -1, 3, INT32_MAX})};
}

Tensor loaded(DataLoader loader, int64_t position) {
  loader.seek(position);
  const Tensor inputs = (*loader.begin()).inputs;
  CHECK(loader.last_batch_size() >= inputs.dim(0));
  return loader.begin() == loader.end() ? Tensor() : inputs;
}

SampleReader always(const Tensor& input) {
  return [input](int64_t, const Generator&) { return Sample{input}; };
}

Tensor reported(Arguments& a) {
  const TemporaryFolder& folder = lasting_folder();
  Metrics metrics;
  metrics.record("loss", a.size(0), a.number(1));
  metrics.record("loss", a.size(1), a.floats({1}));
  metrics.save_csv(folder / "table");
  metrics.save_svg(folder / "curves");
  return scalar(std::ssize(metrics.at("loss")));
}

Tensor progressed(Arguments& a) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(std::tmpfile(), std::fclose);
  ProgressBar bar(a.size(3), {.start = a.size(0), .out = out.get()});
  bar.advance(a.size(1), a.bias({1}));
  bar.advance(a.size(1));
  return scalar(std::ftell(out.get()) > 0);
}

Tensor saved_and_loaded(Arguments& a) {
  const TemporaryFolder& folder = lasting_folder();
  const std::string path = folder / "file";
  save_npy(path, a.floats({3, 4}));
  save_npz(path, {{"x", load_npy(path)}}, {.compress = a.flag()});
  save_safetensors(path, load_npz(path), {{"key", "value"}});
  return load_safetensors(path).at("x");
}

Tensor resumed(Arguments& a) {
  const TemporaryFolder& folder = lasting_folder();
  ParameterStore store;
  const Parameter weight = store.root().parameter("weight", a.floats({3, 4}));
  Adam optimizer;
  Gradients gradients;
  gradients.set(weight, weight.value());
  optimizer.step(gradients);
  DataLoader loader(ones({3}), {});
  loader.seek(a.size(1));
  const CheckpointOptions run{.optimizers = {optimizer}, .loaders = {loader}, .metrics = Metrics()};
  save_checkpoint(folder / "run", store, run);
  load_checkpoint(folder / "run", store, run);
  save_state_dict(folder / "weights", store);
  load_state_dict(folder / "weights", store);
  return weight.value();
}

SWEEP(Linear(layer(), a.size(4), a.size(3), {.bias = a.flag()})(pixels(a)))
SWEEP(Conv(layer(), a.size(4), a.size(2), windowed<ConvLayerOptions>(a))(pixels(a)))
SWEEP(ConvTranspose(layer(), a.size(4), a.size(2),
                    windowed<ConvTransposeLayerOptions>(a))(pixels(a)))
SWEEP(BatchNorm(layer(), a.size(4),
                {.channel_axis = a.axis(-1), .eps = a.setting(1e-5), .momentum = a.setting(0.1)})(
    pixels(a), mode(a)))
SWEEP(LayerNorm(layer(), a.shape({4, 4}), {.eps = a.setting(1e-5)})(pixels(a)))
SWEEP(GroupNorm(layer(), a.size(2), a.size(4),
                {.channel_axis = a.axis(-1), .eps = a.setting(1e-5)})(pixels(a)))
SWEEP(Embedding(layer(), a.size(3), a.size(4))(a.tensor(tensor<int64_t>({0, 2, 1}))))
SWEEP(relu(Dropout(layer(), a.setting(0.5))(pixels(a), mode(a))))
SWEEP(Sequential{Linear(layer(), 4, 3), relu}(pixels(a), mode(a)))
SWEEP(stored(a))
SWEEP(drawn(a, Init::truncated_normal(a.setting(0), a.setting(1))))
SWEEP(drawn(a, Init::truncated_normal(a.setting(0), a.setting(1), a.setting(-1), a.setting(1))))
SWEEP(drawn(a, Init::kaiming_uniform(Fan::out, a.setting(1))))
SWEEP(drawn(a, Init::xavier_normal(a.setting(1))))
SWEEP(averaged(a))
SWEEP(minimised(a))

SWEEP(stepped(SGD({.learning_rate = a.setting(0.1),
                   .weight_decay = a.setting(0),
                   .momentum = a.setting(0.5),
                   .nesterov = a.flag()}),
              a))
SWEEP(stepped(Adam(adam<AdamOptions>(a)), a))
SWEEP(stepped(AdamW(adam<AdamWOptions>(a)), a))
SWEEP(stepped(RMSprop({.momentum = a.setting(0), .alpha = a.setting(0.9), .eps = a.setting(1e-8)}),
              a))
SWEEP(scalar(one_cycle(a.size(9), {.warm_up = a.setting(0.3),
                                   .initial_factor = a.setting(0.1),
                                   .final_factor = a.setting(0.1)})(a.integer(1))))
SWEEP(scalar(cosine_decay(a.size(9), a.setting(0))(a.integer(1))))
SWEEP(scalar(warm_up(a.size(2), step_decay(a.size(2), a.setting(0.5)))(a.integer(1))))
SWEEP(scalar(SGD({.schedule = {"own", [factor = a.setting(1)](int64_t) { return factor; }}})
                 .learning_rate()))

SWEEP(loaded(DataLoader(a.floats({3, 4, 4}), a.bias({3}), loading(a)), a.size(0)))
SWEEP(loaded(DataLoader(a.size(3), always(a.floats({4, 4})), loading(a)), a.size(0)))
SWEEP(reported(a))
SWEEP(progressed(a))
SWEEP(saved_and_loaded(a))
SWEEP(resumed(a))

TEST_CASE("a refused layer adds nothing to its store") {
  const ParameterStore store;
  const Scope scope = store.root() / "layer";
  CHECK_REFUSED(BatchNorm(scope, 4, {.momentum = 2}), "layer", "momentum is 2");
  CHECK_REFUSED(BatchNorm(scope, 4, {.eps = -1}), "layer", "eps is -1");
  CHECK_REFUSED(LayerNorm(scope, {4}, {.eps = -1}), "layer", "eps is -1");
  CHECK_REFUSED(GroupNorm(scope, 2, 4, {.eps = -1}), "layer", "eps is -1");
  CHECK_REFUSED(Dropout(scope, 2), "layer", "rate is 2");
  CHECK_REFUSED(scope.parameter("w", {4}, Init::normal(0, -1)), "layer.w", "-1");
  CHECK_REFUSED(Linear(scope, 1 << 20, 1 << 20), "layer.weight", "out of memory");
  CHECK_REFUSED(Linear(scope, 2, 2, {.bias_init = Init::xavier_normal()}), "layer.bias",
                "two dims");
  CHECK_REFUSED(Linear(scope, 2, 2, {.bias = false, .bias_init = Init::constant(0)}), "no bias");
  CHECK_REFUSED(Embedding(scope, 2, 2, {.init = Init::truncated_normal(0, 1, 1, 2)}),
                "layer.weight", "bounds [1, 2]");
  CHECK_REFUSED(scope.parameter("w", {4}, Init::truncated_normal(0, -1)), "deviation is -1");
  CHECK_REFUSED(scope.parameter("w", {4, 4}, Init::xavier_uniform(NAN)), "gain is nan");
  CHECK(store.entries().empty());
}

TEST_CASE("a fault that would otherwise go unnoticed is refused") {
  CHECK_REFUSED(Schedule("own", nullptr), "Schedule", "empty");
  CHECK_REFUSED(Dropout(layer())(Tensor(), Mode::eval), "layer", "undefined");
  CHECK_REFUSED(ProgressBar(9, {.out = nullptr}).advance(1, ones({2})), "ProgressBar", "[2]");
  CHECK_REFUSED(DataLoader(INT64_MAX / 4, always(ones({1})), {.batch_size = INT64_MAX}).next(),
                "DataLoader");
  CHECK_REFUSED(ones({1 << 23}, {.dtype = DType::u8}).to_vector<double>(), "out of memory");
}

TEST_CASE("a step that runs out of memory changes nothing, whoever else holds the values") {
  const auto train = [](Heap heap, int64_t successes, bool holds_one) {
    const Parameter a("a", random_tensor(100, 1));
    const Parameter b("b", random_tensor(100, 2, DType::f64));
    Gradients gradients;
    for (const Parameter& p : {a, b}) gradients.set(p, sin(p.value()));
    Adam optimizer;
    bool failed = false;
    while (optimizer.steps() < 2) {
      const Tensor held = holds_one ? b.value() : Tensor();
      empty_cache();
      const FailingAllocation failing(heap, failed ? INT64_MAX : successes);
      try {
        optimizer.step(gradients);
      } catch (const std::exception&) {
        failed = true;
      }
    }
    return std::tuple(failed, a.value(), b.value());
  };
  const auto [never, a, b] = train(Heap::tensors, INT64_MAX, false);
  for (const Heap heap : {Heap::tensors, Heap::objects}) {
    for (const bool holds_one : {false, true}) {
      for (int64_t successes = 0;; ++successes) {
        const auto [failed, other_a, other_b] = train(heap, successes, holds_one);
        CHECK(has_same_bits(other_a, a));
        CHECK(has_same_bits(other_b, b));
        if (failed) continue;
        CHECK(successes >= 4);
        break;
      }
    }
  }
}

TEST_CASE("a compiled step that runs out of memory leaves a state that trains on") {
  const detail::ScopedValue forced(graph::switches,
                                   {.minds_memory = false, .least_bytes = 0, .least_blocks = 1});
  const Tensor x = random_tensor({4, 8, 8, 2}, 1);
  for (const Heap heap : {Heap::tensors, Heap::objects}) {
    int lost = 0;
    for (int64_t successes = 0;; ++successes) {
      const ParameterStore store;
      const Sequential net{Conv(store.root() / "conv", 2, 8, {.window = 1}),
                           BatchNorm(store.root() / "norm", 8)};
      SGD optimizer({.learning_rate = 0.1});
      const TensorMap before = store.values();
      Tensor escaped;
      const Function step = compile([&] {
        Tape tape(store.trainable());
        escaped = net(x, Mode::train);
        optimizer.step(tape.gradient(sum(tanh(escaped))));
      });
      empty_cache();
      {
        const FailingAllocation failing(heap, successes);
        try {
          step();
        } catch (const std::exception&) {
          REQUIRE(failing.happened());
        }
        if (!failing.happened()) break;
      }
      if (optimizer.steps() == 0)
        CHECK(has_same_bits(store.at("conv.weight").value(), before.at("conv.weight")));
      if (escaped.defined() &&
          throws_naming([&] { sum(escaped).item(); }, {"compiled call", "failed"}))
        ++lost;
      step();
      for (const auto& [name, value] : store.values()) CHECK(std::isfinite(sum(value).item()));
    }
    CHECK(lost > 0);
  }
}

TEST_CASE("a learning rate cannot be scaled beyond what a checkpoint holds") {
  SGD optimizer({.learning_rate = 1});
  optimizer.scale_learning_rate(1e200);
  CHECK_REFUSED(optimizer.scale_learning_rate(1e200), "SGD", "1e+200");
  CHECK(optimizer.learning_rate() == 1e200);
}

TEST_CASE("every reader and writer refuses an impossible path") {
  const TemporaryFolder folder;
  ParameterStore store;
  for (const std::string& path :
       {std::string(), folder.path(), folder / "no/such", folder / std::string("a\0b", 3),
        folder / std::string(5000, 'a')}) {
    CHECK_REFUSED(load_npy(path));
    CHECK_REFUSED(load_npz(path, "x"));
    CHECK_REFUSED(load_safetensors(path));
    CHECK_REFUSED(load_idx(path));
    CHECK_REFUSED(load_checkpoint(path, store));
    CHECK_REFUSED(load_state_dict(path, store));
    CHECK_REFUSED(save_npy(path, scalar(1.0)));
    CHECK_REFUSED(save_npz(path, {}));
    CHECK_REFUSED(save_safetensors(path, {}));
    CHECK_REFUSED(save_checkpoint(path, store));
    CHECK_REFUSED(save_state_dict(path, store));
    CHECK_REFUSED(Metrics().save_csv(path));
    CHECK_REFUSED(Metrics().save_svg(path));
  }
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("impossible names and runtime settings are refused") {
  const Device absent = Device::cuda(999);
  for (const char* letters : {"", "N", "NC", "NHC", "NHWCC", "nhwc", "NDHWCX", "NHW"}) {
    CHECK_REFUSED(Layout(letters), letters);
  }
  CHECK_REFUSED(Device("cuda:99999999999"), "names no device");
  CHECK_REFUSED(Ints(std::vector<int>(9)), "more than 8");
  CHECK_REFUSED(PartialShape::unknown_rank().rank(), "rank");
  CHECK_REFUSED(set_num_threads(-1), "-1");
  CHECK_REFUSED(set_num_threads(INT32_MAX), "2147483647");
  CHECK_REFUSED(synchronize(absent), "cuda:999");
  CHECK_REFUSED(memory_stats(absent), "cuda:999");
  CHECK_REFUSED(empty_cache(absent), "cuda:999");
  CHECK_REFUSED(set_cache_limit(0, absent), "cuda:999");
  CHECK_FALSE(device_status(absent).available);
}

}  // namespace
}  // namespace spool::testing
