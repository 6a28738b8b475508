// Attention as one op, which keeps none of its weights. Where the shortcut is declined, other ops
// do the work for a block of queries at a time.
#include "ops/sequence/attention.h"

#include <spool/normalize.h>
#include <spool/reduce.h>
#include <spool/tape.h>
#include <spool/transforms.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "autograd/tape/sweep.h"
#include "devices/sequence/attention.h"
#include "devices/shortcuts.h"
#include "ops/arrange/strided.h"
#include "ops/linalg/matmul.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/examples.h"
#include "ops/shared/families.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace detail {
namespace {

constexpr const char* attention_name = "scaled_dot_product_attention";
constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// What attention and its gradient share. Their inputs begin with these:
/// - q [N,T,C], k [N,S,C] and v [N,S,D], or if `packed` all three in one [N,T,3C];
/// - if `biased`, a bias [N or 1, heads or 1, T or 1, S];
/// - with dropout, odd i32 noise for the queries [N,heads,T,1] and for the keys [N,1,1,S].
///
/// The wrapped product of two noises decides on one weight. So the weights of any one query or key
/// are dropped independently, and any tile of the mask can be made again from linear memory.
struct AttentionForm {
  int64_t heads;
  double scale;
  bool causal;
  bool packed;
  bool biased;
  double dropout;
  SPOOL_ATTRIBUTES(heads, scale, causal, packed, biased, dropout);

  static constexpr int64_t block_queries = 128;

  int operands() const { return packed ? 1 : 3; }
  int first_noise() const { return operands() + (biased ? 1 : 0); }
  int64_t width(Inputs inputs, int operand) const {
    return packed ? inputs[0].dim(2) / 3 : inputs[operand].dim(2);
  }
  int32_t bound() const { return static_cast<int32_t>(dropout * (0x1p32 - 1) - 0x1p31); }
  double gain() const { return dropout < 1 ? 1 / (1 - dropout) : 0; }

  /// Where q, k and v begin, given where each operand does.
  template <class Void>
  std::array<Void*, 3> starts(Inputs inputs, const auto& data_at) const {
    if (!packed) return {data_at(0), data_at(1), data_at(2)};
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    Byte* const first = static_cast<Byte*>(data_at(0));
    const int64_t third = width(inputs, 0) * size_of(inputs[0].dtype());
    return {first, first + third, first + 2 * third};
  }

  static bool has_kernel(Inputs inputs) {
    return std::ranges::all_of(inputs, [](const Tensor& x) { return x.numel() > 0; });
  }

  kernels::Attention kernel(Inputs inputs, void* y, void* statistics) const {
    const Tensor& q = inputs[0];
    const Tensor& v = inputs[operands() - 1];
    kernels::Attention kernel{
        .dtype = q.dtype(),
        .batch = q.dim(0),
        .heads = heads,
        .queries = q.dim(1),
        .keys = v.dim(1),
        .key_size = width(inputs, 0) / heads,
        .value_size = width(inputs, 2) / heads,
        .scale = scale,
        .causal = causal,
        .qkv = starts<const void>(inputs, [&](int i) { return data_of(inputs[i]); }),
        .row_steps = {q.dim(2), q.dim(2), v.dim(2)},
        .y = y,
        .statistics = statistics,
        .bound = bound(),
        .gain = gain()};
    if (biased) {
      const Tensor& bias = inputs[operands()];
      kernel.bias = data_of(bias);
      for (int64_t axis = 0, step = bias.numel(); axis < 3; ++axis) {
        step /= bias.dim(axis);
        kernel.bias_steps[axis] = bias.dim(axis) > 1 ? step : 0;
      }
    }
    if (dropout > 0) {
      kernel.query_noise = static_cast<const int32_t*>(data_of(inputs[first_noise()]));
      kernel.key_noise = static_cast<const int32_t*>(data_of(inputs[first_noise() + 1]));
    }
    return kernel;
  }

  /// The examples join the samples, unless a bias varies with the former alone.
  void join_examples(const auto& op, Examples& call, bool for_bias = false) const {
    const int bias = operands();
    if (biased && call.shape(bias)[0] == 1 && !call.is_mapped(bias) && !for_bias) {
      call.apply_to_rows(op, 1U << bias);
    } else if (!biased || call.shape(bias)[0] == call.shape(0)[0]) {
      call.apply_to_rows(op);
    }
  }

