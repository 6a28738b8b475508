// ONNX models, in and out. Link spool::onnx.
#pragma once

#include <spool/spool.h>

namespace SPOOL_API spool {

namespace detail {
struct OnnxGraph;
}  // namespace detail

struct LoadOnnxOptions {
  detail::NamedFields named = {};
  /// The values to give in place of the file's outputs; `summary()` lists them. What they do not
  /// need is left out, with its weights.
  std::vector<std::string> outputs = {};
  /// Gives what the last dense layer or convolution reads, for a new head to go on from.
  bool without_head = false;
  /// Initialisers to train, though they look like constants.
  std::vector<std::string> trainable = {};
};

/// An input or an output, as the file declares it.
struct OnnxPort {
  std::string name;
  /// A free dim is -1. Empty if the file does not say, as for most inner values.
  std::optional<Ints> dims = {};
  std::optional<DType> dtype = {};
};

/// A function of Spool's ops, with its weights in a store. Copies share them, and any number of
/// threads may call it. Tensors go in and come out in the file's own layouts.
class OnnxModel {
 public:
  explicit OnnxModel(std::shared_ptr<const detail::OnnxGraph> graph) : graph_(std::move(graph)) {}
  // Moving copies, so that no model is ever empty.
  OnnxModel(const OnnxModel&) = default;
  OnnxModel& operator=(const OnnxModel&) = default;

  /// In the order of `inputs()` and `outputs()`.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, Mode mode) const;
  /// For a model of one input and one output.
  Tensor operator()(const Tensor& x, Mode mode) const;

  std::vector<OnnxPort> inputs() const;
  std::vector<OnnxPort> outputs() const;
  /// The inputs, the outputs, and a line for each node with the names of its values.
  std::string summary() const;

 private:
  std::shared_ptr<const detail::OnnxGraph> graph_;
};

/// Reads a model, and makes its weights entries under `scope`. A refusal lists every operator that
/// is not supported, and leaves the store as it was.
OnnxModel load_onnx(const std::string& path, const Scope& scope,
                    const LoadOnnxOptions& options = {});
/// The same for a file's bytes, which must hold its weights too.
OnnxModel load_onnx(std::span<const std::byte> bytes, const Scope& scope,
                    const LoadOnnxOptions& options = {});

struct SaveOnnxOptions {
  detail::NamedFields named = {};
  /// By default "input" and "output", or "input_0", "input_1" and so on if there are several.
  std::vector<std::string> input_names = {};
  std::vector<std::string> output_names = {};
  /// For each input, the axis that is its batch, or `std::nullopt` if its shape is fixed. By
  /// default it is the first axis of every input that has one.
  std::vector<std::optional<int64_t>> batch_axes = {};
};

/// Writes `function` as a model whose inputs are like `examples`, but for a free batch size. It is
/// called several times, and must not change anything. What ONNX cannot express is refused by name,
/// and the file is then left as it was.
void save_onnx(const std::string& path, const Function& function,
               const std::vector<Tensor>& examples, const SaveOnnxOptions& options = {});

}  // namespace spool
