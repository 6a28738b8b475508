#include "bench/workload.h"

namespace bench {
namespace {

struct Call {
  Function f;
  std::vector<Shape> shapes;
};

Padding padding_of(const Spec& spec) {
  if (spec.has("padding") && !spec.has_text("padding")) return Margins(spec.ints("padding"));
  const std::string name = spec.text("padding", "valid");
  if (name == "same") return Padding::same;
  if (name == "valid") return Padding::valid;
  throw Error("padding", "is \"" + name + "\", but must be same, valid or a number");
}

Layout layout_of(const Spec& spec) {
  const int rank = spec.ints("input").size();
  return spec.text("layout", rank == 3 ? "NWC" : rank == 5 ? "NDHWC" : "NHWC");
}

PoolOptions pool_options(const Spec& spec) {
  return {.window = spec.ints("window"),
          .strides = spec.ints("stride", {}),
          .dilations = spec.ints("dilation", 1),
          .padding = padding_of(spec),
          .layout = layout_of(spec)};
}

template <class Options>
Options conv_options(const Spec& spec, Precision precision) {
  return {.strides = spec.ints("stride", 1),
          .dilations = spec.ints("dilation", 1),
          .padding = padding_of(spec),
          .layout = layout_of(spec),
          .groups = spec.ints("groups", 1)[0],
          .precision = precision};
}

Tensor ten_elementwise_ops(const Tensor& x) {
  const Tensor y = relu(sigmoid(1.5 * x + 0.5) * tanh(x) + 0.1);
  return y * y - 0.5 * x;
}

Call call_of(const Spec& spec, Precision precision) {
  using T = const Tensor&;
  const std::string op = spec.text("op");
  const Shape input = spec.ints("input");
  const auto unary = [&](Function f) { return Call{f, {input}}; };
  const auto binary = [&](Function f) { return Call{f, {input, spec.ints("filter")}}; };
  const auto norm = [&](Function f) { return Call{f, {input, input[-1], input[-1]}}; };

  if (op == "max_pool") return unary([o = pool_options(spec)](T x) { return max_pool(x, o); });
  if (op == "avg_pool") return unary([o = pool_options(spec)](T x) { return avg_pool(x, o); });
  if (op == "batch_to_space") {
    const Ints sizes = spec.ints("block");
    const BlockShape block =
        sizes.size() == 1 && input.rank() == 4 ? BlockShape(sizes[0]) : BlockShape(sizes);
    return unary([block](T x) { return batch_to_space(x, block); });
  }
  if (op == "conv") {
    return binary(
        [o = conv_options<ConvOptions>(spec, precision)](T x, T w) { return conv(x, w, o); });
  }
  if (op == "conv_transpose") {
    const auto o = conv_options<ConvTransposeOptions>(spec, precision);
    return binary([o](T x, T w) { return conv_transpose(x, w, o); });
  }
  if (op == "matmul")
    return binary([=](T a, T b) { return matmul(a, b, {.precision = precision}); });
  if (op == "add") return binary([](T a, T b) { return a + b; });
  if (op == "mul") return binary([](T a, T b) { return a * b; });
  if (op == "maximum") return binary([](T a, T b) { return maximum(a, b); });
  if (op == "less") return binary([](T a, T b) { return a < b; });
  if (op == "logical_and") return binary(logical_and);
  if (op == "cast") return unary([to = spec.dtype("to")](T x) { return cast(x, to); });
  if (op == "pow") return unary([n = spec.ints("exponent")[0]](T x) { return pow(x, n); });
  if (op == "transpose") return unary([a = spec.ints("axes")](T x) { return transpose(x, a); });
  if (op == "sum") return unary([a = spec.ints("axes")](T x) { return sum(x, a); });
  if (op == "mean") return unary([a = spec.ints("axes")](T x) { return mean(x, a); });
  if (op == "max") return unary([a = spec.ints("axes")](T x) { return max(x, a); });
  if (op == "softmax") return unary([](T x) { return softmax(x); });
  if (op == "relu") return unary(relu);
  if (op == "tanh") return unary([](T x) { return tanh(x); });
  if (op == "sin") return unary([](T x) { return sin(x); });
  if (op == "exp") return unary([](T x) { return exp(x); });
  if (op == "gelu") return unary(gelu);
  if (op == "elementwise") return unary(ten_elementwise_ops);
  if (op == "batch_norm") return norm([](T x, T w, T b) { return batch_norm(x, w, b); });
  if (op == "layer_norm") return norm([](T x, T w, T b) { return layer_norm(x, w, b); });
  throw Error("op", "\"" + op + "\" is unknown; docs/performance.md lists the ops");
}

/// The forward pass and each gradient take one multiply-add for each term.
double flops_of(const Spec& spec, const std::vector<Tensor>& inputs, const Tensor& output) {
  const std::string op = spec.text("op");
  const auto terms = [&](const Tensor& wide) {
    return static_cast<double>(wide.numel()) * inputs[1].numel() / inputs[1].dim(-1);
  };
  if (op == "conv") return 6 * terms(output);
  if (op == "conv_transpose") return 6 * terms(inputs[0]);
  if (op == "matmul") return 6.0 * output.numel() * inputs[0].dim(-1);
  return 0;
}

/// Each input, output, cotangent and gradient crosses once, and a product rereads its operands.
double bytes_of(const std::vector<Tensor>& inputs, const Tensor& output, bool is_product) {
  double elements = 2.0 * output.numel();
  for (const Tensor& input : inputs) elements += (is_product ? 3.0 : 2.0) * input.numel();
  return elements * size_of(output.dtype());
}

/// Normal numbers, integers from 0 to 255, or fair coins.
Tensor random_input(const Generator& random, const Shape& shape, const TensorOptions& options) {
  if (is_floating(options.dtype)) return random.normal(shape, 0, 1, options);
  const int64_t end = options.dtype == DType::boolean ? 2 : 256;
  return cast(random.integers(shape, 0, end, {.device = options.device}), options.dtype);
}

Function value_then_gradients(const Function& f, const Tensor& cotangent = {}) {
  return [step = value_and_grad(f, cotangent)](const std::vector<Tensor>& inputs) {
    auto [value, results] = step(inputs);
    results.insert(results.begin(), value);
    return results;
  };
}

}  // namespace

Workload op_workload(const Spec& spec, const TensorOptions& options, Precision precision) {
  const auto [f, shapes] = call_of(spec, precision);
  const Generator random(1);
  TensorMap named;
  std::vector<Tensor> inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back(random_input(random, shape, options));
    named["input" + std::to_string(inputs.size() - 1)] = inputs.back();
  }
  const Tensor output = f(inputs).front();
  if (!is_floating(options.dtype) || output.dtype() != options.dtype) {
    double bytes = output.numel() * size_of(output.dtype());
    for (const Tensor& input : inputs) bytes += input.numel() * size_of(input.dtype());
    return {.step = f, .arguments = inputs, .inputs = named, .bytes = bytes};
  }
  const Tensor cotangent = random.normal(output.shape(), 0, 1, options);
  named["cotangent"] = cotangent;
  const double flops = flops_of(spec, inputs, output);
  return {.step = value_then_gradients(f, cotangent),
          .arguments = inputs,
          .inputs = named,
          .is_compiled = spec.text("op") == "elementwise",
          .flops = flops,
          .bytes = bytes_of(inputs, output, flops > 0)};
}

Workload chain_workload(const Spec& spec, const TensorOptions& options) {
  const Tensor start = full({1}, 0.3, options);
  const Tensor a = full({1}, 0.5, options);
  const auto chain = [a, steps = spec.ints("steps")[0]](const Tensor& x) {
    Tensor y = x;
    for (int64_t step = 0; step < steps; ++step) y = tanh(y * a + x);
    return y;
  };
  return {.step = value_then_gradients(chain),
          .arguments = {start},
          .inputs = {{"x", start}, {"a", a}}};
}

}  // namespace bench
