#include <algorithm>
#include <cmath>

#include "tests/nn/fixtures.h"
#include "tests/support/kernel_choice.h"

using namespace spool;
using namespace spool::testing;

namespace {

using Recurrent = detail::RecurrentLayer;

std::string recurrent_file(const char* name) {
  return source_path(std::string("tests/nn/layers/recurrent_") + name + ".safetensors");
}

/// The layers of record_recurrent.py, with its weights.
std::map<std::string, Recurrent> recorded_layers(ParameterStore& store) {
  const Scope scope = store.root();
  const RecurrentOptions deep = {.layers = 2, .bidirectional = true};
  std::map<std::string, Recurrent> layers = {
      {"lstm", LSTM(scope / "lstm", 2, 3, deep)},
      {"gru", GRU(scope / "gru", 2, 3, deep)},
      {"bare_lstm", LSTM(scope / "bare_lstm", 2, 3, {.bias = false})},
      {"bare_gru", GRU(scope / "bare_gru", 2, 3, {.bias = false})}};
  load_state_dict(recurrent_file("weights"), store);
  return layers;
}

Tensor loss_of_all(const RecurrentResult& result) {
  const Tensor loss = sum(sin(result.output + 1)) + sum(sin(result.state.hidden + 1));
  return result.state.cell.defined() ? loss + sum(sin(result.state.cell + 1)) : loss;
}

/// A layer's results and gradients, under the names that record_recurrent.py gives them.
TensorMap recurrent_results(const Recurrent& layer, const std::vector<Parameter>& parameters,
                            const Tensor& input, SequenceOptions options = {},
                            Tensor (*loss)(const RecurrentResult&) = loss_of_all) {
  Tape tape(parameters);
  TensorMap leaves = {{"x", tape.watch(input)}};
  RecurrentState& first = options.state;
  if (first.hidden.defined()) leaves["hidden"] = first.hidden = tape.watch(first.hidden);
  if (first.cell.defined()) leaves["cell"] = first.cell = tape.watch(first.cell);
  const RecurrentResult result = layer(leaves["x"], options);
  const Gradients gradients = tape.gradient(loss(result));
  TensorMap found = {{"output", result.output}, {"last_hidden", result.state.hidden}};
  if (result.state.cell.defined()) found["last_cell"] = result.state.cell;
  for (const auto& [name, leaf] : leaves) found["slope/" + name] = gradients[leaf];
  for (const Parameter& parameter : parameters) {
    const std::string& name = parameter.name();
    found["slope/" + name.substr(name.rfind('.') + 1)] = transpose(gradients[parameter]);
  }
  return found;
}

Outcome are_all_close(const TensorMap& actual, const TensorMap& expected, Tolerance tolerance) {
  for (const auto& [name, value] : actual) {
    const Outcome outcome = is_close(value, expected.at(name), tolerance);
    if (!outcome) return {name + ": " + outcome.problem};
  }
  return {};
}

/// Calls `test(layer, store)` with an LSTM and with a GRU.
void for_each_cell(int64_t in, int64_t width, const RecurrentOptions& options, const auto& test,
                   DType dtype = DType::f32) {
  for (const bool is_lstm : {true, false}) {
    CAPTURE(is_lstm);
    ParameterStore store = new_store(0, dtype);
    const Scope scope = store.root() / "rnn";
    test(is_lstm ? Recurrent(LSTM(scope, in, width, options)) : GRU(scope, in, width, options),
         store);
  }
}

Tensor sequences(const Shape& shape, DType dtype = DType::f32) {
  return on_device(random_tensor(shape, 1, dtype));
}

/// Lengths from 0 to `steps`, in no order.
Tensor mixed_lengths(int64_t samples, int64_t steps) {
  std::vector<int64_t> lengths(samples);
  for (int64_t i = 0; i < samples; ++i) lengths[i] = (steps + 5 * i) % (steps + 1);
  return tensor(lengths);
}

}  // namespace

