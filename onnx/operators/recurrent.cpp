// LSTM, GRU and RNN. The forms that PyTorch has run in Spool's fused op, and the rest step by step.
#include "ops/sequence/recurrent.h"

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

enum Input {
  sequence,
  input_weights,
  hidden_weights,
  biases,
  lengths,
  first_hidden,
  first_cell,
  peepholes
};

/// One direction of a layer, with the batch first and the gates in ONNX's order.
struct Direction {
  Tensor x;
  /// Hidden values, and for an LSTM then the cell's, each [N, width].
  std::vector<Tensor> state;
  /// For the input and for the hidden values: weights [gates * width, in], and biases.
  std::array<Tensor, 2> weights;
  std::array<Tensor, 2> shifts;
  Tensor peeps;
  Tensor counts;
  bool reverse;
};

/// Gives the output [N, T, width], and leaves the last state.
Tensor run_fused(const Call& call, Direction& layer, detail::Cell cell) {
  const auto regated = [&](const Tensor& values) {
    const std::vector<Tensor> gates = split(values, detail::gate_count(cell));
    return transpose(cell == detail::Cell::lstm ? concat({gates[0], gates[2], gates[3], gates[1]})
                                                : concat({gates[1], gates[0], gates[2]}));
  };
  const auto [y, last] = detail::recurrence(
      {layer.x, stack(layer.state), regated(layer.weights[0]), regated(layer.weights[1]),
       regated(layer.shifts[0]), regated(layer.shifts[1])},
      layer.counts, {cell, layer.reverse, call.graph().store.precision});
  layer.state = split(last, last.dim(0));
  for (Tensor& part : layer.state) part = squeeze(part, 0);
  return y;
}

std::vector<Tensor> next_state(const Call& call, const Direction& layer, const Tensor& from_input,
                               const Tensor& hidden_weight, bool uses_relu) {
  const Tensor& h = layer.state[0];
  const Tensor from_hidden = linear(h, hidden_weight, {.bias = layer.shifts[1]});
  if (call.node().op == "RNN")
    return {uses_relu ? relu(from_input + from_hidden) : tanh(from_input + from_hidden)};
  if (call.node().op == "GRU") {
    const std::vector<Tensor> gates = split(sigmoid(from_input + from_hidden), 3, 1);
    const Tensor after_reset = linear(gates[1] * h, hidden_weight, {.bias = layer.shifts[1]});
    const Tensor candidate = tanh(split(from_input + after_reset, 3, 1)[2]);
    return {candidate + gates[0] * (h - candidate)};
  }
  const std::vector<Tensor> gates = split(from_input + from_hidden, 4, 1);
  const std::vector<Tensor> peeps = split(layer.peeps, 3);
  const auto gate = [&](int i, const Tensor& cell) { return sigmoid(gates[i] + peeps[i] * cell); };
  const Tensor& old = layer.state[1];
  const Tensor cell = gate(2, old) * old + gate(0, old) * tanh(gates[3]);
  return {gate(1, cell) * tanh(cell), cell};
}

Tensor run_steps(const Call& call, Direction& layer, bool uses_relu) {
  const int64_t steps = layer.x.dim(1);
  const Tensor hidden_weight = transpose(layer.weights[1]);
  std::vector<Tensor> values =
      split(linear(layer.x, transpose(layer.weights[0]), {.bias = layer.shifts[0]}), steps, 1);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = layer.reverse ? steps - 1 - i : i;
    std::vector<Tensor> next =
        next_state(call, layer, squeeze(values[t], 1), hidden_weight, uses_relu);
    values[t] = next[0];
    if (layer.counts.defined()) {
      const Tensor is_real = unsqueeze(layer.counts > t, 1);
      values[t] = where(is_real, next[0], 0);
      for (std::size_t part = 0; part < next.size(); ++part)
        next[part] = where(is_real, next[part], layer.state[part]);
    }
    layer.state = std::move(next);
  }
  return stack(values, 1);
}

