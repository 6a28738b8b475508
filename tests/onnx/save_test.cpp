// What save_onnx refuses, and round trips. python/exports.py checks its files with ONNX's own
// tools.
#include <filesystem>

#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/graph/forced.h"
#include "tests/onnx/export_samples.h"
#include "tests/onnx/models.h"

namespace spool::testing {
namespace {

/// It has the name of a built-in op.
struct OwnTanh {
  static constexpr const char* name = "tanh";

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }
  void forward(Forward& call) const { call.set_output(0, tanh(call.input(0))); }
};

struct Saving {
  TemporaryFolder folder;
  std::string path = folder / "model.onnx";

  OnnxModel operator()(const Function& f, const Tensors& examples = {random_tensor({4, 3}, 1)},
                       const SaveOnnxOptions& options = {}) const {
    save_onnx(path, f, examples, options);
    return load_onnx(path, ParameterStore().root());
  }
};

TEST_CASE("every function of a batch comes back the same from its file") {
  const Saving saved;
  for (const ExportSample& sample : export_samples()) {
    if (!sample.has_batch) continue;
    INFO(sample.label);
    const Tensors inputs = sample.with_batch(5);
    check_all_close(saved(sample.f, sample.inputs)(inputs, Mode::eval), sample.f(inputs));
  }
}

TEST_CASE("ops without an equivalent are refused by name, and the old file stays") {
  register_op<OwnTanh>();
  const Saving saved;
  write_file(saved.path, "old");
  CHECK_REFUSED(
      saved([](X x) { return apply_op(OwnTanh{}, solve(cholesky(x), x)); }, {ones({2, 3, 3})}),
      "no equivalent of cholesky, solve, your op tanh");
  CHECK_REFUSED(saved([](X x) { return sum(x).item() > 0 ? x : -x; }), "reads a value");
  CHECK_REFUSED(saved([](X x) { return tensor(x.to_vector<float>(), x.shape()); }),
                "reads a value");
  CHECK_REFUSED(saved([](X) {}), "gives no tensor");
  CHECK_REFUSED(saved([](X x) { return matmul(x, x); }), "matmul", "[4,3]");
  CHECK(read_file(saved.path) == "old");
}

TEST_CASE("a function that trains is refused, and changes nothing") {
  const Saving saved;
  const ParameterStore store;
  const BatchNorm norm(store.root() / "norm", 3);
  const Dropout drop(store.root() / "drop", 0.5);
  const Tensors before = values_of(store);
  CHECK_REFUSED(saved([&](const Tensor& x) { return norm(x, Mode::train); }), "Mode::eval");
  CHECK_REFUSED(saved([&](const Tensor& x) { return drop(x, Mode::train); }), "Mode::eval");
  CHECK_REFUSED(saved([&](const Tensor& x) {
                  norm.weight().assign(sum(x, 0));
                  return x;
                }),
                "reads a value");
  check_all_same(values_of(store), before);
}

TEST_CASE("a batch size that cannot be kept free is refused") {
  const Saving saved;
  int calls = 0;
  for (const Function& f : std::vector<Function>{
           [](X x) { return reshape(x, {4, 3}); }, [](X x) { return x + ones({4, 1}); },
           [](X x) { return x * std::sqrt(x.dim(0)); },
           [](X x) { return x.dim(0) > 100 ? exp(x) : tanh(x); },
           [](X x) { return x.dim(0) == 4 ? x * 2 : x * 3; },
           [](X x) { return x.dim(0) == 1 ? -x : x; },
           [](X x) { return x.dim(0) % 2 == 0 ? -x : x; },
           [](X x) { return concat(split(x, x.dim(0)), 1); },
           [](X x) { return x * tensor(std::vector<float>(x.dim(0), 2), {x.dim(0), 1}); },
           [](X x) { return leaky_relu(x, 1.0 / static_cast<double>(x.dim(0))); },
           [&](X x) { return x * ++calls; }}) {
    CHECK_REFUSED(saved(f), "batch size cannot be kept free");
  }
  CHECK_REFUSED(saved([](X x) { return x / std::min<int64_t>(x.dim(0), 4); }, {zeros({2, 4})}),
                "for a batch of 1");
  CHECK_REFUSED(saved([](X x) { return concat({x * 10000, x.dim(0) == 1 ? x : x * 2}, 1); }),
                "for a batch of 1");
  CHECK(!std::filesystem::exists(saved.path));
}

TEST_CASE("ports have names, and a batch axis or none") {
  const Saving saved;
  const Function f = [](const Tensor& x, const Tensor& w) { return std::array{matmul(w, x), w}; };
  const Tensors examples = {ones({3, 4}), ones({2, 3})};
  CHECK_REFUSED(saved(f, examples), "input 1 has 2 samples", "batch_axes");
  const OnnxModel net =
      saved(f, examples, {.input_names = {"x", "w"}, .batch_axes = {1, std::nullopt}});
  CHECK(net.inputs()[0].dims == Ints(3, -1));
  CHECK(net.inputs()[1].name == "w");
  CHECK(net.outputs()[1].name == "output_1");
  CHECK(has_values(net({ones({3, 1}), ones({2, 3})}, Mode::eval)[0], {3, 3}));
  CHECK_REFUSED(saved(relu, {ones(1)}, {.input_names = {"a"}, .output_names = {"a"}}), "'a'",
                "repeated");
  CHECK_REFUSED(saved(relu, {ones(1)}, {.output_names = {"a", "b"}}), "2 output_names for 1");
  CHECK_REFUSED(saved(relu, {ones(1)}, {.batch_axes = {1}}), "axis 1");
}

TEST_CASE("parameters keep their names and go on training, and constants stay constant") {
  const Saving saved;
  const BranchedNet net{DType::f32};
  const Tensor gains = random_tensor(3, 5);
  const Function predict = [&](const Tensor& x) { return net.logits(x, Mode::eval) * gains; };
  const Tensor x = random_tensor({3, 6, 6, 2}, 1);
  save_onnx(saved.path, predict, {x});
  const std::string bytes = read_file(saved.path);
  const ParameterStore store;
  const OnnxModel again = load_onnx(saved.path, store.root());
  CHECK(std::ranges::is_permutation(trainable_names(store), trainable_names(net.store)));
  for (const auto& [name, value] : store.values())
    CHECK(has_same_bits(value, net.store.at(name).value()));
  check_all_close({again(x, Mode::eval)}, {predict(x)});

  // The bytes are the same under a tape, inside `compile` and for another example.
  const Tape tape(net.store.trainable());
  compile([&](const Tensor& y) { save_onnx(saved.path, predict, {exp(slice(y, 0, 2))}); })(x);
  CHECK((read_file(saved.path) == bytes));
}

TEST_CASE("what is computed from parameters stays computed, and each keeps its kind") {
  const Saving saved;
  const ParameterStore first;
  const Scope root = first.root();
  const Linear square(root / "square", 3, 3, {.bias = false});
  const Parameter tied = root.parameter("tied", {3, 3}, Init::normal(0, 1));
  const Parameter log_gain = root.parameter("log_gain", {}, Init::constant(2));
  const Parameter mask = root.parameter("soft_mask", random_tensor(3, 1));
  const Parameter table = root.parameter("table", mask.value(), {.trainable = false});
  Tensor cached;
  const Function f = [&](X x) {
    if (!cached.defined()) cached = ones({2100, 2100});
    const Tensor y = matmul(matmul(square(x), tied.value()), transpose(tied.value()));
    return y * exp(log_gain.value()) * mask.value() + table.value() + mean(cached);
  };
  save_onnx(saved.path, f, {ones({1, 3})});
  const ParameterStore second;
  const OnnxModel again = load_onnx(saved.path, second.root());
  check_all_close({again(eye(3), Mode::eval)}, {f(eye(3))});
  REQUIRE(second.entries().size() == 5);
  for (const ParameterStore::Entry& entry : second.entries()) {
    INFO(entry.parameter.name());
    CHECK(has_same_bits(entry.parameter.value(), first.at(entry.parameter.name()).value()));
    CHECK(entry.trainable == (entry.parameter.name() != "table"));
    CHECK((entry.role == Role::linear_weight) == (entry.parameter.name() == "square.weight"));
  }
}

TEST_CASE("a model on a GPU is exported too") {
  const Saving saved;
  const ParameterStore store({.device = simulated_gpu()});
  const OnnxModel net = load_onnx(pytorch_file("encoder.old_default"), store.root());
  const Function predict = [&](const Tensor& x) { return net(x, Mode::eval); };
  const Tensor x = random_tensor({3, 5, 8}, 1);
  check_all_close({saved(predict, {to(x, simulated_gpu())})(x, Mode::eval)},
                  {predict(to(x, simulated_gpu()))});
}

}  // namespace
}  // namespace spool::testing
