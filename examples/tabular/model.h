#pragma once

#include <spool/data.h>
#include <spool/spool.h>

namespace tabular {

using namespace spool;

/// The mean and deviation of a column's known values.
struct Scale {
  double center = 0;
  double spread = 1;

  explicit Scale(const Tensor& column) {
    const Tensor is_known = logical_not(is_nan(column));
    const double count = std::max(sum(cast(is_known, DType::f64)).item(), 1.0);
    center = sum(where(is_known, column, 0)).item() / count;
    spread = std::sqrt(sum(where(is_known, square(column - center), 0)).item() / count);
    if (spread == 0) spread = 1;
  }

  Tensor standardized(const Tensor& column) const {
    return cast((column - center) / spread, DType::f32);
  }
};

/// A perceptron on standardised numbers, flags for the missing ones, and a vector for each label.
class Model {
 public:
  /// It learns the scales from `features`, which has the training rows alone.
  Model(const Scope& scope, const Table& features, int64_t outputs) {
    constexpr int64_t label_size = 8;
    constexpr int64_t hidden = 128;
    for (const std::string& name : features.names()) {
      if (features.codes().contains(name)) {
        const int64_t labels = std::ssize(features.codes().at(name)) + 1;
        embeddings_.emplace(
            name, Embedding(scope / "labels" / std::ssize(embeddings_), labels, label_size));
      } else {
        scales_.emplace(name, Scale(features.column(name)));
      }
    }
    const int64_t inputs = 2 * std::ssize(scales_) + label_size * std::ssize(embeddings_);
    layers_ = {Linear(scope / 0, inputs, hidden), relu, Dropout(scope / 2, 0.1),
               Linear(scope / 3, hidden, hidden), relu, Linear(scope / 5, hidden, outputs)};
  }

  /// f32 numbers, and i64 codes under their columns' names, with 0 for a missing label.
  Batch encode(const Table& table) const {
    std::vector<Tensor> numbers = {zeros({table.rows(), 0})};
    for (const auto& [name, scale] : scales_) {
      const Tensor x = scale.standardized(table.column(name));
      numbers.push_back(stack({where(is_nan(x), 0, x), cast(is_nan(x), DType::f32)}, 1));
    }
    Batch batch{.inputs = concat(numbers, 1)};
    for (const auto& [name, embedding] : embeddings_) {
      const Tensor codes = table.column(name);
      batch.named_inputs[name] = cast(where(is_nan(codes), 0, codes + 1), DType::i64);
    }
    return batch;
  }

  Tensor operator()(const Batch& batch, Mode mode) const {
    std::vector<Tensor> parts = {batch.inputs};
    // Small at first, so that a label that training never saw adds little.
    for (const auto& [name, embedding] : embeddings_) parts.push_back(0.2 * embedding(batch[name]));
    return layers_(concat(parts, 1), mode);
  }

 private:
  std::map<std::string, Scale> scales_;
  std::map<std::string, Embedding> embeddings_;
  Sequential layers_;
};

}  // namespace tabular
