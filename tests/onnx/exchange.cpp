// The C++ side of the tests in python/, which run these cases by name. SPOOL_ONNX_CASES is a folder
// with one folder for each case, and lists of tensors are files whose names for them count from 0.
#include <spool/onnx.h>

#include <filesystem>
#include <fstream>

#include "tests/onnx/export_samples.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;

fs::path cases_folder() {
  const char* folder = std::getenv("SPOOL_ONNX_CASES");  // NOLINT(concurrency-mt-unsafe)
  return folder ? folder : "";
}

std::vector<Tensor> load_list(const fs::path& path) {
  const TensorMap named = load_safetensors(path);
  std::vector<Tensor> list(named.size());
  for (const auto& [name, x] : named) list.at(std::stoi(name)) = x;
  return list;
}

void save_list(const fs::path& path, const std::vector<Tensor>& list) {
  TensorMap named;
  for (const Tensor& x : list) named.emplace(std::to_string(named.size()), x);
  save_safetensors(path, named);
}

/// In the file's layouts. The input's is "input".
void save_gradients(const fs::path& folder, std::vector<Tensor> inputs, DType dtype) {
  const ParameterStore store({.dtype = dtype});
  const OnnxModel model = load_onnx(folder / "model.onnx", store.root());
  Tape tape(store.trainable());
  const bool has_float_input = is_floating(inputs[0].dtype());
  if (has_float_input) inputs[0] = tape.watch(inputs[0]);
  const Mode mode = fs::exists(folder / "train") ? Mode::train : Mode::eval;
  const Gradients gradients =
      tape.gradient(sum(model(inputs, mode)[0] * cast(load_list(folder / "cotangent")[0], dtype)));
  TensorMap named;
  if (has_float_input) named["input"] = gradients[inputs[0]];
  for (const auto& [parameter, role, trainable, frozen] : store.entries()) {
    if (!trainable) continue;
    const Tensor& gradient = gradients[parameter];
    Ints order;
    for (int axis = 0; axis < gradient.rank(); ++axis)
      order.push_back(role == Role::plain ? axis
                      : axis < 2          ? gradient.rank() - 1 - axis
                                          : axis - 2);
    named[parameter.name()] = transpose(gradient, order);
  }
  save_safetensors(folder / ("gradients " + to_string(dtype)), named);
}

template <class Work>
void noting_refusal(const fs::path& folder, const Work& work) try {
  work();
} catch (const Error& error) {
  std::ofstream(folder / "refusal") << error.what();
}

TEST_CASE("exchange: run models" * doctest::skip()) {
  for (const fs::directory_entry& entry : fs::directory_iterator(cases_folder())) {
    const fs::path& folder = entry.path();
    noting_refusal(folder, [&] {
      const ParameterStore store;
      const OnnxModel model = load_onnx(folder / "model.onnx", store.root());
      const std::vector<Tensor> inputs = load_list(folder / "inputs");
      const Function predict = [&](const std::vector<Tensor>& x) { return model(x, Mode::eval); };
      save_list(folder / "outputs", predict(inputs));
      if (!fs::exists(folder / "cotangent")) return;
      save_list(folder / "compiled", compile(predict)(inputs));
      save_onnx(folder / "again.onnx", predict, inputs);
      for (const DType dtype : {DType::f32, DType::f64}) save_gradients(folder, inputs, dtype);
    });
  }
}

TEST_CASE("exchange: export samples" * doctest::skip()) {
  for (const ExportSample& sample : export_samples()) {
    const fs::path folder = cases_folder() / sample.label;
    REQUIRE(fs::create_directory(folder));
    noting_refusal(folder, [&] {
      SaveOnnxOptions options;
      if (!sample.has_batch) options.batch_axes.resize(sample.inputs.size());
      save_onnx(folder / "model.onnx", sample.f, sample.inputs, options);
      for (const int64_t size : {1, 3, 7}) {
        const std::vector<Tensor> inputs = sample.with_batch(size);
        save_list(folder / ("inputs" + std::to_string(size)), inputs);
        save_list(folder / ("outputs" + std::to_string(size)), sample.f(inputs));
      }
    });
  }
}

}  // namespace
}  // namespace spool::testing
