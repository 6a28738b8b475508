#include <spool/arrange.h>
#include <spool/math.h>
#include <spool/reduce.h>

#include "ops/sequence/attention.h"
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
    const Tensor places = arange(3, {.dtype = DType::i64, .device = in[0].device()});
    const Tensor lengths = is_padded ? where(places < 2, places + 2, 0) : Tensor();
    return detail::recurrence({in[0], in[1], in[2], in[3], in[4], in[5]}, lengths, options);
  };
  return {label, run, inputs};
}

OpSamples recurrent_op_samples() {
  const OpSample lstm = recurrence_sample("an LSTM", {detail::Cell::lstm}, false);
  const auto output = [lstm](const Tensor& x, const Tensor& weight) {
    const Tensor state = transpose(slice(x, {0, 0}, {3, 2}), {1, 0, 2});
    return lstm.f({x, state, cos(weight), weight, sum(weight, 0), mean(weight, 0)}).front();
  };
  return {lstm,
          recurrence_sample("a GRU in reverse, with lengths", {detail::Cell::gru, true}, true),
          {"an LSTM's gradient",
           pullback_of(output),
           {lstm.inputs[0], lstm.inputs[3], random_tensor({3, 3, 2}, 7, DType::f64)}}};
}

OpSamples attention_op_samples() {
  const auto values = [](const Shape& shape, uint64_t seed) {
    return random_tensor(shape, seed, DType::f64);
  };
  const auto padded = [](Tensor q, Tensor k, Tensor v) {
    const Tensor places = reshape(arange(6, {.device = q.device()}), {2, 3});
    const Tensor padding = logical_or(equal(places, 1), places >= 3);
    return scaled_dot_product_attention(q, k, v, {.key_is_padding = padding, .heads = 2});
  };
  const auto biased = [](Tensor q, Tensor kv, Tensor bias) {
    return scaled_dot_product_attention(q, kv, kv, {.causal = true, .score_bias = bias});
  };
  const auto dropped = [](Tensor qkv) {
    return detail::packed_attention(
        qkv, {.causal = true, .heads = 2, .dropout = 0.3, .generator = Generator(1)});
  };
  const Tensor qkv = values({2, 3, 12}, 1);
  return {
      {"attention with padding",
       padded,
       {values({2, 2, 4}, 1), values({2, 3, 4}, 2), values({2, 3, 2}, 3)}},
      {"attention with no mask",
       [](Tensor q, Tensor kv) { return scaled_dot_product_attention(q, kv, kv, {.heads = 2}); },
       {values({2, 2, 4}, 1), values({2, 3, 4}, 2)}},
      {"attention with a bias",
       biased,
       {values({2, 3, 2}, 1), values({2, 3, 2}, 2), values({3, 3}, 3)}},
      {"packed attention with dropout", dropped, {qkv}},
      {"gradient of attention", pullback_of(dropped), {qkv, values({2, 3, 4}, 2)}},
  };
}

}  // namespace

OpSamples sequence_op_samples() {
  OpSamples samples = recurrent_op_samples();
  for (const OpSample& sample : attention_op_samples()) samples.push_back(sample);
  return samples;
}

}  // namespace spool::testing
