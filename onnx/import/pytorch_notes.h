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
  void separate_equal_parameters(Graph& graph);

 private:
  /// The module's parameters and buffers that a node was given, in order.
  std::vector<std::string> arguments_of(const Node& node) const;
  std::string module_of(const Node& node) const;
  void separate_by_notes(Graph& graph);

  const pb::ModelProto& model_;
  /// From torch.export: each of the module's parameters and buffers, and folded forms of them.
  std::map<std::string, Origin> origins_;
  /// Those parameters and buffers, by their names in its own graph.
  std::map<std::string, std::string> targets_;
  /// The one that an initialiser was folded from.
  std::map<std::string, std::string> folded_from_;
};

}  // namespace spool::importing
