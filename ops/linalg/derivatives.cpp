#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/math.h>
#include <spool/transforms.h>

#include "ops/arrange/strided.h"
#include "ops/shared/checks.h"

namespace spool {
Function jacobian(const Function& f) {
  return [f](const std::vector<Tensor>& inputs) {
    const auto [outputs, pullback] = vjp(f, inputs);
    if (outputs.size() != 1)
      detail::fail("jacobian", "the function gives {} tensors, not one", outputs.size());
    const Tensor& y = outputs.front();
    detail::require_float("jacobian", y);
    const Tensor positions =
        reshape(arange(y.numel(), {.dtype = DType::i64, .device = y.device()}), y.shape());
    std::vector<std::vector<Tensor>> rows(inputs.size());
    for (int64_t row = 0; row < y.numel(); ++row) {
      const std::vector<Tensor> gradients =
          pullback(std::vector{cast(equal(positions, row), y.dtype())});
      for (std::size_t i = 0; i < inputs.size(); ++i) rows[i].push_back(flatten(gradients[i]));
    }
    std::vector<Tensor> jacobians;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& x = inputs[i];
      const Shape shape = detail::spliced(x.shape(), 0, 0, y.shape());
      jacobians.push_back(rows[i].empty() ? zeros(shape, {.dtype = x.dtype(), .device = x.device()})
                                          : reshape(concat(rows[i], 0), shape));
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
