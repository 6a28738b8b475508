// Reading files: what is refused, and what goes into the store.
#include <filesystem>

#include "tests/onnx/models.h"

namespace spool::testing {
namespace {

const std::string scaled =
    "(float[N,2] x) => (float[N,2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }";

TEST_CASE("a refusal lists all that is not supported, and leaves the store alone") {
  const ParameterStore store;
  const auto model = parsed(R"((float[N,2] x, int8[2] q) => (float[N,2] y) <float[2] w = {2, 3}> {
      a = Mul(x, w)  first = Det(a)  second = Det(first)  c = my.Relu(second)
      d = Pad<mode = "mirror">(c, q)  e = Relu<slope = 1>(d)  f = linear(e, w, w)  y = Add(f) })");
  CHECK_REFUSED(loaded(model, store.root()), "'Det', in 'first', 'second'", "'my.Relu', in 'c'",
                "'Pad' with mode 'mirror'", "'Relu' with the attribute 'slope'", "'linear'",
                "'Add' without input 1", "the dtype INT8, in 'q'");
  CHECK_REFUSED(loaded(parsed(scaled, 99), store.root()), "opset 99");
  CHECK(store.entries().empty());
}

TEST_CASE("a name that is taken or cannot be saved leaves the store alone") {
  const ParameterStore store;
  store.root().parameter("b", 1, Init::constant(0));
  auto model = parsed(
      "(float[2] x) => (float[2] y) <float[1] a = {2}, float[1] b = {3}> { y = Sum(x, a, b) }");
  CHECK_REFUSED(loaded(model, store.root()), "already has an entry 'b'");
  model.mutable_graph()->mutable_initializer(1)->set_name("\xFF");
  model.mutable_graph()->mutable_node(0)->set_input(2, "\xFF");
  CHECK_REFUSED(loaded(model, store.root()), "UTF-8");
  CHECK(store.entries().size() == 1);
  model.mutable_graph()->mutable_initializer(1)->set_name(".b..");
  model.mutable_graph()->mutable_node(0)->set_input(2, ".b..");
  loaded(model, store.root());
  CHECK(has_values(store.at("_.b._._").value(), {3}));
}

TEST_CASE("nodes may be in any order, but not in a cycle") {
  const std::string ports = "(float[1] x) => (float[1] y) ";
  CHECK(
      has_values(loaded(parsed(ports + "{ y = Neg(a)  a = Exp(x) }"))(zeros(1), Mode::eval), {-1}));
  CHECK_REFUSED(loaded(parsed(ports + "{ y = Neg(a)  a = Add(x, y) }")), "cycle");
  CHECK_REFUSED(loaded(parsed(ports + "{ y = Neg(a) }")), "'a', which nothing defines");
  CHECK_REFUSED(loaded(parsed(ports + "{ y = Neg(x)  y = Exp(x) }")), "'y' is defined twice");
}

TEST_CASE("a very long chain loads and runs without deep recursion") {
  auto model = parsed("(float[N] v0) => (float[N] v20000) { v1 = Neg(v0) }");
  for (int i = 1; i < 20000; ++i) {
    onnx::NodeProto& node = *model.mutable_graph()->add_node();
    node.set_op_type("Neg");
    node.add_input("v" + std::to_string(i));
    node.add_output("v" + std::to_string(i + 1));
  }
  CHECK(has_values(loaded(model)(ones(1), Mode::eval), {1}));
}

TEST_CASE("a damaged or oversized file is refused") {
  const TemporaryFolder folder;
  const ParameterStore store;
  const std::string bytes = read_file(pytorch_file("convnet.old_whole"));
  for (std::size_t size = 0; size < bytes.size(); size += 37) {
    write_file(folder / "cut", bytes.substr(0, size));
    CHECK_REFUSED(load_onnx(folder / "cut", store.root()), folder / "cut", "cut short");
  }
  std::filesystem::resize_file(folder / "cut", int64_t{3} << 30);
  CHECK_REFUSED(load_onnx(folder / "cut", store.root()), "too large", "2 GiB");
  CHECK_REFUSED(load_onnx(folder / "none", store.root()), "none", "No such file");
  CHECK_REFUSED(load_onnx(folder.path(), store.root()), "folder");
  for (const int64_t dim : {int64_t{3}, int64_t{1} << 50, int64_t{1} << 62, int64_t{-2}}) {
    auto model = parsed(scaled);
    model.mutable_graph()->mutable_initializer(0)->set_dims(0, dim);
    CHECK_REFUSED(loaded(model), "tensor 'w'");
  }
}

TEST_CASE("external data must lie in the model's folder") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const std::array<float, 3> values = {9, 4, 5};
  const std::string bytes(reinterpret_cast<const char*>(values.data()), sizeof(values));
  fs::create_directories(folder / "model/data");
  fs::create_directory(folder / "snapshot");
  for (const char* name : {"outside", "model/w", "model/data/w"}) write_file(folder / name, bytes);
  fs::create_symlink("../outside", folder / "model/link");
  auto model = parsed(scaled);
  const auto run = [&](const std::string& location, const std::string& offset = "4",
                       const std::string& path = "model/m") {
    onnx::TensorProto& w = *model.mutable_graph()->mutable_initializer(0);
    w.set_data_location(onnx::TensorProto::EXTERNAL);
    w.clear_external_data();
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
      w.add_external_data()->set_key(key);
      w.mutable_external_data()->rbegin()->set_value(value);
    }
    write_file(folder / "model/m", model.SerializeAsString());
    return load_onnx(folder / path, ParameterStore().root())(ones({1, 2}), Mode::eval);
  };
  CHECK(has_values(run("w"), {4, 5}));
  CHECK(has_values(run("data/w", "0"), {9, 4}));
  for (const std::string& location :
       {std::string("../outside"), std::string("link"), folder / "outside",
        std::string("data/../../outside"), std::string("../model/w")}) {
    CHECK_REFUSED(run(location), "outside the model's folder");
  }
  CHECK_REFUSED(run("gone"), "'gone', which is missing");
  CHECK_REFUSED(run("w", "8"), "cut short");
  CHECK_REFUSED(run("w", "-4"), "damaged");
  CHECK_REFUSED(loaded(model), "load the model by its path");
  // As in a model hub's cache.
  fs::create_symlink("../model/m", folder / "snapshot/model.onnx");
  fs::create_symlink("../model/w", folder / "snapshot/weights");
  CHECK(has_values(run("weights", "4", "snapshot/model.onnx"), {4, 5}));
}

