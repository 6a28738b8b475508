// A recurrence is a loop of ordinary ops. On the CPU, it and its gradient have a kernel each.
#include "ops/sequence/recurrent.h"

#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/transforms.h>

#include "autograd/op/exact_products.h"
#include "autograd/tape/sweep.h"
#include "devices/shortcuts.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool::detail {
namespace {

/// `from_input` and `from_hidden` are the two products, with their biases.
std::vector<Tensor> lstm_step(const Tensor& from_input, Tensor from_hidden,
                              const std::vector<Tensor>& state) {
  const std::vector<Tensor> gates = split(std::move(from_hidden) + from_input, 4, 1);
  const Tensor cell = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(cell), cell};
}

std::vector<Tensor> gru_step(const Tensor& from_input, const Tensor& from_hidden,
                             const std::vector<Tensor>& state) {
  const std::vector<Tensor> a = split(from_input, 3, 1);
  const std::vector<Tensor> b = split(from_hidden, 3, 1);
  const Tensor candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]);
  return {candidate + sigmoid(a[1] + b[1]) * (state[0] - candidate)};
}

/// The parts of `x` along its first axis. One op makes them all, so one op joins their gradients.
std::vector<Tensor> unstacked(const Tensor& x) {
  return split(reshape(x, {x.dim(0) * x.dim(1), x.dim(2)}), x.dim(0));
}

/// [N, T, 1] for `x` [N, T, in]: true within each sample's length.
Tensor real_steps(const Tensor& x, const Tensor& lengths) {
  const Tensor steps = arange(x.dim(1), {.dtype = DType::i64, .device = x.device()});
  return unsqueeze(steps, 1) < reshape(lengths, {x.dim(0), 1, 1});
}

/// What the recurrence and its gradient share.
struct RecurrenceRule : RecurrenceOptions {
  /// The gradient has the last three too. `lengths` is empty if every sample has all steps.
  enum Input { x, state, weight_ih, weight_hh, bias_ih, bias_hh, lengths, dy, dlast, trace };

  kernels::RecurrenceInputs kernel_inputs(Inputs in) const {
    return {in[x].dtype(),
            cell,
            reverse,
            ExactProducts::granted(precision, in[x].dtype()),
            in[x].dim(0),
            in[x].dim(1),
            in[x].dim(2),
            in[state].dim(2),
            {data_of(in[x]), data_of(in[state]), data_of(in[weight_ih]), data_of(in[weight_hh]),
             data_of(in[bias_ih]), data_of(in[bias_hh])},
            in[lengths].numel() > 0 ? static_cast<const int64_t*>(data_of(in[lengths])) : nullptr};
  }

  std::vector<Tensor> as_loop(Inputs in) const {
    const Ints swap_first = {1, 0, 2};
    const int64_t steps = in[x].dim(1);
    const Tensor real = in[lengths].numel() > 0 ? real_steps(in[x], in[lengths]) : Tensor();
    std::vector<Tensor> is_real;
    if (real.defined()) is_real = unstacked(transpose(real, swap_first));
    const std::vector<Tensor> from_input =
        unstacked(linear(transpose(in[x], swap_first), in[weight_ih],
                         {.bias = in[bias_ih], .precision = precision}));
    std::vector<Tensor> parts = unstacked(in[state]);
    std::vector<Tensor> hidden(steps);
    for (int64_t count = 0; count < steps; ++count) {
      const int64_t t = reverse ? steps - 1 - count : count;
      Tensor from_hidden = linear(parts[0], in[weight_hh], {.bias = in[bias_hh]});
      const std::vector<Tensor> next = cell == Cell::lstm
                                           ? lstm_step(from_input[t], std::move(from_hidden), parts)
                                           : gru_step(from_input[t], from_hidden, parts);
      for (std::size_t i = 0; i < parts.size(); ++i) {
        parts[i] = real.defined() ? where(is_real[t], next[i], parts[i]) : next[i];
      }
      hidden[t] = next[0];
    }
    const Tensor y = reshape(concat(hidden, 1), {in[x].dim(0), steps, in[state].dim(2)});
    return {real.defined() ? where(real, y, 0) : y, stack(parts)};
  }
};

/// Gives the gradient of each floating operand, or an empty tensor where its bit is not `wanted`.
/// The trace follows from the other inputs, and its own gradient works from those alone.
struct RecurrenceGradOp {
  static constexpr const char* name = "recurrence_grad";
  using enum RecurrenceRule::Input;
  RecurrenceRule rule;
  unsigned wanted;
  SPOOL_ATTRIBUTES(rule, wanted);

  bool gives(int input) const { return (wanted >> input & 1U) != 0; }