TEST_CASE("LSTM and GRU match PyTorch in values, gradients and second derivatives") {
  const TensorMap values = load_safetensors(recurrent_file("values"));
  for (const DType dtype : {DType::f32, DType::f64}) {
    ParameterStore store = new_store(0, dtype);
    const Tolerance rounding =
        dtype == DType::f32 ? Tolerance{1e-5, 2e-6} : Tolerance{1e-11, 1e-13};
    for (const auto& named : recorded_layers(store)) {
      for (const bool is_padded : {false, true}) {
        const std::string prefix = named.first + (is_padded ? "/padded/" : "/whole/");
        INFO(prefix, " in ", to_string(dtype));
        TensorMap expected;
        for (const auto& [name, value] : values) {
          if (name.starts_with(prefix)) {
            expected[name.substr(prefix.size())] = on_device(cast(value, dtype));
          }
        }
        const Tensor x = expected.at("x");
        const SequenceOptions options = {.state = {expected["hidden"], expected["cell"]},
                                         .lengths = is_padded ? values.at("lengths") : Tensor()};
        TensorMap found = recurrent_results(named.second, store.trainable(named.first), x, options);
        const Function slope =
            grad([&](Tensor at) { return loss_of_all(named.second(at, options)); });
        found["curvature"] = grad([&](Tensor at) { return sum(square(slope(at))); })(x);
        CHECK(found.size() + 3 == expected.size());
        CHECK(are_all_close(found, expected, rounding));
      }
    }
  }
}

TEST_CASE("recurrent layers save the state dict that PyTorch wrote") {
  ParameterStore store = new_store(0, DType::f64);
  recorded_layers(store);
  const TemporaryFolder folder;
  save_state_dict(folder / "saved", store);
  CHECK(have_same_bits(load_safetensors(folder / "saved"),
                       load_safetensors(recurrent_file("weights"))));
}

TEST_CASE("a recurrence carries on from its state, and gradients pass through that") {
  for_each_cell(3, 5, {.layers = 2}, [](const Recurrent& layer, const ParameterStore&) {
    const auto at_once = [&](Tensor x) { return layer(x).output; };
    const auto in_parts = [&](Tensor x) {
      RecurrentResult result;
      std::vector<Tensor> outputs;
      for (const Tensor& part : split_sizes(x, {4, 0, 1, 2}, 1)) {
        result = layer(part, {.state = result.state});
        outputs.push_back(result.output);
      }
      return concat(outputs, 1);
    };
    const Tensor x = sequences({2, 7, 3});
    const Tensor dy = sequences({2, 7, 5});
    CHECK(is_close(in_parts(x), at_once(x)));
    CHECK(is_close(grad(in_parts, dy)(x), grad(at_once, dy)(x)));
  });
}

TEST_CASE("what padding holds reaches no value and no gradient of a recurrence") {
  const RecurrentOptions deep = {.layers = 2, .bidirectional = true};
  for_each_cell(3, 5, deep, [](const Recurrent& layer, const ParameterStore& store) {
    const SequenceOptions options = {.lengths = tensor<int32_t>({2, 0, 4, 1})};
    const Tensor is_real = on_device(reshape(counting(5), {5, 1}) <
                                     reshape(cast(options.lengths, DType::i64), {4, 1, 1}));
    const Tensor x = sequences({4, 5, 3});
    const TensorMap clean = recurrent_results(layer, store.trainable(), x, options);
    CHECK(has_values(max(abs(where(is_real, 0, clean.at("output")))), {0}));
    CHECK(has_values(max(abs(where(is_real, 0, clean.at("slope/x")))), {0}));
    const Function slope = grad([&](Tensor at) { return loss_of_all(layer(at, options)); });
    const Function curvature = grad([&](Tensor at) { return sum(square(slope(at))); });
    for (const double junk : {NAN, INFINITY}) {
      const Tensor spoilt = where(is_real, x, junk);
      CHECK(have_same_bits(recurrent_results(layer, store.trainable(), spoilt, options), clean));
      CHECK(has_same_bits(curvature(spoilt), curvature(x)));
    }
  });
}

