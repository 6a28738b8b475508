#include <spool/math.h>

#include "ops/sequence/attention.h"
#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {

OpSamples attention_op_samples() {
  const auto values = [](const Shape& shape, uint64_t seed) {
    return random_tensor(shape, seed, DType::f64);
  };
  const auto padded = [](Tensor q, Tensor k, Tensor v) {
    const Tensor padding = tensor<bool>({false, true, false, true, true, true}, {2, 3});
    return scaled_dot_product_attention(q, k, v,
                                        {.key_is_padding = to(padding, q.device()), .heads = 2});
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
      {"attention with a bias",
       biased,
       {values({2, 3, 2}, 1), values({2, 3, 2}, 2), values({3, 3}, 3)}},
      {"packed attention with dropout", dropped, {qkv}},
      {"gradient of attention", pullback_of(dropped), {qkv, values({2, 3, 4}, 2)}},
  };
}

}  // namespace spool::testing
