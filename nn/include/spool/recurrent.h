// Recurrent layers. Their formulas, names and first values follow PyTorch's, with batch_first.
#pragma once

#include <spool/layers.h>

namespace SPOOL_API spool {

struct RecurrentOptions {
  detail::NamedFields named = {};
  /// Each layer reads the output of the one before.
  int64_t layers = 1;
  bool bidirectional = false;
  bool bias = true;
  /// The rate of dropout between layers. It needs two layers or more, and a Mode in each call.
  double dropout = 0;
  /// For the weights. By default they are uniform within 1 / sqrt(width), as the biases are.
  std::optional<Init> init = {};
};

/// Each part is [layers * directions, N, width], with a layer's reverse direction after its own.
struct RecurrentState {
  Tensor hidden = {};
  /// Undefined for a GRU.
  Tensor cell = {};
};

struct SequenceOptions {
  detail::NamedFields named = {};
  /// Where to start: zeros by default.
  RecurrentState state = {};
  /// Integers [N] from 0 to T. Steps past a sample's length are not read, give zeros and leave its
  /// state as it is. By default every sample has T steps.
  Tensor lengths = {};
};

struct RecurrentResult {
  /// The last layer's hidden values, [N, T, directions * width], the forward direction's first.
  Tensor output;
  /// After the last step of each direction.
  RecurrentState state;
};

namespace detail {

enum class Cell : uint8_t;

class RecurrentLayer {
 public:
  /// `x` is [N, T, in]. Throws if the layer has dropout.
  RecurrentResult operator()(const Tensor& x, const SequenceOptions& options = {}) const;
  RecurrentResult operator()(const Tensor& x, Mode mode, const SequenceOptions& options = {}) const;

 protected:
  RecurrentLayer(Cell cell, const Scope& scope, int64_t in, int64_t width,
                 const RecurrentOptions& options);

 private:
  RecurrentResult run(Tensor x, Mode mode, const SequenceOptions& options) const;

  Cell cell_;
  Scope scope_;
  int64_t in_;
  int64_t width_;
  int64_t directions_;
  /// For each direction of each layer: the two weights, and then any biases.
  std::vector<std::vector<Parameter>> parameters_;
  std::optional<Dropout> dropout_;
};

}  // namespace detail

/// Long short-term memory. Layer 0 has "weight_ih_l0" [in, 4 * width], "weight_hh_l0"
/// [width, 4 * width], "bias_ih_l0" and "bias_hh_l0"; its reverse direction's end in "_reverse".
class LSTM : public detail::RecurrentLayer {
 public:
  LSTM(const Scope& scope, int64_t in, int64_t width, const RecurrentOptions& options = {});
};

/// A gated recurrent unit. Its parameters are named as LSTM's, and have 3 * width columns.
class GRU : public detail::RecurrentLayer {
 public:
  GRU(const Scope& scope, int64_t in, int64_t width, const RecurrentOptions& options = {});
};

}  // namespace spool
