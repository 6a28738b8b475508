#include "ops/sequence/recurrent.h"

#include <spool/arrange.h>
#include <spool/recurrent.h>

#include "core/settings.h"
#include "nn/store/store_state.h"
#include "ops/shared/building_blocks.h"

namespace spool {
namespace detail {
namespace {

const char* name_of(Cell cell) { return cell == Cell::lstm ? "LSTM" : "GRU"; }

void check_recurrent(Cell cell, int64_t in, int64_t width, const RecurrentOptions& options) {
  const char* layer = name_of(cell);
  require_at_least(layer, "the number of inputs", in, 1);
  require_at_least(layer, "the width", width, 1);
  require_at_least(layer, "layers", options.layers, 1);
  constexpr int64_t most_layers = 1024;
  if (options.layers > most_layers) {
    fail(layer, "layers is {}, but must be at most {}", options.layers, most_layers);
  }
  if (width > INT32_MAX) fail(layer, "the width {} is too large", width);
  require_fraction(layer, "dropout", options.dropout);
  if (options.dropout > 0 && options.layers == 1) {
    fail(layer, "dropout acts between layers, but there is only one; put a Dropout after it");
  }
}

/// [layers * directions, state_parts, N, width]. `spec` is that of each part.
Tensor first_state(Cell cell, const RecurrentState& state, const TensorSpec& spec) {
  if (cell == Cell::gru && state.cell.defined()) {
    fail("GRU", "its state has no cell; leave state.cell undefined");
  }
  const bool is_given = state.hidden.defined() || state.cell.defined();
  const auto checked = [&](const char* name, const Tensor& part) {
    if (!is_given) return zeros(spec.shape, {.dtype = spec.dtype, .device = spec.device});
    if (!part.defined() || part.spec() != spec) {
      fail(name_of(cell), "state.{} is {}, but must be {}: [layers * directions, N, width]", name,
           part.defined() ? to_string(part.spec()) : "undefined", spec);
    }
    return part;
  };
  std::vector parts = {checked("hidden", state.hidden)};
  if (cell == Cell::lstm) parts.push_back(checked("cell", state.cell));
  return stack(parts, 1);
}

/// As i64 on the device of `x`, or undefined.
Tensor checked_lengths(const char* layer, const Tensor& lengths, const Tensor& x) {
  if (!lengths.defined()) return {};
  if (lengths.shape() != Shape(x.dim(0))) {
    fail(layer, "lengths have shape {}, but input {} needs one for each sample, [{}]",
         lengths.shape(), x.shape(), x.dim(0));
  }
  return to(checked_indices(layer, "length", lengths, x.dim(1) + 1), x.device());
}

}  // namespace

RecurrentLayer::RecurrentLayer(Cell cell, const Scope& scope, int64_t in, int64_t width,
                               const RecurrentOptions& options)
    : cell_(cell),
      scope_(scope),
      in_(in),
      width_(width),
      directions_(options.bidirectional ? 2 : 1) {
  as_layer(scope, check_recurrent, cell, in, width, options);
  const double bound = 1 / std::sqrt(static_cast<double>(width));
  const Init usual = Init::uniform(-bound, bound);
  const int64_t columns = gate_count(cell) * width;
  for (int64_t i = 0; i < options.layers * directions_; ++i) {
    const auto suffix = fmt::format("_l{}{}", i / directions_, i % directions_ ? "_reverse" : "");
    const auto weight = [&](const char* name, int64_t rows) {
      return scope.parameter(name + suffix, {rows, columns}, options.init.value_or(usual),
                             {.role = Role::linear_weight});
    };
    parameters_.push_back({weight("weight_ih", i < directions_ ? in : directions_ * width),
                           weight("weight_hh", width)});
    if (!options.bias) continue;
    for (const char* name : {"bias_ih", "bias_hh"}) {
      parameters_.back().push_back(scope.parameter(name + suffix, columns, usual));
    }
  }
  if (options.dropout > 0) dropout_.emplace(scope, options.dropout);
}

RecurrentResult RecurrentLayer::operator()(const Tensor& x, const SequenceOptions& options) const {
  return as_layer(scope_, [&] {
    if (dropout_) fail(name_of(cell_), "it has dropout; call it with Mode::train or Mode::eval");
    return run(x, Mode::eval, options);
  });
}

RecurrentResult RecurrentLayer::operator()(const Tensor& x, Mode mode,
                                           const SequenceOptions& options) const {
  return as_layer(scope_, [&] { return run(x, mode, options); });
}

RecurrentResult RecurrentLayer::run(Tensor x, Mode mode, const SequenceOptions& options) const {
  const char* layer = name_of(cell_);
  if (x.rank() != 3 || x.dim(2) != in_) {
    fail(layer, "input {} must be [N, T, {}]; one sequence needs unsqueeze(x, 0)", x.shape(), in_);
  }
  const StoreOptions& store = NnAccess::state(scope_).options;
  if (x.dtype() != store.dtype || x.device() != store.device) {
    fail(layer, "input {} must have the weights' dtype and device, {} and {}", x.spec(),
         store.dtype, store.device);
  }
  const Tensor lengths = checked_lengths(layer, options.lengths, x);
  const int64_t count = std::ssize(parameters_);
  const TensorSpec part = {{count, x.dim(0), width_}, x.dtype(), x.device()};
  std::vector<Tensor> states = split(first_state(cell_, options.state, part), count);
  for (int64_t first = 0; first < count; first += directions_) {
    if (dropout_ && first > 0) x = (*dropout_)(std::move(x), mode);
    std::vector<Tensor> outputs;
    for (int64_t i = first; i < first + directions_; ++i) {
      std::vector<Tensor> weights;
      for (const Parameter& parameter : parameters_[i]) weights.push_back(parameter.value());
      if (weights.size() == 2) {
        weights.resize(4, zeros(weights[0].dim(1), {.dtype = x.dtype(), .device = x.device()}));
      }
      const auto [y, last] =
          recurrence({x, squeeze(states[i], 0), weights[0], weights[1], weights[2], weights[3]},
                     lengths, {cell_, i > first, precision_of(scope_)});
      outputs.push_back(y);
      states[i] = last;
    }
    x = directions_ == 1 ? outputs[0] : concat(outputs, 2);
  }
  const std::vector<Tensor> last = split(concat(states, 1), state_parts(cell_));
  return {x,
          {reshape(last[0], part.shape),
           cell_ == Cell::lstm ? reshape(last[1], part.shape) : Tensor()}};
}

}  // namespace detail

LSTM::LSTM(const Scope& scope, int64_t in, int64_t width, const RecurrentOptions& options)
    : RecurrentLayer(detail::Cell::lstm, scope, in, width, options) {}

GRU::GRU(const Scope& scope, int64_t in, int64_t width, const RecurrentOptions& options)
    : RecurrentLayer(detail::Cell::gru, scope, in, width, options) {}

}  // namespace spool
