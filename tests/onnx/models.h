// Models in ONNX's text format, for tests.
#pragma once

#include <onnx/defs/parser.h>
#include <spool/onnx.h>

#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {

/// `graph` is as "(float[N] x) => (float[N] y) <float[1] w = {2}> { y = Mul(x, w) }".
inline onnx::ModelProto parsed(const std::string& graph, int opset = 18) {
  onnx::ModelProto model;
  const std::string text =
      "<ir_version: 8, opset_import: [\"\": " + std::to_string(opset) + "]> test " + graph;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  REQUIRE_MESSAGE(status.IsOK(), status.ErrorMessage());
  return model;
}

inline OnnxModel loaded(const onnx::ModelProto& model, const Scope& scope = ParameterStore().root(),
                        const LoadOnnxOptions& options = {}) {
  const std::string bytes = model.SerializeAsString();
  return load_onnx(std::as_bytes(std::span(bytes)), scope, options);
}

/// One of the files that PyTorch exported.
inline std::string pytorch_file(const std::string& name) {
  return source_path("tests/onnx/python/pytorch/" + name + ".onnx");
}

using EntryNames = std::vector<std::string>;

inline EntryNames trainable_names(const ParameterStore& store) {
  EntryNames names;
  for (const Parameter& parameter : store.trainable()) names.push_back(parameter.name());
  return names;
}

inline int64_t calls_of(const Profiler& profiler, const std::string& op) {
  int64_t calls = 0;
  for (const OpProfile& row : profiler.ops()) calls += row.op == op ? row.calls : 0;
  return calls;
}

}  // namespace spool::testing