TEST_CASE("weights are trainable, and settings, masks and statistics are not") {
  const auto model = parsed(R"((float[N,2,1,1] x) => (float[N,2,2,2] y)
      <float[2] gain = {1, 1}, float[2] shift = {0, 0}, float[2] center = {0, 0},
       float[2] spread = {1, 1}, float[4] scales = {1, 1, 2, 2}, float[2,2] hidden = {0, -1e9, 0, 0},
       float[2,2] kept = {1, 0, 1, 1}, float half = {0.5}, float[1] low = {0}, float[1] power = {2},
       float[2,2] places = {0, 0, 0, 0}, float[1] unused = {1}> {
      a = BatchNormalization(x, gain, shift, center, spread)  b = Resize(a, , scales)
      c = Sum(b, hidden, places)  d = Mul(c, kept)  e = Mul(d, half)  f = Clip(e, low)  y = Pow(f, power) })");
  const ParameterStore store;
  loaded(model, store.root());
  CHECK(trainable_names(store) == EntryNames{"gain", "shift", "places"});
  CHECK(store.entries().size() == 7);
  const ParameterStore other;
  loaded(model, other.root() / "net", {.trainable = {"half"}});
  CHECK(trainable_names(other) == EntryNames{"net.gain", "net.shift", "net.half", "net.places"});
  CHECK_REFUSED(loaded(model, other.root(), {.trainable = {"unused"}}), "'unused'");
}

TEST_CASE("a statistic that shares its initialiser gets one of its own") {
  const ParameterStore store;
  const OnnxModel net = loaded(parsed(R"((float[N,1] x) => (float[N,1] y)
      <float[1] one = {1}, float[1] zero = {0}> { y = BatchNormalization(x, one, zero, zero, one) })"),
                               store.root());
  net(tensor<float>({1, 3}, {2, 1}), Mode::train);
  CHECK(has_values(store.at("zero").value(), {0}));
  CHECK(has_values(store.at("zero_mean").value(), {0.2}));
  CHECK(has_values(store.at("one_var").value(), {1.1}));
}

TEST_CASE("weights lie as Spool's layers have them, so a state dict fits both") {
  const ParameterStore store;
  load_onnx(pytorch_file("convnet.old_whole"), store.root());
  const TemporaryFolder folder;
  save_state_dict(folder / "weights", store);
  const TensorMap weights = load_safetensors(folder / "weights");
  CHECK(store.at("stem.0.weight").value().shape() == Shape(3, 3, 3, 4));
  CHECK(weights.at("stem.0.weight").shape() == Shape(4, 3, 3, 3));
  CHECK(weights.at("head.weight").shape() == Shape(3, 128));
}

TEST_CASE("inner values can be the outputs, and what follows them is left out") {
  const auto model = parsed(R"((float[N,2] x) => (float[N,1] y)
      <float[2] w = {2, 3}, float[2,1] head = {1, 1}, float[1] bias = {1}> {
      a = Mul(x, w)  b = MatMul(a, head)  c = Add(bias, b)  y = Det(c) })");
  const ParameterStore store;
  const OnnxModel body = loaded(model, store.root(), {.without_head = true});
  CHECK(trainable_names(store) == EntryNames{"w"});
  CHECK(body.summary() == "input 'x' f32[-1,2]\n'a' = Mul('x', 'w')\noutput 'a' \n");
  const OnnxModel both = loaded(model, store.root() / "both", {.outputs = {"c", "b"}});
  const std::vector<Tensor> results = both(std::vector{ones({1, 2})}, Mode::eval);
  CHECK(has_values(concat(results), {6, 5}));
  CHECK_REFUSED(both(ones({1, 2}), Mode::eval), "2 outputs");
  CHECK_REFUSED(loaded(model, store.root(), {.outputs = {"z"}}), "no value 'z'");
}

}  // namespace
}  // namespace spool::testing
