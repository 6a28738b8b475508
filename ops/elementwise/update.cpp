#include "ops/elementwise/update.h"

#include <algorithm>
#include <cmath>

#include "ops/arrange/strided.h"
#include "ops/shared/families.h"

namespace spool::detail {

OpTypes update_ops() { return op_types<UpdateOp>(); }

std::vector<TensorSpec> UpdateOp::infer(Inputs inputs) const {
  std::vector<TensorSpec> specs;
  specs.reserve(inputs.size());
  for (const Tensor& x : inputs.first(inputs.size() - items.size())) specs.push_back(x.spec());
  return specs;
}

void UpdateOp::forward(Forward& call) const {
  // Whatever may run out of memory comes before the first launch, which may overwrite inputs.
  std::map<std::pair<DType, double>, std::vector<kernels::UpdateItem>> by_dtype_and_momentum;
  int next = 0;
  int gradient = call.input_count() - static_cast<int>(items.size());
  const auto moment = [&] {
    const int index = next++;
    return start_from(call.input(index), call.output_data(index));
  };
  for (const Item& item : items) {
    const Tensor& value = call.input(next);
    auto& alike = by_dtype_and_momentum[{value.dtype(), item.momentum}];
    alike.reserve(items.size());
    alike.push_back({value.numel(), data_of(call.input(gradient++)), data_of(value),
                     call.output_data(next++),
                     has_first_moment(rule, item.momentum) ? moment() : nullptr,
                     has_second_moment(rule) ? moment() : nullptr, item.rate, item.decay, item.l2,
                     item.root_scale});
  }
  for (const auto& [key, alike] : by_dtype_and_momentum) {
    kernels::launch(call.device(),
                    kernels::Update{rule, key.first, alike, key.second, smoothing, eps, nesterov});
  }
}

// An infinity is as lasting in a parameter or its moments as a NaN.
void UpdateOp::require_finite(Inputs inputs, Inputs outputs) const {
  if (rule == kernels::UpdateRule::average) return;  // It copies such values, as from a mask.
  std::size_t value = 0;
  std::size_t gradient = outputs.size();
  for (const Item& item : items) {
    const auto require = [&](const char* what, const Tensor& x) {
      if (std::ranges::all_of(x.to_vector<double>(), [](double v) { return std::isfinite(v); }))
        return;
      fail(optimizer, "the {} of '{}' holds a NaN or an infinity, so no step was taken", what,
           item.parameter);
    };
    require("gradient", inputs[gradient++]);
    require("value", inputs[value]);
    require("new value", outputs[value]);
    value += 1 + has_first_moment(rule, item.momentum) + has_second_moment(rule);
  }
}

}  // namespace spool::detail