  std::array<TensorSpec, lengths> infer(Inputs in) const {
    std::array<TensorSpec, lengths> specs;
    for (int i = 0; i < lengths; ++i) {
      specs[i] = with_shape(in[i].spec(), gives(i) ? in[i].shape() : Shape(0));
    }
    return specs;
  }

  void forward(Forward& call) const {
    const Inputs in = inputs_of(call);
    const auto to = [&](int input) { return gives(input) ? call.output_data(input) : nullptr; };
    const kernels::RecurrenceGrad grad{
        rule.kernel_inputs(in),
        data_of(in[dy]),
        data_of(in[dlast]),
        data_of(in[trace]),
        {to(x), to(state), to(weight_ih), to(weight_hh), to(bias_ih), to(bias_hh)}};
    if (kernels::try_launch(call.device(), grad)) return;
    const std::vector<Tensor> gradients = plain(in);
    for (int i = 0; i < lengths; ++i) call.set_output(i, gradients[i]);
  }

  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    backward_through(call, [&](const std::vector<Tensor>& in) { return plain(in); });
  }

  std::vector<Tensor> plain(Inputs in) const {
    const auto loop = [&](const std::vector<Tensor>& at) { return rule.as_loop(at); };
    const Function pullback = vjp(loop, std::vector(in.begin(), in.begin() + dy)).second;
    std::vector<Tensor> gradients = pullback(std::vector{in[dy], in[dlast]});
    for (int i = 0; i < lengths; ++i) {
      if (!gives(i)) gradients[i] = zeros(0, {.dtype = in[i].dtype(), .device = in[i].device()});
    }
    return gradients;
  }
};

/// Gives y, the last state, and a trace for the gradient's kernel. That is declared as bytes, since
/// it is no value to differentiate.
struct RecurrenceOp : RecurrenceRule {
  static constexpr const char* name = "recurrence";

  std::array<TensorSpec, 3> infer(Inputs in) const {
    const int64_t width = in[state].dim(2);
    const int64_t step_bytes = trace_parts(cell) * width * size_of(in[x].dtype());
    return {with_shape(in[x].spec(), {in[x].dim(0), in[x].dim(1), width}), in[state].spec(),
            TensorSpec{{in[x].dim(0) * in[x].dim(1) * step_bytes}, DType::u8, in[x].device()}};
  }

  void forward(Forward& call) const {
    const kernels::Recurrence kernel{kernel_inputs(inputs_of(call)), call.output_data(0),
                                     call.output_data(1), call.output_data(2)};
    if (kernels::try_launch(call.device(), kernel)) return;
    const std::vector<Tensor> results = as_loop(inputs_of(call));
    for (const int i : {0, 1}) call.set_output(i, results[i]);
    // These bytes read as NaN, so the gradient's kernel declines too.
    fill_output(call, 0xFF, 2);
  }

  void save(Save& call) const {
    call.all_inputs();
    call.output(2);
  }

  void backward(Backward& call) const {
    RecurrenceGradOp grad{*this, 0};
    std::vector<Tensor> in;
    for (int i = 0; i < dy; ++i) {
      in.push_back(call.input(i));
      if (call.wants(i)) grad.wanted |= 1U << i;
    }
    in.insert(in.end(), {call.take_grad(0), call.take_grad(1), call.output(2)});
    auto gradients = apply_op(grad, std::move(in));
    for (int i = 0; i < lengths; ++i) call.add_gradient(i, std::move(gradients[i]));
  }
};

}  // namespace

OpTypes recurrent_ops() { return op_types<RecurrenceOp, RecurrenceGradOp>(); }

std::array<Tensor, 2> recurrence(const kernels::RecurrenceOperands<Tensor>& operands,
                                 const Tensor& lengths, const RecurrenceOptions& options) {
  const auto& [x, state, weight_ih, weight_hh, bias_ih, bias_hh] = operands;
  const TensorOptions integers = {.dtype = DType::i64, .device = x.device()};
  if (x.dim(1) == 0) {
    // A step of padding gives the weights their gradient of zero.
    auto padded = operands;
    padded.x = pad(x, {{0, 0}, {0, 1}, {0, 0}});
    const auto [y, last] = recurrence(padded, zeros(x.dim(0), integers), options);
    return {slice(y, {0, 0}, {x.dim(0), 0}), last};
  }
  std::vector in = {x, state, weight_ih, weight_hh, bias_ih, bias_hh, lengths};
  if (lengths.defined()) {
    // Products cover the padding too, whatever it holds.
    in.front() = where(real_steps(x, lengths), x, 0);
  } else {
    in.back() = zeros(0, integers);
  }
  const RecurrenceOp op{{options}};
  if (x.device().is_cpu() && x.numel() > 0) {
    const auto results = apply_op(op, std::move(in));
    return {results[0], results[1]};
  }
  const std::vector<Tensor> results = op.as_loop(in);
  return {results[0], results[1]};
}

}  // namespace spool::detail
