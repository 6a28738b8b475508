// Attention, as one operator or as the nodes that older opsets spell it with.
#include <algorithm>
#include <cmath>
#include <limits>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();
constexpr AxisOrder heads_inside = {0, 2, 1, 3};

/// Each is [..., steps, size], with the same leading dims. `bias` may be undefined.
Value attend(Value q, Value k, Value v, const Tensor& bias, AttentionOptions options) {
  if (bias.defined()) options.score_bias = reshape(bias, padded_to_rank(bias.shape(), q.rank()));
  if (q.order != heads_inside) {
    if (bias.defined()) options.score_bias = unsqueeze(options.score_bias, -3);
    return scaled_dot_product_attention(q.plain(), k.plain(), v.plain(), options);
  }
  options.heads = q.dim(1);
  const auto joined = [](Value& x) { return flatten(x.in_order(heads_inside), 2); };
  const Tensor y = scaled_dot_product_attention(joined(q), joined(k), joined(v), options);
  return {reshape(y, {q.dim(0), q.dim(2), q.dim(1), v.dim(3)}), heads_inside};
}

/// Takes q, transposed k, v, a bias, two factors and a divisor.
Value spelt_attention(Call& call) {
  const Ints dims = call[0].dims();
  const int rank = dims.size();
  if (rank < 3 || !is_floating(call[0].dtype()) || call[0].stored.numel() == 0) return {};
  for (const int input : {1, 2}) {
    const Ints other = call[input].dims();
    if (other.size() != rank || !std::equal(dims.begin(), dims.end() - 2, other.begin())) return {};
  }
  for (const Node& part : call.node().parts) {
    if (part.op != "Softmax") continue;
    const std::vector<int64_t>& given = part.attribute("axis").integers;
    const int64_t axis = !given.empty() ? given[0] : call.graph().opset < 13 ? 1 : -1;
    if (axis != -1 && axis != rank - 1) return {};
  }
  double scale = 1;
  for (const int input : {4, 5, 6}) {
    if (!call.has(input)) continue;
    const std::optional<double> factor = call.number(input);
    if (!factor || call.unmoved(input).rank() > rank) return {};
    scale *= input == 6 ? 1 / *factor : *factor;
  }
  Ints scores = dims;
  scores[-1] = call[1].dim(-1);
  const auto stretches = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  if (!std::isfinite(scale) ||
      (call.has(3) && !std::ranges::equal(padded_to_rank(call[3].dims(), rank), scores, stretches)))
    return {};
  const Value k = call[1].transposed(detail::with_axis_at(plain_order(rank), rank - 1, rank - 2));
  return attend(call[0], k, call[2], call.plain(3), {.scale = scale});
}

/// As [N, heads, steps, size].
Value by_heads(Value& x, int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1) refuse("input {} needs rank 4, or rank 3 and heads", x.dims());
  return x.reshaped({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).transposed(heads_inside);
}