TEST_CASE("a NaN stays in its sample and its later steps, which a loss may leave out") {
  for_each_cell(3, 5, {.layers = 2}, [](const Recurrent& layer, const ParameterStore& store) {
    const auto first_steps = [](const RecurrentResult& result) {
      return sum(slice(result.output, {0, 0}, {2, 2}));
    };
    const Tensor x = sequences({2, 4, 3});
    const Tensor spoilt = slice_update(x, on_device(full({1, 1, 1}, NAN)), {1, 2, 0});
    TensorMap found = recurrent_results(layer, store.trainable(), spoilt, {}, first_steps);
    const Tensor y = found.at("output");
    CHECK(has_values(sum(cast(not_equal(y, y), DType::f32), {2}), {0, 0, 0, 0, 0, 0, 5, 5}));
    std::erase_if(found, [](const auto& named) { return !named.first.starts_with("slope"); });
    CHECK(are_all_close(found, recurrent_results(layer, store.trainable(), x, {}, first_steps),
                        {1e-5, 1e-6}));
  });
}

TEST_CASE("a recurrence without steps hands its state on") {
  for_each_cell(
      3, 5, {.bidirectional = true}, [](const Recurrent& layer, const ParameterStore& store) {
        const RecurrentState state = layer(sequences({2, 3, 3})).state;
        for (const int64_t steps : {0, 3}) {
          const TensorMap found =
              recurrent_results(layer, store.trainable(), sequences({2, steps, 3}),
                                {.state = state, .lengths = tensor<int64_t>({0, 0})});
          CHECK(is_close(found.at("output"), zeros({2, steps, 10})));
          CHECK(has_same_bits(found.at("last_hidden"), state.hidden));
          CHECK(is_close(found.at("slope/hidden"), cos(state.hidden + 1)));
          CHECK(has_values(max(abs(found.at("slope/weight_hh_l0"))), {0}));
        }
        const TensorMap none = recurrent_results(layer, store.trainable(), sequences({0, 4, 3}));
        CHECK(none.at("output").shape() == Shape{0, 4, 10});
        CHECK(none.at("last_hidden").shape() == Shape{2, 0, 5});
        CHECK(has_values(max(abs(none.at("slope/weight_ih_l0"))), {0}));
      });
}

TEST_CASE("a recurrent layer drops out between its layers, in training only") {
  const ParameterStore plain_store = new_store();
  const GRU plain(plain_store.root() / "gru", 3, 8, {.layers = 2});
  const ParameterStore store = new_store();
  const GRU noisy(store.root() / "gru", 3, 8, {.layers = 2, .dropout = 0.5});
  const Tensor x = sequences({2, 4, 3});
  CHECK(has_same_bits(noisy(x, Mode::eval).output, plain(x).output));
  const RecurrentResult trained = noisy(x, Mode::train);
  CHECK(!is_close(trained.output, plain(x).output));
  CHECK(!is_close(trained.output, noisy(x, Mode::train).output));
  CHECK(min(abs(trained.output)).item() > 0);
  CHECK(has_same_bits(slice(trained.state.hidden, 0, 1), slice(plain(x).state.hidden, 0, 1)));
}

TEST_CASE("a recurrent layer starts as PyTorch's, or with the weights of its init") {
  const ParameterStore store = new_store();
  const LSTM usual(store.root() / "usual", 9, 64);
  for (const Parameter& parameter : store.trainable()) {
    const double reach = max(abs(parameter.value())).item() * 8;
    CHECK((reach > 0.95 && reach <= 1));
  }
  const GRU given(store.root() / "given", 1, 1, {.init = Init::constant(2)});
  CHECK(has_values(store.at("given.weight_ih_l0").value(), {2, 2, 2}));
  CHECK(has_values(store.at("given.weight_hh_l0").value(), {2, 2, 2}));
  CHECK(max(abs(store.at("given.bias_ih_l0").value())).item() <= 1);
}