Value recur(Call& call) {
  const std::string& op = call.node().op;
  const int64_t gates = op == "LSTM" ? 4 : op == "GRU" ? 3 : 1;
  const bool is_batch_first = call.integer("layout", 0) != 0;
  const std::string_view direction = call.text("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const AxisOrder swapped = {1, 0, 2};
  if (call[sequence].rank() != 3) refuse("input {} must have rank 3", call[sequence].dims());
  const Tensor x = call[sequence].in_order(is_batch_first ? plain_order(3) : swapped);
  const int64_t width = call[hidden_weights].dim(-1);
  // The fused op trusts its caller with all of these.
  const auto each_direction = [&](Input input, const Ints& dims) {
    Value given = call.has(input) ? call[input] : filled_like(x, dims, 0);
    if (call.has(input) && is_batch_first && given.rank() == 3 && input >= first_hidden)
      given = given.transposed(swapped);
    if (given.dims() != dims || given.dtype() != x.dtype())
      refuse("input {} is {}{}, but must be {}{}", +input, given.dtype(), given.dims(), x.dtype(),
             dims);
    std::vector<Tensor> parts = split(given.plain(), directions);
    for (Tensor& part : parts) part = squeeze(part, 0);
    return parts;
  };
  const auto w = each_direction(input_weights, {directions, gates * width, x.dim(2)});
  const auto r = each_direction(hidden_weights, {directions, gates * width, width});
  const auto b = each_direction(biases, {directions, 2 * gates * width});
  const auto p = each_direction(peepholes, {directions, 3 * width});
  std::vector<std::vector<Tensor>> states = {
      each_direction(first_hidden, {directions, x.dim(0), width})};
  if (op == "LSTM") states.push_back(each_direction(first_cell, {directions, x.dim(0), width}));
  Tensor counts = call.plain(lengths);
  if (counts.defined())
    counts = take(count_to(x.dim(1) + 1, call.device()), reshape(counts, x.dim(0)));
  if (!is_floating(x.dtype()) || width == 0) refuse("it needs floats, and a width above 0");
  const bool is_fused = op == "LSTM" ? !call.has(peepholes)
                                     : op == "GRU" && call.integer("linear_before_reset", 0) != 0;
  const std::vector<std::string>& activations = call.node().attribute("activations").texts;
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < directions; ++i) {
    const std::vector<Tensor> shifts = split(b[i], 2);
    Direction layer = {x,
                       {},
                       {w[i], r[i]},
                       {shifts[0], shifts[1]},
                       p[i],
                       counts,
                       i == 1 || direction == "reverse"};
    for (const std::vector<Tensor>& part : states) layer.state.push_back(part[i]);
    outputs.push_back(
        is_fused ? run_fused(call, layer, op == "LSTM" ? detail::Cell::lstm : detail::Cell::gru)
                 : run_steps(call, layer, i < std::ssize(activations) && activations[i] == "Relu"));
    for (std::size_t part = 0; part < states.size(); ++part) states[part][i] = layer.state[part];
  }
  for (int part = 0; part < std::ssize(states); ++part)
    call.give(1 + part, {stack(states[part]), is_batch_first ? swapped : plain_order(3)});
  return {stack(outputs, 2), is_batch_first ? plain_order(4) : AxisOrder(2, 0, 1, 3)};
}

}  // namespace

Operators recurrent_operators() {
#define SPOOL_RECURRENT "direction=forward|reverse|bidirectional hidden_size layout "
  return {
      {"GRU", "DWWwid", SPOOL_RECURRENT "activations linear_before_reset", recur, 2},
      {"LSTM", "DWWwiddw", SPOOL_RECURRENT "activations input_forget=0", recur, 3},
      {"RNN", "DWWwid", SPOOL_RECURRENT "activations=Tanh|Relu", recur, 2},
  };
#undef SPOOL_RECURRENT
}

}  // namespace spool::importing