  /// The part of `x` that belongs to the block of queries from `first` on.
  static Tensor block_of(const Tensor& x, int64_t first) {
    if (x.dim(-2) == 1) return x;
    const int64_t end = first + block_queries;
    return x.rank() == 3 ? slice(x, {0, first}, {x.dim(0), end})
                         : slice(x, {0, 0, first}, {x.dim(0), x.dim(1), end});
  }

  Tensor plain_block(Inputs inputs, int64_t first) const {
    const std::vector<Tensor> qkv =
        packed ? split(inputs[0], 3, 2) : std::vector(inputs.begin(), inputs.begin() + 3);
    const auto by_head = [&](const Tensor& x) {
      return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
    };
    const Tensor q = block_of(qkv[0], first);
    Tensor scores = batched_product(by_head(q) * scale, by_head(qkv[1]), {.transpose_b = true});
    if (biased) {
      const Tensor bias = block_of(inputs[operands()], first);
      scores = where(equal(bias, hidden_score), hidden_score, std::move(scores) + bias);
    }
    if (causal) {
      const TensorOptions places{.dtype = DType::i64, .device = q.device()};
      const Tensor is_later =
          arange(scores.dim(3), places) > unsqueeze(arange(q.dim(1), places) + first, 1);
      scores = where(is_later, hidden_score, std::move(scores));
    }
    Tensor is_zero = equal(scores, hidden_score);
    scores = where(all(is_zero, 3, {.keepdims = true}), 0, std::move(scores));
    if (dropout > 0) {
      const Tensor noise = block_of(inputs[first_noise()], first) * inputs[first_noise() + 1];
      is_zero = logical_or(is_zero, noise < bound());
    }
    const Tensor weights = where(is_zero, 0, softmax(std::exchange(scores, {})));
    Tensor y = batched_product(weights, by_head(qkv[2]), {.masked = true});
    if (dropout > 0) y = masked_mul(std::move(y), gain());
    return reshape(transpose(y, {0, 2, 1, 3}), {q.dim(0), q.dim(1), qkv[2].dim(2)});
  }
};

/// Takes attention's inputs, then its two outputs as constants, and then dy. Gives the gradients of
/// the operands, and if asked of the bias.
struct AttentionGradOp {
  static constexpr const char* name = "attention_grad";
  AttentionForm form;
  bool for_bias;
  SPOOL_ATTRIBUTES(form, for_bias);

  int count() const { return form.operands() + (for_bias ? 1 : 0); }

  std::vector<TensorSpec> infer(Inputs inputs) const {
    std::vector<TensorSpec> specs(count());
    for (int i = 0; i < count(); ++i) specs[i] = inputs[i].spec();
    return specs;
  }

  RowRule row_rule(Inputs /*inputs*/) const { return {for_bias ? RowRule::mixed : RowRule::apart}; }

  void batch(Examples& call) const { form.join_examples(*this, call, for_bias); }

  void forward(Forward& call) const {
    const Inputs inputs = inputs_of(call);
    if (!for_bias && AttentionForm::has_kernel(inputs)) {
      const auto last = [&](int i) { return const_cast<void*>(data_of(inputs.last(3)[i])); };
      const kernels::AttentionGrad grad{
          form.kernel(inputs, last(0), last(1)), last(2),
          form.starts<void>(inputs, [&](int i) { return call.output_data(i); })};
      if (kernels::try_launch(call.device(), grad)) return;
    }
    const std::vector<Tensor> gradients = plain(inputs);
    for (int i = 0; i < count(); ++i) start_from(gradients[i], call.output_data(i));
  }

  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    backward_through(call, [&](const std::vector<Tensor>& inputs) { return plain(inputs); });
  }

  std::vector<Tensor> plain(Inputs inputs) const {
    std::vector<Tensor> totals;
    for (int64_t first = 0; first == 0 || first < inputs[0].dim(1);
         first += AttentionForm::block_queries) {
      const auto block = [&](std::vector<Tensor> at) {
        at.insert(at.end(), inputs.begin() + count(), inputs.end());
        return form.plain_block(at, first);
      };
      std::vector<Tensor> parts = grad(block, AttentionForm::block_of(inputs.back(), first))(
          std::vector(inputs.begin(), inputs.begin() + count()));
      for (std::size_t i = 0; i < totals.size(); ++i) parts[i] += std::move(totals[i]);
      totals = std::move(parts);
    }
    return totals;
  }
};

/// Gives the result, and the statistics that its gradient's kernel reads.
struct AttentionOp : AttentionForm {
  static constexpr const char* name = "attention";

