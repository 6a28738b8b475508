#include "onnx/operators/call.h"

#include <algorithm>

#include "onnx/operators/operator.h"

namespace spool::importing {

int resolve(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) refuse("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Value Value::reshaped(const Shape& shape) {
  if (shape.numel() != stored.numel()) refuse("shape {} does not make shape {}", dims(), shape);
  const auto [before, after] = detail::orders_for_reshape(dims(), order, shape);
  if (!detail::lie_alike(dims(), order, before)) in_order(before);
  return {reshape(stored, as_stored(Ints(shape), after)), after};
}

Call::Call(Run& run, const Node& node) : run_(run), node_(node) {
  for (int i = 0; i < count(); ++i) {
    if (!has(i) || node.rule->use_of(i) == Use::form) continue;
    const Value& x = unmoved(i);
    is_constant_ &= x.is_constant;
    if (node.rule->use_of(i) != Use::setting && !x.stored.device().is_cpu())
      device_ = x.stored.device();
  }
}

Value& Call::operator[](int input) {
  if (!has(input)) refuse("it lacks input {}", input);
  Value& x = unmoved(input);
  if (x.stored.device() == device_) return x;
  return moved_.try_emplace(input, to(x.stored, device_), x.order).first->second;
}

Tensor Call::take(int input, const AxisOrder& order) {
  Value& x = (*this)[input];
  x.in_order(order);
  const bool is_last = std::ranges::count(node_.last_uses, node_.inputs[input]) == 1;
  return is_last ? std::move(x.stored) : x.stored;
}

std::optional<double> Call::number(int input) const {
  if (!has(input) || !unmoved(input).is_constant || unmoved(input).stored.numel() != 1) return {};
  return unmoved(input).stored.item();
}

std::vector<int64_t> Call::integers(std::string_view name, int input) const {
  if (input != absent && has(input)) return unmoved(input).plain().to_vector<int64_t>();
  return node_.attribute(name).integers;
}

std::vector<double> Call::reals(std::string_view name, int input) const {
  if (input != absent && has(input)) return unmoved(input).plain().to_vector<double>();
  return node_.attribute(name).reals;
}

int64_t Call::integer(std::string_view name, int64_t otherwise, int input) const {
  const std::vector<int64_t> values = integers(name, input);
  if (values.size() > 1) refuse("{} must be one number, not {}", name, values.size());
  return values.empty() ? otherwise : values[0];
}

double Call::real(std::string_view name, double otherwise, int input) const {
  const std::vector<double> values = reals(name, input);
  if (values.size() > 1) refuse("{} must be one number, not {}", name, values.size());
  return values.empty() ? otherwise : values[0];
}

std::string_view Call::text(std::string_view name, std::string_view otherwise) const {
  const std::vector<std::string>& texts = node_.attribute(name).texts;
  return texts.empty() ? otherwise : texts[0];
}

Ints Call::axes(int input, int rank) const {
  Ints resolved;
  for (const int64_t axis : integers("axes", input)) {
    if (std::ranges::count(resolved, resolve(axis, rank)) > 0) refuse("axis {} is repeated", axis);
    resolved.push_back(resolve(axis, rank));
  }
  return resolved;
}

std::vector<int64_t> Call::sizes(std::string_view name, int how_many, int64_t otherwise,
                                 int input) const {
  std::vector<int64_t> values = integers(name, input);
  if (values.empty()) values.assign(how_many, otherwise);
  if (std::ssize(values) != how_many)
    refuse("{} has {} entries, but needs {}", name, values.size(), how_many);
  for (const int64_t value : values) {
    if (value < -INT32_MAX || value > INT32_MAX) refuse("{} in {} is too large", value, name);
  }
  return values;
}

void Call::give(int output, Value value) {
  if (!wants(output)) return;
  value.is_constant = is_constant_;
  run_.values[node_.outputs[output]] = std::move(value);
}

Tensor aligned_to(Value& x, const AxisOrder& order) {
  if (x.rank() == 0) return x.stored;
  if (x.rank() == order.size()) return x.in_order(order);
  if (order == plain_order(order.size())) return x.plain();
  return x.reshaped(padded_to_rank(x.dims(), order.size())).in_order(order);
}

Aligned::Aligned(Call& call) {
  for (int i = 0; i < call.count(); ++i) {
    const Value& x = call[i];
    if (x.rank() > order.size() || (x.rank() == order.size() && order == plain_order(x.rank())))
      order = x.order;
  }
  for (int i = 0; i < call.count(); ++i) {
    const bool has_rank = call[i].rank() == order.size();
    tensors.push_back(has_rank ? call.take(i, order) : aligned_to(call[i], order));
  }
}

}  // namespace spool::importing