/// Gives a result of `by_heads` the rank that its input had.
Value joining_heads(Value y, int rank) {
  if (rank == 4) return y;
  return y.transposed(heads_inside).reshaped({y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

/// All that Attention adds to its scores, or an undefined tensor.
Tensor attention_bias(Call& call, const Tensor& q, int64_t queries, int64_t keys) {
  const Tensor zero = filled_like(q, {}, 0);
  Tensor bias = call.plain(3);
  if (bias.defined()) {
    bias = bias.dtype() == DType::boolean ? where(bias, zero, hidden) : cast(bias, q.dtype());
    Margins margins = std::vector<Margin>(bias.rank());
    margins[-1].after = keys - bias.dim(-1);
    bias = pad(bias, margins, hidden);
  }
  const auto allow = [&](const Tensor& seen) {
    bias = where(seen, bias.defined() ? bias : zero, hidden);
  };
  const Tensor key = count_to(keys, call.device());
  Tensor query = unsqueeze(count_to(queries, call.device()), 1);
  if (call.has(4)) query += call[4].dim(2);
  if (call.has(6)) {
    const Tensor lengths = reshape(call.plain(6), {-1, 1, 1, 1});
    allow(key < lengths);
    query += lengths - queries;
  }
  if (call.integer("is_causal", 0) != 0) allow(key <= query);
  if (const int64_t left = call.integer("left_window_size", -1); left >= 0)
    allow(query - key <= left);
  if (const int64_t right = call.integer("right_window_size", -1); right >= 0)
    allow(key - query <= right);
  return bias;
}

Value attention(Call& call) {
  Value q = by_heads(call[0], call.integer("q_num_heads", 0));
  const auto keys_or_values = [&](int input) {
    Value x = by_heads(call[input], call.integer("kv_num_heads", 0));
    if (call.has(input + 3)) x = concat({call.plain(input + 3), x.plain()}, 2);
    call.give(input, x);
    if (x.dim(1) == q.dim(1) || x.dim(1) == 0) return x;
    const Ints dims = x.dims();
    const Shape groups(dims[0], dims[1], q.dim(1) / dims[1], dims[2], dims[3]);
    return Value(reshape(broadcast_to(unsqueeze(x.plain(), 2), groups),
                         {dims[0], q.dim(1), dims[2], dims[3]}));
  };
  Value k = keys_or_values(1);
  Value v = keys_or_values(2);
  const double scale = call.real("scale", 1 / std::sqrt(q.dim(3)));
  const double cap = call.real("softcap", 0);
  const Tensor bias = attention_bias(call, q.stored, q.dim(2), k.dim(2));
  if (cap == 0 && !call.wants(3))
    return joining_heads(attend(q, k, v, bias, {.scale = scale}), call[0].rank());
  std::array<Tensor, 4> stages = {matmul(q.plain(), k.in_order({0, 1, 3, 2})) * scale};
  stages[1] = cap == 0 ? stages[0] : tanh(stages[0] / cap) * cap;
  stages[2] = bias.defined() ? stages[1] + bias : stages[1];
  const Tensor sees_none = equal(max(stages[2], -1, {.keepdims = true}), hidden);
  stages[3] = where(sees_none, 0, softmax(stages[2]));
  call.give(3, stages.at(call.integer("qk_matmul_output_mode", 0)));
  return joining_heads(matmul(stages[3], v.plain()), call[0].rank());
}

Value rotary_embedding(Call& call) {
  const Tensor x = by_heads(call[0], call.integer("num_heads", 0)).in_order(heads_inside);
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const int64_t size = std::clamp<int64_t>(given == 0 ? x.dim(3) : given, 0, x.dim(3));
  const std::vector<Tensor> parts = split_sizes(x, {size, x.dim(3) - size}, 3);
  const int axis = call.integer("interleaved", 0) != 0 ? 4 : 3;
  Ints dims = {x.dim(0), x.dim(1), x.dim(2), size / 2, size / 2};
  dims[axis] = 2;
  const std::vector<Tensor> halves = split(reshape(parts[0], dims), 2, axis);
  const auto table = [&](int input) {
    const Tensor rows = call.has(3) ? take(call.plain(input), call.plain(3)) : call.plain(input);
    return unsqueeze(unsqueeze(rows, 2), axis);
  };
  const Tensor cosine = table(1);
  const Tensor sine = table(2);
  const Tensor turned =
      concat({cosine * halves[0] - sine * halves[1], sine * halves[0] + cosine * halves[1]}, axis);
  return joining_heads({concat({flatten(turned, 3), parts[1]}, 3), heads_inside}, call[0].rank());
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", "DDDdddi",
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap "
       "softmax_precision left_window_size right_window_size",
       attention, 4},
      {"RotaryEmbedding", "DIIi", "interleaved num_heads rotary_embedding_dim", rotary_embedding},
      {"attention", "D*", "", spelt_attention},
  };
}

}  // namespace spool::importing