  std::array<TensorSpec, 2> infer(Inputs inputs) const {
    const Tensor& q = inputs[0];
    return {with_shape(q.spec(), {q.dim(0), q.dim(1), width(inputs, 2)}),
            with_shape(q.spec(), {q.dim(0), heads, 2, q.dim(1)})};
  }

  RowRule row_rule(Inputs /*inputs*/) const { return {RowRule::apart}; }

  void batch(Examples& call) const {
    const bool are_queries_alike =
        !packed && !causal && dropout == 0 && (!biased || call.shape(3)[2] == 1);
    if (!are_queries_alike || call.maps_any(~1U)) return join_examples(*this, call);
    // Keys and values that the examples share need no copies.
    std::vector<Tensor> inputs{call.take_merged(0, 1)};
    for (int i = 1; i < call.input_count(); ++i) inputs.push_back(call.take(i));
    const auto [y, statistics] = apply_op(*this, std::move(inputs));
    call.give(std::array{call.unmerged(y, 1), call.unmerged(statistics, 3, 1)});
  }

  void forward(Forward& call) const {
    const Inputs inputs = inputs_of(call);
    if (has_kernel(inputs) && kernels::try_launch(call.device(), kernel(inputs, call.output_data(0),
                                                                        call.output_data(1)))) {
      return;
    }
    std::vector<Tensor> blocks;
    for (int64_t first = 0; first < inputs[0].dim(1); first += block_queries) {
      blocks.push_back(plain_block(inputs, first));
    }
    start_from(concat(blocks, 1), call.output_data(0));
    fill_output(call, 0, 1);
  }

  void save(Save& call) const {
    call.all_inputs();
    call.output(0);
    call.output(1);
  }

  void backward(Backward& call) const {
    std::vector<Tensor> inputs(call.input_count());
    for (int i = 0; i < call.input_count(); ++i) inputs[i] = call.input(i);
    inputs.insert(inputs.end(), {detach(call.output(0)), detach(call.output(1)), call.take_grad()});
    const AttentionGradOp op{*this, biased && call.wants(operands())};
    std::vector<Tensor> gradients = apply_op(op, std::move(inputs));
    for (int i = 0; i < op.count(); ++i) call.add_gradient(i, std::move(gradients[i]));
  }
};

/// Whether `shape` becomes `whole` by repeating along its dims of 1.
bool stretches_to(const Shape& shape, const Shape& whole) {
  return std::ranges::equal(shape, whole, [](int64_t a, int64_t b) { return a == b || a == 1; });
}

/// `mask` with the rank of `scores`, which are [..., heads, T, S].
Tensor fitted_to_scores(const char* option, Tensor mask, const Shape& scores) {
  const Shape given = mask.shape();
  if (given.rank() >= 2 && given.rank() < scores.rank() && scores[-3] == 1) {
    mask = unsqueeze(std::move(mask), -3);
  }
  // Dims in between could be the batch's or the heads', so they are not guessed at.
  while ((given.rank() == 2 || scores[-3] == 1) && mask.rank() < scores.rank()) {
    mask = unsqueeze(std::move(mask), 0);
  }
  if (!stretches_to(mask.shape(), scores)) {
    fail(
        attention_name,
        "{} has shape {}, but must be [queries, keys] or [..., heads, queries, keys], here {}; any "
        "dim may be 1",
        option, given, scores);
  }
  return mask;
}

/// The masks as one bias for the op, or an undefined tensor if there are none.
Tensor joined_masks(const AttentionOptions& options, const Tensor& q, const Shape& scores) {
  const auto require = [&](const char* option, const Tensor& mask, DType dtype, const char* hint) {
    if (mask.dtype() != dtype) {
      fail(attention_name, "{} has dtype {}, but must have {}; {}", option, mask.dtype(), dtype,
           hint);
    }
    if (mask.device() != q.device()) {
      fail(attention_name, "{} is on {}, but the queries are on {}; move it with to(x, device)",
           option, mask.device(), q.device());
    }
  };
  const Shape batch = leading_dims(scores, scores.rank() - 3);
  Tensor bias;
  const auto or_zero = [&] {
    return bias.defined() ? bias : zeros({}, {.dtype = q.dtype(), .device = q.device()});
  };
  if (const Tensor& given = options.score_bias; given.defined()) {
    require("score_bias", given, q.dtype(), "cast it, or give a bool mask as may_attend");
    bias = fitted_to_scores("score_bias", given, scores);
  }
  if (const Tensor& given = options.may_attend; given.defined()) {
    require("may_attend", given, DType::boolean, "give numbers to add as score_bias");
    bias = where(fitted_to_scores("may_attend", given, scores), or_zero(), hidden_score);
  }
  if (const Tensor& given = options.key_is_padding; given.defined()) {
    require("key_is_padding", given, DType::boolean, "make it by a comparison");
    const Shape each_key = spliced(batch, batch.rank(), 0, scores[-1]);
    if (!stretches_to(given.shape(), each_key)) {
      fail(attention_name, "key_is_padding has shape {}, but must be [..., keys], here {}",
           given.shape(), each_key);
    }
    bias = where(unsqueeze(unsqueeze(given, -2), -2), hidden_score, or_zero());
  }
  if (!bias.defined()) return bias;
  const Shape own = leading_dims(bias.shape(), batch.rank());
  const Shape samples = own.numel() == 1 ? own : batch;
  const Ints rest = {bias.dim(-3), bias.dim(-2), scores[-1]};
  bias = broadcast_to(bias, spliced(samples, samples.rank(), 0, rest));
  return reshape(std::move(bias), spliced(samples.numel(), 1, 0, rest));
}

