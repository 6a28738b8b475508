#pragma once

#include <memory>
#include <vector>

#include "core/tensor_access.h"
#include "devices/kept_forms.h"

namespace spool::graph {

/// Weights as a product uses them: perhaps scaled, and packed by its kernel.
struct KeptWeight {
  Shape shape;
  std::vector<double> gains;  ///< For each entry of the last axis, or none.
  /// The weights times the gains. Undefined without gains, or if a product is not finite.
  Tensor scaled;
  kernels::KeptForms forms;
};

/// Each hangs on the storage that it came from, and so goes when that is freed or overwritten. It
/// also goes with the object that made it.
class KeptWeights {
 public:
  /// How many times over a storage's elements may be kept.
  static constexpr int64_t most_copies = 4;

  KeptWeights() = default;
  KeptWeights(const KeptWeights&) = delete;
  KeptWeights& operator=(const KeptWeights&) = delete;
  ~KeptWeights();

  std::shared_ptr<KeptWeight> find(const Tensor& weights, std::vector<double> gains = {});

 private:
  struct Shelf;

  std::vector<std::weak_ptr<Shelf>> shelves_;
};

}  // namespace spool::graph
