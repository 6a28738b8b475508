#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/math.h>
#include <spool/transforms.h>

#include <algorithm>

#include "autograd/transforms/trace.h"
#include "ops/arrange/strided.h"
#include "ops/shared/checks.h"

namespace spool {
namespace {

/// How many rows a backward pass may take together, so that no gradient on its way is huge.
int64_t rows_at_once(const detail::Trace& trace) {
  constexpr int64_t most_bytes = 8 << 20;
  int64_t largest = std::max<int64_t>(detail::byte_size(trace.outputs.front().spec()), 1);
  for (const detail::Node& node : trace.recording.nodes()) {
    for (const detail::Edge& edge : node.inputs()) {
      if (edge.slot == detail::no_slot) continue;
      largest =
          std::max(largest, detail::byte_size(detail::TensorAccess::remembered_spec(edge.value)));
    }
  }
  return std::max<int64_t>(most_bytes / largest, 1);
}

}  // namespace

Function jacobian(const Function& f) {
  return [f](const std::vector<Tensor>& inputs) {
    detail::Trace trace(f, inputs);
    if (trace.outputs.size() != 1)
      detail::fail("jacobian", "the function gives {} tensors, not one", trace.outputs.size());
    const Tensor& y = trace.outputs.front();
    detail::require_float("jacobian", y);
    const Tensor positions = arange(y.numel(), {.dtype = DType::i64, .device = y.device()});
    const Function rows_of = vmap([&](const Tensor& row) {
      const Tensor unit = reshape(cast(equal(positions, row), y.dtype()), y.shape());
      std::vector<Tensor> gradients = trace.pull_back("jacobian", {unit}, false);
      for (Tensor& gradient : gradients) gradient = flatten(std::move(gradient));
      return gradients;
    });
    std::vector<std::vector<Tensor>> blocks(inputs.size());
    const int64_t step = rows_at_once(trace);
    for (int64_t first = 0; first < std::max<int64_t>(y.numel(), 1); first += step) {
      const std::vector<Tensor> rows = rows_of(std::vector{slice(positions, first, first + step)});
      for (std::size_t i = 0; i < inputs.size(); ++i) blocks[i].push_back(rows[i]);
    }
    std::vector<Tensor> jacobians(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      jacobians[i] = reshape(blocks[i].size() == 1 ? blocks[i][0] : concat(blocks[i], 0),
                             detail::spliced(inputs[i].shape(), 0, 0, y.shape()));
    }
    return jacobians;
  };
}

Function hessian(const Function& f) {
  return [second = jacobian(grad(f))](const std::vector<Tensor>& inputs) {
    if (inputs.size() != 1)
      detail::fail("hessian", "it takes one input, not {}; concat them into one", inputs.size());
    return second(inputs);
  };
}

}  // namespace spool
