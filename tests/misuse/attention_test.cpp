// Attention, with hostile arguments.
#include "tests/misuse/sweep.h"

namespace spool::testing::hostile_attention {
namespace {

Tensor bools(Arguments& a, const Shape& shape) {
  const Tensor given = a.bias(shape);
  return given.defined() && given.dtype() == DType::f32 ? given > 0 : given;
}

Tensor function(Arguments& a) {
  return scaled_dot_product_attention(a.floats({2, 3, 4}), a.floats({2, 5, 4}), a.floats({2, 5, 6}),
                                      {.causal = a.flag(),
                                       .key_is_padding = bools(a, {2, 5}),
                                       .may_attend = bools(a, {3, 5}),
                                       .score_bias = a.bias({1, 2, 3, 5}),
                                       .heads = a.size(2),
                                       .scale = a.setting(0.5),
                                       .dropout = a.setting(0.25),
                                       .generator = Generator(1)});
}

MultiHeadAttention made(Arguments& a, int64_t key_width) {
  return {ParameterStore().root() / "attention",
          a.size(4),
          a.size(2),
          {.dropout = a.setting(0.25), .bias = !a.flag(), .key_width = a.size(key_width)}};
}

SWEEP(function(a))
SWEEP(made(a, 4)(a.floats({2, 3, 4}), Mode::train, {.key_is_padding = bools(a, {2, 3})}))
SWEEP(made(a, 3)(a.floats({2, 3, 4}), a.floats({2, 5, 3}), a.floats({2, 5, 4}), Mode::eval))

}  // namespace
}  // namespace spool::testing::hostile_attention
