#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/math.h>
#include <spool/transforms.h>

#include <algorithm>

#include "ops/arrange/strided.h"
#include "ops/transforms/batching.h"

namespace spool {

Function jacobian(const Function& f) {
  return [f](const std::vector<Tensor>& inputs) {
    const auto [outputs, pullback] = vjp(f, inputs);
    if (outputs.size() != 1)
      detail::fail("jacobian", "the function gives {} tensors, not one", outputs.size());
    const Tensor& y = outputs.front();
    detail::require_float("jacobian", y);
    const Tensor positions = arange(y.numel(), {.dtype = DType::i64, .device = y.device()});
    std::vector<std::vector<Tensor>> blocks(inputs.size());
    // The first row goes alone, and shows how many more fit in a pass of this size.
    constexpr int64_t most_bytes = 64 << 20;
    for (int64_t first = 0, count = 1; first < std::max<int64_t>(y.numel(), 1);) {
      const Tensor rows = slice(positions, first, first + count);
      const detail::Batching batch(rows.numel(), detail::Batching::LoopsRules::always);
      const Tensor unit = cast(equal(positions, batch.wrap(rows, {})), y.dtype());
      const std::vector<Tensor> gradients = pullback(std::vector{reshape(unit, y.shape())});
      for (std::size_t i = 0; i < inputs.size(); ++i)
        blocks[i].push_back(batch.all_of(flatten(gradients[i])));
      first += count;
      count = most_bytes / (batch.bytes_made() + 1) + 1;
    }
    std::vector<Tensor> jacobians(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      jacobians[i] =
          reshape(concat(blocks[i], 0), detail::spliced(inputs[i].shape(), 0, 0, y.shape()));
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