TEST_CASE("the recurrence's kernels match its loop, with the same bits on any number of threads") {
  if (!device_under_test().is_cpu()) return;
  struct Size {
    int64_t samples, steps, in, width;
  };
  // Tails of vectors, panels and blocks; and a hidden weight that threads divide.
  for (const Size size : {Size{1, 3, 1, 1}, Size{37, 6, 5, 67}, Size{35, 2, 3, 270}}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO("width ", size.width, " in ", to_string(dtype));
      const auto test = [&](const Recurrent& layer, const ParameterStore& store) {
        const Tensor x = sequences({size.samples, size.steps, size.in}, dtype);
        const SequenceOptions options = {.state = layer(x).state,
                                         .lengths = mixed_lengths(size.samples, size.steps)};
        const auto run = [&] { return recurrent_results(layer, store.trainable(), x, options); };
        TensorMap expected;
        with_portable_kernels([&] { expected = run(); });
        const Tolerance rounding =
            dtype == DType::f32 ? Tolerance{2e-5, 2e-5} : Tolerance{1e-11, 1e-12};
        for_each_simd_target([&] { CHECK(are_all_close(run(), expected, rounding)); });
        with_threads(1, [&] { expected = run(); });
        for (const int count : {2, 5})
          with_threads(count, [&] { CHECK(have_same_bits(run(), expected)); });
      };
      for_each_cell(size.in, size.width, {.bidirectional = true}, test, dtype);
    }
  }
}

TEST_CASE("on the CPU, a recurrence takes as many kernels at any length") {
  if (!device_under_test().is_cpu()) return;
  for_each_cell(3, 5, {}, [](const Recurrent& layer, const ParameterStore& store) {
    const auto paths = [&](int64_t steps) {
      return paths_taken(
          [&] { recurrent_results(layer, store.trainable(), sequences({2, steps, 3})); });
    };
    CHECK(mentions(paths(4), "recurrence"));
    CHECK(std::ranges::count(paths(4), ' ') == std::ranges::count(paths(40), ' '));
  });
}

TEST_CASE("a recurrence's gradient is right when its forward kernel was declined") {
  for_each_cell(3, 5, {}, [](const Recurrent& layer, const ParameterStore&) {
    const auto output = [&](Tensor x) { return layer(x).output; };
    const Tensor x = sequences({2, 4, 3});
    const Tensor dy = sequences({2, 4, 5});
    std::optional<Function> pullback;
    with_portable_kernels([&] { pullback = vjp(output, x).second; });
    CHECK(is_close((*pullback)(dy), grad(output, dy)(x)));
  });
}

TEST_CASE("a recurrent layer trains to the same bits under compile") {
  const auto train = [](bool compiles) {
    const ParameterStore store = new_store();
    const LSTM lstm(store.root(), 3, 20, {.layers = 2, .bidirectional = true, .dropout = 0.25});
    Adam optimizer;
    const Function step = [&](Tensor x, Tensor lengths) {
      Tape tape(store.trainable());
      const Tensor loss = loss_of_all(lstm(x, Mode::train, {.lengths = lengths}));
      optimizer.step(tape.gradient(loss));
      return loss;
    };
    const Function run = compiles ? compile(step) : step;
    for (int64_t longest = 3; longest < 7; ++longest) {
      run({sequences({5, 6, 3}), mixed_lengths(5, longest)});
    }
    return store.values();
  };
  CHECK(have_same_bits(train(true), train(false)));
}

