#pragma once

#include <filesystem>

#include "onnx/import/graph.h"
#include "onnx/shared/schema.h"

namespace spool::importing {

namespace pb = detail::pb;

/// A parsed model, and the way to its tensors' elements.
class ModelFile {
 public:
  explicit ModelFile(const std::string& path);
  explicit ModelFile(std::span<const std::byte> bytes);

  /// Frees the bytes that `proto` held, so that a model is never in memory twice.
  Tensor take_tensor(pb::TensorProto& proto, const std::string& name);

  /// For messages.
  std::string subject;
  pb::ModelProto model;

 private:
  void require_size(int64_t bytes) const;
  void require_model(bool was_parsed) const;
  Tensor read_external(const pb::TensorProto& proto, const TensorSpec& spec,
                       const std::string& what);

  /// Empty for bytes in memory.
  std::filesystem::path path_;
  std::map<std::filesystem::path, int64_t> bytes_read_;
};

/// The nodes and values that `options` ask for, in an order in which they can run. It refuses all
/// that Spool cannot run at once.
void read_graph(ModelFile& file, const LoadOnnxOptions& options, Graph& graph);

/// Decides which initialisers go into the store, which of those are trained, and how they lie.
void choose_entries(const pb::ModelProto& model, const LoadOnnxOptions& options, Graph& graph);

}  // namespace spool::importing
