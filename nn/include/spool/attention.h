#pragma once

#include <spool/layers.h>
#include <spool/linalg.h>

namespace SPOOL_API spool {

/// As in AttentionOptions. A query sees the keys that no field hides.
struct AttentionMasks {
  detail::NamedFields named = {};
  bool causal = false;
  Tensor key_is_padding = {};
  Tensor may_attend = {};
  Tensor score_bias = {};
};

struct MultiHeadAttentionOptions {
  detail::NamedFields named = {};
  /// The share of the attention weights that training drops.
  double dropout = 0;
  bool bias = true;
  /// The last dims of the keys and the values, if they differ from the queries'.
  std::optional<int64_t> key_width = {};
  std::optional<int64_t> value_width = {};
  /// For the weights of all its projections.
  std::optional<Init> init = {};
};

/// Attention between projections of its inputs, in `heads` equal parts of `width`, and a projection
/// of the result. Its parameters have PyTorch's names and first values. A query that sees no key
/// gives the last projection's bias. With dropout, a call needs a Mode.
class MultiHeadAttention {
 public:
  MultiHeadAttention(const Scope& scope, int64_t width, int64_t heads,
                     const MultiHeadAttentionOptions& options = {});

  /// Self-attention: [..., T, width] to the same.
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}) const;
  Tensor operator()(const Tensor& x, Mode mode, const AttentionMasks& masks = {}) const;

  /// [..., T, width], [..., S, key_width] and [..., S, value_width] to [..., T, width].
  Tensor operator()(const Tensor& queries, const Tensor& keys, const Tensor& values,
                    const AttentionMasks& masks = {}) const;
  Tensor operator()(const Tensor& queries, const Tensor& keys, const Tensor& values, Mode mode,
                    const AttentionMasks& masks = {}) const;

 private:
  Mode only_mode() const;

  Scope scope_;
  int64_t heads_;
  double dropout_;
  std::array<int64_t, 3> widths_;
  /// One for all three inputs if their widths are equal, or else one for each.
  std::vector<Parameter> in_weights_;
  std::optional<Parameter> in_bias_;
  Parameter out_weight_;
  std::optional<Parameter> out_bias_;
  std::optional<Generator> generator_;
};

}  // namespace spool
