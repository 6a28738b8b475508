#include <spool/math.h>

#include "ops/sequence/recurrent.h"
#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

/// Three samples of three steps, with two features and a width of two.
OpSample recurrence_sample(const std::string& label, const detail::RecurrenceOptions& options,
                           bool is_padded) {
  const int64_t gates = 2 * gate_count(options.cell);
  std::vector<Tensor> inputs;
  for (const Shape& shape : {Shape{3, 3, 2}, Shape{state_parts(options.cell), 3, 2},
                             Shape{2, gates}, Shape{2, gates}, Shape(gates), Shape(gates)}) {
    inputs.push_back(random_tensor(shape, inputs.size() + 1, DType::f64));
  }
  const auto run = [=](const std::vector<Tensor>& in) {
    const Tensor lengths = is_padded ? to(tensor<int64_t>({2, 3, 0}), in[0].device()) : Tensor();
    return detail::recurrence({in[0], in[1], in[2], in[3], in[4], in[5]}, lengths, options);
  };
  return {label, run, inputs};
}

}  // namespace

OpSamples recurrent_op_samples() {
  const OpSample lstm = recurrence_sample("an LSTM", {detail::Cell::lstm}, false);
  const auto output = [lstm](const Tensor& x, const Tensor& hidden_weight) {
    std::vector<Tensor> inputs = lstm.inputs;
    for (Tensor& input : inputs) input = to(cast(input, x.dtype()), x.device());
    inputs[0] = x;
    inputs[3] = hidden_weight;
    return lstm.f(inputs).front();
  };
  return {lstm,
          recurrence_sample("a GRU in reverse, with lengths", {detail::Cell::gru, true}, true),
          {"an LSTM's gradient",
           pullback_of(output),
           {lstm.inputs[0], lstm.inputs[3], random_tensor({3, 3, 2}, 7, DType::f64)}}};
}

}  // namespace spool::testing
