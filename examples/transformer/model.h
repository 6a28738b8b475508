// A decoder-only transformer, which gives the logits of the token that follows each position.
#pragma once

#include <spool/arrange.h>
#include <spool/attention.h>

namespace transformer {

struct Sizes {
  int64_t vocabulary;
  int64_t context;
  int64_t width;
  int64_t heads;
  int64_t layers;
};

/// Attention, then a perceptron. Each reads a normalised copy of its input, and adds to it.
class Block {
 public:
  Block(const spool::Scope& scope, const Sizes& sizes)
      : attention_norm_(scope / "attention_norm", sizes.width),
        attention_(scope / "attention", sizes.width, sizes.heads),
        mlp_norm_(scope / "mlp_norm", sizes.width),
        up_(scope / "up", sizes.width, 4 * sizes.width, {.activation = spool::Activation::gelu}),
        down_(scope / "down", 4 * sizes.width, sizes.width) {}

  spool::Tensor operator()(spool::Tensor x, spool::Mode mode) const {
    x += attention_(attention_norm_(x), mode, {.causal = true});
    return x + down_(up_(mlp_norm_(x)));
  }

 private:
  spool::LayerNorm attention_norm_;
  spool::MultiHeadAttention attention_;
  spool::LayerNorm mlp_norm_;
  spool::Linear up_;
  spool::Linear down_;
};

class Model {
 public:
  Model(const spool::Scope& scope, const Sizes& sizes)
      : tokens_(scope / "tokens", sizes.vocabulary, sizes.width),
        positions_(scope / "positions", sizes.context, sizes.width) {
    for (int64_t layer = 0; layer < sizes.layers; ++layer) {
      layers_.push_back(Block(scope / "blocks" / layer, sizes));
    }
    layers_.push_back(spool::LayerNorm(scope / "norm", sizes.width));
    layers_.push_back(spool::Linear(scope / "head", sizes.width, sizes.vocabulary));
  }

  /// Integer [N,T] to [N,T,vocabulary], for a T of at most the context.
  spool::Tensor operator()(const spool::Tensor& tokens, spool::Mode mode) const {
    const spool::Tensor places =
        spool::arange(tokens.dim(1), {.dtype = spool::DType::i64, .device = tokens.device()});
    return layers_(tokens_(tokens) + positions_(places), mode);
  }

 private:
  spool::Embedding tokens_;
  spool::Embedding positions_;
  spool::Sequential layers_;
};

}  // namespace transformer
