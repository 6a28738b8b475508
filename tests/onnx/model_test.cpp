// Imported models together with the rest of Spool.
#include <fmt/format.h>

#include <thread>

#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/graph/forced.h"
#include "tests/onnx/models.h"

namespace spool::testing {
namespace {

struct PinnedModel {
  const char* name;
  Shape input;
};

const std::array<PinnedModel, 5> pinned_models = {{{"convnet.new_whole", {2, 3, 8, 8}},
                                                   {"unet.old_whole", {2, 3, 4, 4}},
                                                   {"encoder.old_default", {2, 5, 8}},
                                                   {"lstm.new_default", {2, 5, 8}},
                                                   {"gru.old_whole", {2, 5, 8}}}};

const std::string noisy = R"((float[N,2] x) => (float[N,2] y)
    <float[2] gain = {1, 2}, float[2] shift = {0, 1}, float[2] center = {1, 0},
     float[2] spread = {4, 1}, float rate = {0.5}> {
    a = BatchNormalization<epsilon = 0.0, momentum = 0.75>(x, gain, shift, center, spread)
    b = Relu(a)  y = Dropout(b, rate) })";

TEST_CASE("a wrong input is refused with what the model takes") {
  const OnnxModel net = load_onnx(pytorch_file("convnet.old_whole"), ParameterStore().root());
  CHECK_REFUSED(net(zeros({1, 8, 8, 3}), Mode::eval), "f32[-1,3,8,8]",
                "transpose(x, {0, 3, 1, 2})");
  CHECK_REFUSED(net(zeros({1, 3, 8, 8}, {.dtype = DType::u8}), Mode::eval), "cast it");
  CHECK_REFUSED(net(to(zeros({1, 3, 8, 8}), simulated_gpu()), Mode::eval), "to(x, device)");
  CHECK_REFUSED(net(std::vector<Tensor>(), Mode::eval), "takes 1 inputs");
  CHECK_REFUSED(net(Tensor(), Mode::eval), "undefined");
  const OnnxModel fixed = loaded(parsed("(float[1,2] x) => (float y) { y = Neg(x) }"));
  CHECK_REFUSED(fixed(zeros({3, 2}), Mode::eval), "free batch size");
  const OnnxModel product = loaded(parsed("(float[N,M] x) => (float y) { y = MatMul(x, x) }"));
  CHECK_REFUSED(product(zeros({3, 2}), Mode::eval), "node 'y' (MatMul)", "[3,2]");
}

TEST_CASE("batch norm and dropout follow the Mode, and a frozen norm keeps its statistics") {
  ParameterStore store;
  const OnnxModel net = loaded(parsed(noisy), store.root());
  const Tensor x = tensor<float>({3, 1, 7, 3}, {2, 2});
  CHECK(has_values(net(x, Mode::eval), {1, 3, 3, 7}));
  store.freeze();
  const Tensor ratios =
      net(concat(std::vector(50, x)), Mode::train) / concat(std::vector(50, net(x, Mode::eval)));
  CHECK(all(logical_or(equal(ratios, 0), equal(ratios, 2))).item<bool>());
  CHECK(std::abs(mean(ratios).item() - 1) < 0.3);
  CHECK(has_values(store.at("center").value(), {1, 0}));
  store.unfreeze();
  net(x, Mode::train);
  CHECK(has_values(store.at("center").value(), {2, 0.5}));
  CHECK(has_values(store.at("spread").value(), {5, 1.25}));
}

TEST_CASE("a resumed run of an imported model ends with the same bits") {
  const TemporaryFolder folder;
  const auto train = [&](int first, int last) {
    ParameterStore store;
    const OnnxModel net = loaded(parsed(noisy), store.root());
    Adam optimizer;
    if (first > 0) load_checkpoint(folder / "run", store, {.optimizers = {optimizer}});
    const Function step = compile([&](const Tensor& x) {
      Tape tape(store.trainable());
      optimizer.step(tape.gradient(sum(square(net(x, Mode::train)))));
    });
    for (int i = first; i < last; ++i) step(random_tensor({8, 2}, i));
    save_checkpoint(folder / "run", store, {.optimizers = {optimizer}});
    return values_of(store);
  };
  const Tensors unbroken = train(0, 6);
  train(0, 2);
  check_all_same(train(2, 6), unbroken);
}

TEST_CASE("an imported model's gradients are right in f64") {
  for (const auto& [name, shape] : pinned_models) {
    const ParameterStore store({.dtype = DType::f64});
    const OnnxModel net = load_onnx(pytorch_file(name), store.root());
    const auto report = check_gradients([&](const Tensor& x) { return net(x, Mode::eval); },
                                        {random_tensor(shape, 1, DType::f64)});
    CHECK_MESSAGE(report.passed(), to_string(report));
  }
}

TEST_CASE("an imported model gives the same on a GPU, compiled, mapped and on threads") {
  for (const PinnedModel& pinned : pinned_models) {
    INFO(std::string(pinned.name));
    const Tensor x = random_tensor(pinned.input, 1);
    const auto trained = [&](Device device, bool compiles) {
      const ParameterStore store({.device = device});
      const OnnxModel net = load_onnx(pytorch_file(pinned.name), store.root());
      SGD optimizer({.learning_rate = 0.01});
      const Function step = [&](const Tensor& batch) {
        Tape tape(store.trainable());
        optimizer.step(tape.gradient(mean(square(net(batch, Mode::train)))));
        return net(batch, Mode::eval);
      };
      const Forced forced;
      return Tensors{(compiles ? compile(step) : step)(to(x, device))};
    };
    check_all_close(trained(simulated_gpu(), false), trained(Device::cpu(), false));
    check_all_close(trained(Device::cpu(), true), trained(Device::cpu(), false));

    const OnnxModel net = load_onnx(pytorch_file(pinned.name), ParameterStore().root());
    const Function predict = [&](const Tensor& batch) { return net(batch, Mode::eval); };
    check_all_close({squeeze(vmap(predict)(unsqueeze(x, 1)), 1)}, {predict(x)});
    Tensor theirs;
    std::thread other([&] { theirs = predict(x); });
    const Tensor ours = predict(x);
    other.join();
    CHECK(has_same_bits(theirs, ours));
    const Tensor spoilt = predict(slice_update(
        x, full(Ints(std::vector(x.rank(), 1)), std::nan("")), std::vector(x.rank(), 0)));
    CHECK(any(is_nan(slice(spoilt, 0, 1))).item<bool>());
    check_all_close({slice(spoilt, 1, 2)}, {slice(ours, 1, 2)});
  }
}

TEST_CASE("images stay channels-last between layers, and spelt-out ops run whole") {
  const auto profile = [](const char* name, const Shape& shape, const char* op) {
    const OnnxModel net = load_onnx(pytorch_file(name), ParameterStore().root());
    const Profiler profiler;
    net(zeros(shape), Mode::eval);
    return calls_of(profiler, op);
  };
  // One at the input, one for its mean, and one where it is flattened.
  CHECK(profile("convnet.old_whole", {2, 3, 8, 8}, "transpose") <= 3);
  CHECK(profile("convnet.old_whole", {2, 3, 8, 8}, "relu") == 0);
  CHECK(profile("convnet.old_whole", {2, 3, 8, 8}, "silu") == 1);
  CHECK(profile("encoder.old_whole", {2, 5, 8}, "layer_norm") == 2);
  CHECK(profile("encoder.old_whole", {2, 5, 8}, "gelu") == 1);
  CHECK(profile("encoder.old_whole", {2, 5, 8}, "attention") == 1);
  CHECK(profile("encoder.new_default", {2, 5, 8}, "attention") == 1);
  CHECK(profile("lstm.old_default", {2, 5, 8}, "recurrence") == 2);
}

TEST_CASE("a fusion gives what its nodes give, whether it fits or declines") {
  const auto check_fused = [](const std::string& nodes, const Tensors& inputs, int opset = 13) {
    INFO(nodes);
    const auto model = parsed(
        "(float[] x, float[] w, float[] b) => (float[] y) <float two = {2}, "
        "float eps = {0.1}, float[3] bias = {1, -2, 3}> {" +
            nodes + "}",
        opset);
    // Nothing is fused across a value that is an output.
    const OnnxModel apart = loaded(model, ParameterStore().root(), {.outputs = {"y", "t"}});
    check_all_close(loaded(model)(inputs, Mode::eval), {apart(inputs, Mode::eval)[0]});
  };
  const auto shaped = [](const Shape& x, const Shape& w, const Shape& b) {
    return Tensors{random_tensor(x, 1), random_tensor(w, 2), random_tensor(b, 3)};
  };
  for (const Shape& w : {Shape(3, 3), Shape(3, 1), Shape(2, 3, 3)})
    check_fused("t = MatMul(x, w)  u = Add(bias, t)  y = Relu(u)", shaped({2, 4, 3}, w, {}));
  for (const std::string axis : {"-1", "1"}) {
    for (const Shape& mask : {Shape(3), Shape(2, 1, 3), Shape(2, 2, 3, 3)}) {
      check_fused("s = MatMul(x, w)  d = Div(s, two)  m = Add(d, b)  t = Softmax<axis = " + axis +
                      ">(m)  y = MatMul(t, x)",
                  shaped({2, 3, 4}, {2, 4, 3}, mask));
    }
    check_fused("t = ReduceMean<axes = [" + axis +
                    "]>(x)  d = Sub(x, t)  p = Pow(d, two)  v = "
                    "ReduceMean<axes = [-1]>(p)  e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  g = "
                    "Mul(n, w)  y = Add(g, b)",
                shaped({2, 3, 3}, 3, 3));
  }
  for (const std::string pool :
       {"count_include_pad = 1", "count_include_pad = 0", "strides = [2]"}) {
    for (const std::string mixing : {"strides = [1]", "strides = [2]", "pads = [1, 0]"}) {
      check_fused(fmt::format("t = AveragePool<kernel_shape = [3], pads = [1, 1], {}>(x)  c = "
                              "Conv<{}>(t, w, b)  y = Relu(c)",
                              pool, mixing),
                  shaped({2, 5, 6}, {3, 5, 1}, 3));
    }
  }
}

TEST_CASE("the newer exporter's merged parameters are apart again") {
  const ParameterStore store;
  load_onnx(pytorch_file("twins.new_default"), store.root());
  INFO(store.summary());
  CHECK(store.trainable().size() == 10);
  CHECK(std::ranges::count(trainable_names(store), "second") == 1);
  CHECK(std::ranges::count(trainable_names(store), "ones") == 0);
}

TEST_CASE("half floats are computed with in f32") {
  const OnnxModel net =
      loaded(parsed("(float16[1] x) => (float16[1] y) { s = Mul(x, x)  y = Div(s, x) }"));
  const Tensor x = cast(full(1, 1000), DType::f16);
  CHECK(has_same_bits(net(x, Mode::eval), x));
}

}  // namespace
}  // namespace spool::testing
