// Matrix products.
#include <algorithm>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

Tensor multiply(const Call& call, const Tensor& a, const Tensor& b) {
  return cast(matmul(as_float(a), as_float(b), {.precision = call.graph().store.precision}),
              a.dtype());
}

/// A matrix on the right leaves the other axes of `x` in whatever order they have.
Value dense(const Call& call, Value& x, const Tensor& weight, const Tensor& bias,
            Activation activation) {
  const AxisOrder order = detail::with_axis_at(x.order, x.rank() - 1, x.rank() - 1);
  return {
      linear(x.in_order(order), weight,
             {.bias = bias, .activation = activation, .precision = call.graph().store.precision}),
      order};
}

bool is_dense(const Value& x, const Value& weight) {
  return x.rank() > 0 && weight.rank() == 2 && is_floating(x.dtype());
}

Value matmul_node(Call& call) {
  if (is_dense(call[0], call[1])) return dense(call, call[0], call.plain(1), {}, Activation::none);
  return multiply(call, call.plain(0), call.plain(1));
}

Value matmul_and_bias(Call& call) {
  if (!is_dense(call[0], call[1]) || call[2].dims() != Ints(call[1].dim(1))) return {};
  const bool has_relu = call.node().parts.back().op == "Relu";
  return dense(call, call[0], call.plain(1), call.plain(2),
               has_relu ? Activation::relu : Activation::none);
}

Value gemm(Call& call) {
  const auto operand = [&](int input, const char* flag) {
    const Value& x = call[input];
    if (x.rank() < 2 || call.integer(flag, 0) == 0) return x;
    return x.transposed(detail::with_axis_at(plain_order(x.rank()), x.rank() - 1, x.rank() - 2));
  };
  Value a = operand(0, "transA");
  Value b = operand(1, "transB");
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  const Tensor c = beta == 0 ? Tensor() : call.plain(2);
  const Activation activation = call.node().activation;
  if (is_dense(a, b) && alpha == 1 &&
      (!c.defined() || (beta == 1 && c.shape() == Shape(b.dim(1))))) {
    return dense(call, a, b.plain(), c, activation);
  }
  Tensor y = as_float(multiply(call, a.plain(), b.plain())) * alpha;
  if (c.defined()) y += as_float(c) * beta;
  return cast(activation == Activation::relu ? relu(y) : y, a.dtype());
}

/// A tensor with a label for each axis. Those that "..." stands for are digits.
struct Labelled {
  Tensor values;
  std::string labels;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  bool has(char label) const { return labels.find(label) != std::string::npos; }

  Tensor in_order(std::string_view wanted) const {
    Ints permutation;
    for (const char label : wanted) permutation.push_back(axis_of(label));
    return transpose(values, permutation);
  }

  /// Takes the diagonal of a repeated label, and sums over any that is not `needed`.
  void keep_only(std::string_view needed) {
    for (int axis = values.rank() - 1; axis >= 0; --axis) {
      const int first = axis_of(labels[axis]);
      if (first == axis && needed.find(labels[axis]) != std::string::npos) continue;
      if (first != axis) {
        Ints dims = std::vector(values.rank(), 1);
        dims[first] = dims[axis] = values.dim(axis);
        const Tensor diagonal =
            eye(values.dim(axis), {.dtype = DType::boolean, .device = values.device()});
        values = where(reshape(diagonal, dims), values, 0);
      }
      values = cast(sum(values, axis), values.dtype());
      labels.erase(axis, 1);
    }
  }
};

Labelled contract(const Call& call, Labelled a, Labelled b, const std::string& needed) {
  a.keep_only(needed + b.labels);
  b.keep_only(needed + a.labels);
  std::string shared;
  std::string summed;
  std::string rows;
  std::string columns;
  for (const char label : a.labels)
    (!b.has(label) ? rows : needed.find(label) == std::string::npos ? summed : shared) += label;
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const auto dims_of = [](const Labelled& x, std::string_view labels) {
    Ints dims;
    for (const char label : labels) dims.push_back(x.values.dim(x.axis_of(label)));
    return dims;
  };
  const auto matrices = [&](const Labelled& x, const std::string& down, const std::string& across) {
    Ints dims = dims_of(x, shared);
    for (const auto& labels : {down, across}) dims.push_back(Shape(dims_of(x, labels)).numel());
    return reshape(x.in_order(shared + down + across), dims);
  };
  const Tensor product = multiply(call, matrices(a, rows, summed), matrices(b, summed, columns));
  Ints dims = std::span(product.shape().begin(), shared.size());
  for (const int64_t dim : dims_of(a, rows)) dims.push_back(dim);
  for (const int64_t dim : dims_of(b, columns)) dims.push_back(dim);
  return {reshape(product, dims), shared + rows + columns};
}

Value einsum(Call& call) {
  std::string equation(call.text("equation", ""));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const auto spelt_out = [](std::string term, int64_t count) {
    const std::size_t dots = term.find("...");
    return dots == std::string::npos
               ? term
               : term.replace(dots, 3,
                              std::string("76543210").substr(8 - std::clamp<int64_t>(count, 0, 8)));
  };
  std::vector<Labelled> terms;
  std::string all;
  std::string rest = equation.substr(0, arrow) + ',';
  int64_t most_dots = 0;
  for (int i = 0; i < call.count(); ++i) {
    const std::string term = rest.substr(0, rest.find(','));
    rest.erase(0, term.size() + 1);
    const int64_t dots = call[i].rank() + 3 - std::ssize(term);
    if (term.find("...") != std::string::npos) most_dots = std::max(most_dots, dots);
    terms.push_back({call.plain(i), spelt_out(term, dots)});
    if (std::ssize(terms[i].labels) != call[i].rank())
      refuse("term {} of its equation does not fit shape {}", i, call[i].dims());
    all += terms[i].labels;
  }
  std::string result =
      spelt_out(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), most_dots);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) result += label;
  }
  Labelled total = terms[0];
  all.erase(0, total.labels.size());
  for (int i = 1; i < call.count(); ++i)
    total = contract(call, total, terms[i], result + all.erase(0, terms[i].labels.size()));
  total.keep_only(result);
  if (!rest.empty() || !std::ranges::is_permutation(result, total.labels))
    refuse("its equation does not fit its inputs");
  return total.in_order(result);
}

}  // namespace

Operators product_operators() {
  return {
      {"Einsum", "W*", "equation!", einsum},
      {"Gemm", "WWw", "alpha beta transA transB", gemm},
      {"MatMul", "WW", "", matmul_node},
      {"linear", "W*", "", matmul_and_bias},
  };
}

}  // namespace spool::importing
