// Products, norms, attention, recurrences and losses.
#include <limits>

#include "devices/sequence/recurrence.h"
#include "onnx/export/rule.h"

namespace spool::exporting {
namespace {

/// A layer's weight is written as PyTorch has it, which tells a reader that it is one.
Name product(Writer& out, std::vector<Symbol> operands, bool has_relu) {
  const bool is_gemm = operands[0].rank() == 2 && operands[1].rank() == 2;
  const bool is_layer = is_gemm && operands[1].is_constant() &&
                        operands[1].order == plain_order(2) &&
                        operands[1].entry.kind == detail::ParameterKind::dense_weight;
  if (is_layer) operands[1] = operands[1].transposed({1, 0});
  std::vector<Name> names(operands.size());
  std::ranges::transform(operands, names.begin(), [&](const Symbol& x) { return out.plain(x); });
  const Name y =
      is_gemm ? out.node("Gemm", names, {{"transB", int64_t{is_layer}}})
              : out.formula(names.size() == 3 ? "Add(MatMul(a,b),c)" : "MatMul(a,b)", names, {});
  return has_relu ? out.node("Relu", {y}) : y;
}

void write_matmul(Step& step) {
  Writer& out = step.out;
  std::vector<Symbol> operands = step.inputs;
  for (const int i : {0, 1}) {
    const int rank = operands[i].rank();
    if (step.integer(i == 0 ? "transpose_a" : "transpose_b") != 0)
      operands[i] =
          operands[i].transposed(detail::with_axis_at(plain_order(rank), rank - 1, rank - 2));
  }
  const bool has_relu = step.integer("fuse_relu") != 0;
  const bool is_dense = step.result().rank() == 2 && operands[1].is_constant();
  if (const Tensor columns = operands[0].easy_columns; is_dense && columns.defined()) {
    const Symbol& weight = operands[1];
    operands[0] = out.picked(operands[0], columns);
    operands[1] = Symbol::of(take(weight.values(), to(columns, weight.known.device())),
                             weight.entry.reordered());
  }
  step.give(product(out, operands, has_relu), plain_order(step.result().rank()));
  if (!is_dense) return;
  operands[0] = Symbol{out.plain(operands[0]), plain_order(2), operands[0].dims, operands[0].dtype};
  step.outputs[0].with_columns = [&out, operands, has_relu](const Tensor& columns) {
    std::vector<Symbol> chosen = operands;
    for (Symbol& x : std::span(chosen).subspan(1)) x = out.picked(x, columns);
    return product(out, chosen, has_relu);
  };
}

/// A vector, shaped to broadcast along `axis` of `x`.
Name per_channel(Writer& out, const Symbol& values, const Symbol& x, int64_t axis) {
  Sizes dims(x.rank() - place_of(x.order, axis), 1);
  dims[0] = values.dims[0];
  return out.plain(out.reshaped(values, dims));
}

void write_moments(Step& step) {
  Writer& out = step.out;
  const Symbol& x = step[0];
  Sizes others = sizes_of(plain_order(x.rank()));
  others.erase(others.begin() + place_of(x.order, step.axis()));
  const auto average = [&](const Name& values) {
    return others.empty() ? values : out.node("ReduceMean", {values, out.sizes(others)});
  };
  const Name values = out.in_order(x, x.order);
  const Name means = average(values);
  const Name variances = average(out.formula("Mul(Sub(a,b),Sub(a,b))", {values, means}, x.dtype));
  const Name deviations =
      out.formula("Sqrt(Add(a,b))", {variances, out.number(step.number("eps"), x.dtype)}, x.dtype);
  int output = 0;
  for (const Name& moment : {means, variances, deviations})
    step.give(out.reshape(moment, step.result().dims), 0, output++);
}

void write_batch_norm(Step& step) {
  Writer& out = step.out;
  const Symbol& x = step[0];
  const bool has_variance = step.integer("kind") == 0;
  std::vector operands = {out.in_order(x, x.order)};
  Name y;
  if (has_variance && place_of(x.order, step.axis()) == 1) {
    for (const int input : {3, 4, 1, 2}) operands.push_back(out.plain(step[input]));
    y = out.node("BatchNormalization", operands, {{"epsilon", step.number("eps").real()}});
  } else {
    for (const int input : {1, 2, 3, 4})
      operands.push_back(per_channel(out, step[input], x, step.axis()));
    if (has_variance) {
      operands[2] = out.formula("Sqrt(Add(a,b))",
                                {operands[2], out.number(step.number("eps"), x.dtype)}, x.dtype);
    }
    y = out.formula("Add(Mul(Div(Sub(a,b),c),d),e)", operands, x.dtype);
  }
  step.give(step.integer("relu") != 0 ? out.node("Relu", {y}) : y, x.order);
  if (step.axis() == 1) pass_columns_on(step, write_batch_norm);
}

void write_layer_norm(Step& step) {
  const Symbol& x = step[0];
  AxisOrder order = x.order;
  for (int axis = x.rank() - step[1].rank(); axis < x.rank(); ++axis)
    order = detail::with_axis_at(order, axis, x.rank() - 1);
  step.give(
      step.out.node("LayerNormalization",
                    {step.out.in_order(x, order), step.out.plain(step[1]), step.out.plain(step[2])},
                    {{"axis", int64_t{-step[1].rank()}}, {"epsilon", step.number("eps").real()}}),
      order);
}

/// As PyTorch writes it: an instance norm whose channels are the groups.
void write_group_norm(Step& step) {
  Writer& out = step.out;
  Symbol x = step[0];
  const AxisOrder order = detail::with_axis_at(detail::with_axis_at(x.order, step.axis(), 0), 0, 0);
  const Name values = out.in_order(x, order);
  x.order = order;
  const int64_t groups = step.integer("groups");
  const Name grouped =
      out.reshape(values, {x.dims[0], groups, product_of(x.dims) / x.dims[0] / groups});
  const Name standard = out.node("InstanceNormalization",
                                 {grouped, out.constant(ones(groups, {.dtype = x.dtype})),
                                  out.constant(zeros(groups, {.dtype = x.dtype}))},
                                 {{"epsilon", step.number("eps").real()}});
  step.give(out.formula("Add(Mul(a,b),c)",
                        {out.reshape(standard, as_stored(x.dims, order)),
                         per_channel(out, step[1], x, step.axis()),
                         per_channel(out, step[2], x, step.axis())},
                        x.dtype),
            order);
}

void write_attention(Step& step) {
  Writer& out = step.out;
  const int64_t heads = step.integer("heads");
  const bool is_packed = step.integer("packed") != 0;
  const auto by_heads = [&](int i, const AxisOrder& order) {
    Symbol x = step[is_packed ? 0 : i];
    if (const Size width = x.dims[2] / 3; is_packed)
      x = sliced(out, x, {0, 0, width * i}, {x.dims[0], x.dims[1], width});
    return out.in_order(out.reshaped(x, {x.dims[0], x.dims[1], heads, x.dims[2] / heads}), order);
  };
  const Symbol& y = step.result();
  const AxisOrder heads_first = {0, 2, 1, 3};
  Name scores = out.formula("Mul(MatMul(a,b),c)",
                            {by_heads(0, heads_first), by_heads(1, {0, 2, 3, 1}),
                             out.number(step.number("scale"), y.dtype)},
                            y.dtype);
  const bool is_biased = step.integer("biased") != 0;
  Name bias = is_biased ? out.plain(step.inputs.back()) : "";
  if (step.integer("causal") != 0) {
    const Name hidden = out.number(-std::numeric_limits<double>::infinity(), y.dtype);
    const Name all =
        out.node("Expand", {hidden, out.sizes({y.dims[1], step[is_packed ? 0 : 1].dims[1]})});
    const Name later = out.node("Trilu", {all, out.number(1, DType::i64)});
    bias = is_biased ? out.node("Add", {bias, later}) : later;
  }
  if (!bias.empty()) scores = out.node("Add", {scores, bias});
  // A query that sees no key gives zeros.
  const Name mixed = out.formula(
      is_biased ? "MatMul(Where(IsNaN(Softmax(a)),0,Softmax(a)),b)" : "MatMul(Softmax(a),b)",
      {scores, by_heads(2, heads_first)}, y.dtype);
  step.give(out.reshaped(
      {mixed, heads_first, {y.dims[0], y.dims[1], heads, y.dims[2] / heads}, y.dtype}, y.dims));
}

void write_recurrence(Step& step) {
  enum Input { x, state, weight_ih, weight_hh, bias_ih, bias_hh, lengths };
  Writer& out = step.out;
  const bool is_lstm = static_cast<detail::Cell>(step.integer("cell")) == detail::Cell::lstm;
  const auto regated = [&](Input input) {
    if (!step[input].known.defined()) step.refuse("whose weights depend on the inputs");
    const auto gates = split(transpose(step[input].values()), is_lstm ? 4 : 3);
    return unsqueeze(is_lstm ? concat({gates[0], gates[3], gates[1], gates[2]})
                             : concat({gates[1], gates[0], gates[2]}),
                     0);
  };
  const auto entry = [&](Input input) {
    const Entry& own = step[input].entry;
    return own.name.empty() ? Entry{"recurrence.weight"} : own.reordered();
  };
  const Symbol& first = step[state];
  const bool has_lengths = step[lengths].dims[0] != 0;
  std::vector inputs = {
      out.in_order(step[x], {1, 0, 2}), out.constant(regated(weight_ih), entry(weight_ih)),
      out.constant(regated(weight_hh), entry(weight_hh)),
      out.constant(concat({regated(bias_ih), regated(bias_hh)}, 1), entry(bias_ih)),
      has_lengths ? out.cast(out.plain(step[lengths]), DType::i32) : ""};
  for (int64_t part = 0; part < first.dims[0].fixed(); ++part)
    inputs.push_back(
        out.plain(sliced(out, first, {part, 0, 0}, {1, first.dims[1], first.dims[2]})));
  std::vector<Setting> settings = {
      {"hidden_size", first.dims[2].fixed()},
      {"direction", step.integer("reverse") != 0 ? "reverse" : "forward"}};
  if (!is_lstm) settings.push_back({"linear_before_reset", int64_t{1}});
  const std::vector<Name> results =
      out.nodes(is_lstm ? "LSTM" : "GRU", inputs, settings, is_lstm ? 3 : 2);
  step.give(out.node("Squeeze", {results[0], out.sizes({1})}), {1, 0, 2});
  Name last = out.node("Concat", {results.begin() + 1, results.end()}, {{"axis", int64_t{0}}});
  if (has_lengths) {
    const Name column = out.plain(out.reshaped(step[lengths], {first.dims[1], 1}));
    last = out.formula("Where(Equal(a,0),b,c)", {column, out.plain(first), last}, DType::i64);
  }
  step.give(last, plain_order(3), 1);
}

void write_cross_entropy(Step& step) {
  Writer& out = step.out;
  const Symbol& logits = step[0];
  const int64_t classes = place_of(logits.order, logits.rank() - 1);
  const Name logs =
      out.node("LogSoftmax", {out.in_order(logits, logits.order)}, {{"axis", classes}});
  Sizes dims = logits.dims;
  dims.back() = 1;
  const Name labels = out.in_order(out.reshaped(step[1], dims), logits.order);
  Name own = out.node("GatherElements", {logs, labels}, {{"axis", classes}});
  if (const Scalar smoothing = step.number("smoothing"); smoothing.real() != 0) {
    own = out.formula("Add(a,Mul(Sub(b,a),c))",
                      {own, out.node("ReduceMean", {logs, out.sizes({classes})}),
                       out.number(smoothing, logits.dtype)},
                      logits.dtype);
  }
  step.give(
      out.reshaped({out.node("Neg", {own}), logits.order, dims, logits.dtype}, step.result().dims));
}

}  // namespace

Rules layer_rules() {
  return {
      {"attention", write_attention},
      {"batch_norm", write_batch_norm},
      {"cross_entropy", write_cross_entropy},
      {"group_norm", write_group_norm},
      {"layer_norm", write_layer_norm},
      {"matmul", write_matmul},
      {"moments", write_moments},
      {"recurrence", write_recurrence},
  };
}

}  // namespace spool::exporting
