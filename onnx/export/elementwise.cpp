// Ops on each element and along axes, which take their inputs in whatever order those lie.
#include "onnx/export/rule.h"

namespace spool::exporting {
namespace {

/// The letters are the op's inputs, and then its `attributes`.
Rule by_formula(std::string_view text, const std::vector<const char*>& attributes = {}) {
  return [=](Step& step) {
    const AxisOrder order = step.shared_order();
    const DType dtype = step.inputs.back().dtype;
    std::vector<Name> operands;
    for (const Symbol& x : step.inputs) {
      const bool is_condition = step.name == "where" && operands.empty();
      const Name name = step.out.aligned(x, order);
      operands.push_back(is_condition ? name : step.widened(name, dtype));
    }
    for (const char* attribute : attributes)
      operands.push_back(step.widened(step.out.number(step.number(attribute), dtype), dtype));
    const DType wide = size_of(dtype) == 1 ? DType::i32 : dtype;
    const Name y = step.out.formula(text, operands, wide);
    const bool compares = step.result().dtype == DType::boolean && step.name != "where";
    step.give(compares ? y : step.narrowed(y, dtype), order);
    pass_columns_on(step, by_formula(text, attributes));
  };
}

void write_relu(Step& step) {
  by_formula(is_floating(step[0].dtype) ? "Relu(a)" : "Max(a,0)")(step);
}

void write_leaky_relu(Step& step) {
  if (step[0].name != step[1].name || step[0].is_constant() || step[0].with_columns)
    return by_formula("Where(LessOrEqual(b,0),Mul(a,c),a)", {"slope"})(step);
  step.give(step[0].like(
      step.out.node("LeakyRelu", {step[0].name}, {{"alpha", step.number("slope").real()}})));
}

void write_cast(Step& step) {
  if (step[0].dtype == step.result().dtype) return step.give(step[0]);
  step.give(step.out.cast(step.out.in_order(step[0], step[0].order), step.result().dtype),
            step[0].order);
}

Rule by_reduction(const char* op) {
  return [op](Step& step) {
    const Symbol& x = step[0];
    const Ints axes = step.integers("axes");
    const bool is_sum = step.name == "sum" && x.dtype != step.result().dtype;
    Name y = step.out.in_order(x, x.order);
    y = is_sum ? step.out.cast(y, step.result().dtype) : step.widened(y, x.dtype);
    const int64_t keeps = step.integer("keepdims");
    if (!axes.empty()) {
      y = step.out.node(op, {y, step.out.sizes(sizes_of(detail::places_of(x.order, axes)))},
                        {{"keepdims", keeps}});
    }
    step.give(step.narrowed(y, x.dtype),
              keeps != 0 ? x.order : detail::without_axes(x.order, axes));
  };
}

Rule by_winner(const char* op) {
  return [op](Step& step) {
    const Symbol& x = step[0];
    const int64_t keeps = step.integer("keepdims");
    step.give(step.out.node(op, {step.widened(step.out.in_order(x, x.order), x.dtype)},
                            {{"axis", place_of(x.order, step.axis())}, {"keepdims", keeps}}),
              keeps != 0 ? x.order : detail::without_axes(x.order, step.axis()));
  };
}

Rule along_axis(const char* op) {
  return [op](Step& step) {
    const Symbol& x = step[0];
    step.give(step.out.node(op, {step.out.in_order(x, x.order)},
                            {{"axis", place_of(x.order, step.axis())}}),
              x.order);
  };
}

void write_cumsum(Step& step) {
  const Symbol& x = step[0];
  step.give(step.out.node("CumSum",
                          {step.out.in_order(x, x.order),
                           step.out.number(place_of(x.order, step.axis()), DType::i64)},
                          {{"reverse", step.integer("reverse")}}),
            x.order);
}

void write_argsort(Step& step) {
  const Symbol& x = step[0];
  const Name values = step.widened(step.out.in_order(x, x.order), x.dtype);
  step.give(step.out.nodes(
                "TopK", {values, step.out.sizes(step.sizes("count"))},
                {{"axis", place_of(x.order, step.axis())}, {"largest", step.integer("descending")}},
                2)[1],
            x.order);
}

}  // namespace

Rules elementwise_rules() {
  const Rule same = [](Step& step) { step.give(step[0]); };
  return {
      {"abs", by_formula("Abs(a)")},
      {"accumulate", by_formula("Add(a,b)")},
      {"acos", by_formula("Acos(a)")},
      {"add", by_formula("Add(a,b)")},
      {"argmax", by_winner("ArgMax")},
      {"argmin", by_winner("ArgMin")},
      {"argsort", write_argsort},
      {"asin", by_formula("Asin(a)")},
      {"atan", by_formula("Atan(a)")},
      // 1 / x has the sign of a 0 too.
      {"atan2",
       by_formula("Add(Where(Equal(a,0),a,Atan(Div(a,b))),Where(Less(Add(b,Div(1,b)),0),"
                  "Where(Less(Add(a,Div(1,a)),0),-3.141592653589793,3.141592653589793),0))")},
      {"cast", write_cast},
      {"ceil", by_formula("Ceil(a)")},
      {"clamp", by_formula("Clip(a,b,c)", {"low", "high"})},
      {"cos", by_formula("Cos(a)")},
      {"cumsum", write_cumsum},
      {"div", by_formula("Div(a,b)")},
      {"div_or_zero", by_formula("Where(Equal(a,0),0,Div(a,b))")},
      {"equal", by_formula("Equal(a,b)")},
      {"erf", by_formula("Erf(a)")},
      {"exp", by_formula("Exp(a)")},
      // These two keep their accuracy near 0.
      {"expm1", by_formula("Mul(Tanh(Mul(a,0.5)),Add(Exp(a),1))")},
      {"log1p", by_formula("Add(Log(Add(a,1)),Where(Less(Abs(a),0.5),"
                           "Div(Sub(a,Sub(Max(Add(a,1),0),1)),Add(a,1)),0))")},
      {"floor", by_formula("Floor(a)")},
      {"gelu", by_formula("Gelu(a)")},
      {"identity", same},
      {"is_finite", by_formula("Not(Or(IsNaN(a),IsInf(a)))")},
      {"is_nan", by_formula("IsNaN(a)")},
      {"leaky_relu", write_leaky_relu},
      {"less", by_formula("Less(a,b)")},
      {"less_equal", by_formula("LessOrEqual(a,b)")},
      {"log", by_formula("Log(a)")},
      {"log_softmax", along_axis("LogSoftmax")},
      {"masked_mul", by_formula("Where(Or(Equal(a,0),Equal(b,0)),0,Mul(a,b))")},
      {"max", by_reduction("ReduceMax")},
      {"maximum", by_formula("Max(a,b)")},
      {"mean", by_reduction("ReduceMean")},
      {"min", by_reduction("ReduceMin")},
      {"minimum", by_formula("Min(a,b)")},
      {"mul", by_formula("Mul(a,b)")},
      {"mul_or_zero", by_formula("Where(Equal(a,0),0,Mul(a,b))")},
      {"neg", by_formula("Neg(a)")},
      {"not_equal", by_formula("Not(Equal(a,b))")},
      {"pow", by_formula("Pow(a,b)")},
      {"relu", write_relu},
      {"relu_grad", by_formula("Where(LessOrEqual(b,0),0,a)")},
      {"round", by_formula("Round(a)")},
      {"sigmoid", by_formula("Sigmoid(a)")},
      {"sigmoid_grad", by_formula("Mul(Mul(a,b),Sub(1,b))")},
      {"sign", by_formula("Sign(a)")},
      {"silu", by_formula("Mul(a,Sigmoid(a))")},
      {"sin", by_formula("Sin(a)")},
      {"softmax", along_axis("Softmax")},
      {"softplus", by_formula("Softplus(a)")},
      {"sqrt", by_formula("Sqrt(a)")},
      {"sub", by_formula("Sub(a,b)")},
      {"sum", by_reduction("ReduceSum")},
      {"tan", by_formula("Tan(a)")},
      {"tanh", by_formula("Tanh(a)")},
      {"tanh_grad", by_formula("Mul(a,Sub(1,Mul(b,b)))")},
      {"to", same},
      {"where", by_formula("Where(a,b,c)")},
  };
}

}  // namespace spool::exporting
