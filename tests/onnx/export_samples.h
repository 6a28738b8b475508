#pragma once

#include "tests/support/op_samples.h"

namespace spool::testing {

/// The argument of the many short functions here.
using X = const Tensor&;

/// A function to export. Its floats are f32, which ONNX Runtime has every operator for.
struct ExportSample {
  std::string label;
  Function f;
  std::vector<Tensor> inputs;
  bool has_batch = true;

  /// Other samples in the inputs' forms, or the inputs themselves if they have no batch.
  std::vector<Tensor> with_batch(int64_t size) const;
};

/// The sample of every op with its shapes fixed, and functions of a batch. The labels of those
/// that keep images channels-last throughout begin with "images".
std::vector<ExportSample> export_samples();

}  // namespace spool::testing
