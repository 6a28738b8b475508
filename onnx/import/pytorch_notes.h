#pragma once

#include <set>

#include "onnx/import/model_file.h"

namespace spool::importing {

/// What PyTorch's exporters tell of a model, beyond what ONNX has a place for.
class PyTorchNotes {
 public:
  explicit PyTorchNotes(const pb::ModelProto& model);

  enum class Origin : uint8_t {
    unknown,
    parameter,
    buffer,
    /// The exporter made it, and its name.
    invented,
  };
  Origin origin(const std::string& initializer) const;

  /// Both exporters keep one of several parameters that happen to be equal, as a new model's are.
  /// This gives the others back, so that they can part in training.
  void separate_equal_parameters(Graph& graph) const;

 private:
  void separate_by_module(Graph& graph) const;

  const pb::ModelProto& model_;
  /// From torch.export: each of the module's parameters and buffers, and folded forms of them.
  std::map<std::string, Origin> origins_;
  /// Their names in its own graph.
  std::map<std::string, std::string> aliases_;
};

}  // namespace spool::importing
