// Wrong gradient rules, planted in right functions, to measure `check_gradients` by.
#pragma once

#include <spool/spool.h>

#include <functional>

namespace spool::testing {

enum class Fault : uint8_t { none, sign, factor, transpose, dropped_term, ignored_cotangent };

struct Plant {
  Fault fault = Fault::none;
  /// Picks the layer and the argument whose gradient is wrong. It wraps around.
  int64_t site = 0;
};

/// `f`, with the plant in the gradient of one of its arguments.
Function planted(const Function& f, const Plant& plant);

/// A net's loss, as a function of its data and then its weights.
struct PlantedNet {
  std::string label;
  std::function<Function(const Plant&)> loss;
  /// In f64.
  std::vector<Tensor> inputs;
};

std::vector<PlantedNet> planted_nets(uint64_t seed);

}  // namespace spool::testing