/// `inputs` are the op's operands, with any batch dims, and go together.
Tensor attend(std::vector<Tensor> inputs, const AttentionOptions& options) {
  const Tensor q = inputs[0];
  const bool packed = inputs.size() == 1;
  const int64_t heads = options.heads;
  const int64_t keys = inputs.back().dim(-2);
  const int64_t key_width = q.dim(-1) / (packed ? 3 : 1);
  const int64_t value_width = packed ? key_width : inputs[2].dim(-1);
  require_at_least(attention_name, "heads", heads, 1);
  for (const int64_t width : {key_width, value_width}) {
    if (width % heads != 0) {
      fail(attention_name, "a width of {} does not split into {} equal heads", width, heads);
    }
  }
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<int64_t>(key_width / heads, 1)));
  if (!(std::abs(scale) <= limits_of(q.dtype()).largest)) {
    fail(attention_name, "scale is {}, but must be finite in {}", scale, q.dtype());
  }
  require_fraction(attention_name, "dropout", options.dropout);

  const Shape batch = batch_dims(q.shape());
  const int64_t samples = batch.numel();
  for (Tensor& x : inputs) x = reshape(x, {samples, x.dim(-2), x.dim(-1)});
  const Tensor bias =
      joined_masks(options, q, spliced(batch, batch.rank(), 0, {heads, q.dim(-2), keys}));
  if (bias.defined()) inputs.push_back(bias);
  if (options.dropout > 0) {
    if (!options.generator) fail(attention_name, "dropout needs a generator in the options");
    const TensorOptions exact{.dtype = DType::f64, .device = q.device()};
    for (const Shape& shape : {Shape(samples, heads, q.dim(-2), 1), Shape(samples, 1, 1, keys)}) {
      inputs.push_back(cast(options.generator->uniform(shape, 0, 0x1p31, exact), DType::i32) * 2 +
                       1);
    }
  }
  const AttentionOp op{{heads, scale, options.causal, packed, bias.defined(), options.dropout}};
  return reshape(apply_op(op, std::move(inputs))[0], matrices(batch, q.dim(-2), value_width));
}

}  // namespace

OpTypes attention_ops() { return op_types<AttentionOp, AttentionGradOp>(); }

Tensor packed_attention(const Tensor& qkv, const AttentionOptions& options) {
  return attend({qkv}, options);
}

}  // namespace detail

Tensor scaled_dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                    const AttentionOptions& options) {
  constexpr const char* op = detail::attention_name;
  detail::require_float(op, queries);
  detail::require_same_dtype(op, queries, keys);
  detail::require_same_dtype(op, queries, values);
  const auto has_shape = [&](const Tensor& x, int64_t rows, int64_t columns) {
    return x.shape() == detail::matrices(detail::batch_dims(queries.shape()), rows, columns);
  };
  if (std::min({queries.rank(), keys.rank(), values.rank()}) < 2 ||
      !has_shape(keys, keys.dim(-2), queries.dim(-1)) ||
      !has_shape(values, keys.dim(-2), values.dim(-1))) {
    detail::fail(op,
                 "queries {}, keys {} and values {} do not go together; they are [..., T, C], "
                 "[..., S, C] and [..., S, D], with the same leading dims",
                 queries.shape(), keys.shape(), values.shape());
  }
  return detail::attend({queries, keys, values}, options);
}

}  // namespace spool
