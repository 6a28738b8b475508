#include "onnx/export/rule.h"

namespace spool::exporting {
namespace {

bool is_narrow(DType dtype) { return dtype == DType::u8 || dtype == DType::boolean; }

}  // namespace

Sizes Step::sizes(std::string_view attribute) const {
  Sizes values;
  for (std::size_t i = 0; i < (*attributes[0])[attribute].size(); ++i) {
    std::vector<int64_t> samples;
    for (const detail::Attributes* each : attributes) {
      if ((*each)[attribute].size() != (*attributes[0])[attribute].size()) refuse_changing();
      samples.push_back(std::get<int64_t>((*each)[attribute][i]));
    }
    values.emplace_back(std::move(samples));
  }
  return values;
}

Ints Step::integers(std::string_view attribute) const {
  const Sizes values = sizes(attribute);
  if (!std::ranges::all_of(values, &Size::is_fixed)) refuse_changing();
  return sample_of(values);
}

Scalar Step::number(std::string_view attribute) const {
  const detail::Attributes::Value& value = (*attributes[0])[attribute][0];
  for (const detail::Attributes* each : attributes) {
    if ((*each)[attribute][0] != value) refuse_changing();
  }
  const auto* real = std::get_if<detail::Attributes::Real>(&value);
  return real ? Scalar(real->value) : std::get<int64_t>(value);
}

AxisOrder Step::shared_order() const {
  const AxisOrder plain = plain_order(result().rank());
  for (const Symbol& x : inputs) {
    if (x.rank() == plain.size() && x.order != plain) return x.order;
  }
  return plain;
}

Name Step::widened(const Name& x, DType dtype) const {
  return is_narrow(dtype) ? out.cast(x, DType::i32) : x;
}

Name Step::narrowed(const Name& y, DType from) const {
  return is_narrow(from) && result().dtype == from ? out.cast(y, from) : y;
}

void Step::refuse_changing() const {
  throw BatchNotFree(name == "full"
                         ? "a number in the function changes with it, or from call to call"
                         : fmt::format("a setting of the op {} changes with it", name));
}

void Step::refuse(std::string_view form) const {
  detail::fail("save_onnx", "ONNX has no equivalent of the op {} {}", name, form);
}

void pass_columns_on(Step& step, const Rule& rule) {
  constexpr int most_rewrites = 6;
  Symbol& y = step.outputs[0];
  for (const Symbol& x : step.inputs) {
    if (!x.with_columns || x.dims != y.dims) continue;
    y.rewrites = std::max(y.rewrites, x.rewrites + 1);
    if (!y.easy_columns.defined()) y.easy_columns = x.easy_columns;
  }
  if (y.rewrites == 0 || y.rewrites > most_rewrites) {
    y.easy_columns = {};
    return;
  }
  y.with_columns = [again = step, rule](const Tensor& columns) {
    Step own = again;
    for (Symbol& x : own.inputs) x = own.out.picked(x, columns);
    rule(own);
    return own.out.plain(own.result());
  };
}

Name counting_to(Writer& out, const Size& count) {
  return out.formula("Range(0,a,1)", {out.reshape(out.sizes({count}), {})}, DType::i64);
}

Symbol padded(Writer& out, const Symbol& x, const Sizes& before, const Sizes& after, Scalar value) {
  Sizes pads = as_stored(before, x.order);
  for (const Size& size : as_stored(after, x.order)) pads.push_back(size);
  if (std::ranges::count(pads, Size(0)) == std::ssize(pads)) return x;
  const DType dtype = x.dtype == DType::boolean ? DType::u8 : x.dtype;
  const auto recast = [&](const Name& name, DType to) {
    return dtype == x.dtype ? name : out.cast(name, to);
  };
  Symbol y = x.like(recast(out.node("Pad", {recast(out.in_order(x, x.order), dtype),
                                            out.sizes(pads), out.number(value, dtype)}),
                           x.dtype));
  for (int axis = 0; axis < x.rank(); ++axis)
    y.dims[axis] = before[axis] + x.dims[axis] + after[axis];
  return y;
}

Symbol sliced(Writer& out, const Symbol& x, const Sizes& starts, const Sizes& extents,
              const Sizes& steps) {
  std::array<Sizes, 4> lists;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (extents[axis] == x.dims[axis]) continue;
    const Size step = steps.empty() ? 1 : steps[axis];
    const Size last = starts[axis] + (extents[axis] - 1) * step;
    // Every other sample, say, ends at no fixed distance from the start or the end.
    const bool runs_out = (x.dims[axis] - 1 - last) / step == 0;
    lists[0].push_back(starts[axis]);
    lists[1].push_back(runs_out ? x.dims[axis] : last + 1);
    lists[2].emplace_back(place_of(x.order, axis));
    lists[3].push_back(step);
  }
  if (lists[0].empty()) return x;
  std::vector inputs = {out.in_order(x, x.order)};
  for (const Sizes& list : lists) inputs.push_back(out.sizes(list));
  return {out.node("Slice", inputs), x.order, extents, x.dtype};
}

}  // namespace spool::exporting