TEST_CASE("vmap and jvp of a recurrent layer agree with its batch and its gradient") {
  for_each_cell(3, 5, {.bidirectional = true}, [](const Recurrent& layer, const ParameterStore&) {
    const Tensor x = sequences({4, 5, 3});
    const Tensor lengths = on_device(mixed_lengths(4, 5));
    const auto loss = [&](Tensor at) { return loss_of_all(layer(at, {.lengths = lengths})); };
    const auto slope_of_one = [&](Tensor one, Tensor length) {
      return grad([&](Tensor at) {
        return loss_of_all(layer(unsqueeze(at, 0), {.lengths = unsqueeze(length, 0)}));
      })(one);
    };
    const Tensor slope = grad(loss)(x);
    CHECK(is_close(vmap(slope_of_one)({x, lengths}).front(), slope));
    CHECK(is_close(jvp(loss, x, slope).second, sum(square(slope))));
  });
}

TEST_CASE("a recurrent layer in a store of bf16 precision stays near its f32 results") {
  const auto run = [](Precision precision) {
    const ParameterStore store({.device = device_under_test(), .precision = precision});
    return recurrent_results(GRU(store.root(), 128, 64), store.trainable(),
                             sequences({8, 16, 128}));
  };
  const TensorMap exact = run(Precision::f32);
  for (const auto& [name, value] : run(Precision::bf16)) {
    CHECK_MESSAGE(max(abs(value - exact.at(name))).item() <= 0.02 * max(abs(value)).item(), name);
  }
}

TEST_CASE("recurrent layers refuse bad settings, inputs, states and lengths") {
  const ParameterStore store = new_store();
  const Scope scope = store.root() / "bad";
  CHECK_REFUSED(LSTM(scope, 0, 4), "bad", "inputs is 0");
  CHECK_REFUSED(GRU(scope, 3, -1), "bad", "width is -1");
  CHECK_REFUSED(GRU(scope, 3, INT64_MAX), "bad", "too large");
  CHECK_REFUSED(LSTM(scope, 3, 4, {.layers = 0}), "layers is 0");
  CHECK_REFUSED(LSTM(scope, 3, 4, {.layers = INT64_MAX}), "at most");
  CHECK_REFUSED(LSTM(scope, 3, 4, {.layers = 2, .dropout = NAN}), "dropout", "[0, 1]");
  CHECK_REFUSED(LSTM(scope, 3, 4, {.dropout = 0.5}), "between layers");
  CHECK(store.entries().empty());

  const LSTM lstm(store.root() / "encoder", 3, 4);
  const GRU gru(store.root() / "decoder", 3, 4, {.layers = 2, .dropout = 0.5});
  const Tensor x = sequences({2, 5, 3});
  const Tensor part = sequences({1, 2, 4});
  CHECK_REFUSED(lstm(Tensor()), "encoder", "undefined");
  CHECK_REFUSED(lstm(sequences({5, 3})), "encoder", "[5,3]", "[N, T, 3]");
  CHECK_REFUSED(lstm(sequences({2, 3, 5})), "[2,3,5]", "[N, T, 3]");
  CHECK_REFUSED(lstm(cast(x, DType::f64)), "f64", "f32");
  CHECK_REFUSED(gru(x), "decoder", "Mode");
  CHECK_REFUSED(lstm(x, {.state = {part}}), "state.cell is undefined");
  CHECK_REFUSED(lstm(x, {.state = {sequences({2, 4}), part}}), "state.hidden", "[2,4]", "[1,2,4]");
  CHECK_REFUSED(lstm(x, {.state = {part, cast(part, DType::f64)}}), "state.cell", "f64");
  CHECK_REFUSED(gru(x, Mode::eval, {.state = {part, part}}), "no cell");
  CHECK_REFUSED(lstm(x, {.lengths = tensor<int64_t>({5, 6})}), "length 6", "position 1");
  CHECK_REFUSED(lstm(x, {.lengths = tensor<int64_t>({-1, 5})}), "length -1", "position 0");
  CHECK_REFUSED(lstm(x, {.lengths = tensor<int64_t>({1, 2, 3})}), "lengths", "[3]", "[2]");
  CHECK_REFUSED(lstm(x, {.lengths = ones(2)}), "length", "f32");
}
