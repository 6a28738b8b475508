// What a TensorMap remembers of the store or the file that it came from.
#pragma once

#include <spool/tensor_map.h>

#include <string_view>
#include <unordered_map>

namespace spool::detail {

/// The order of the axes of filters and linear weights.
enum class WeightLayout : uint8_t { unknown, spool, pytorch };

/// The values that a tensor may have if it is to be saved.
enum class Savable : uint8_t { no_nan, finite };

struct LayoutRecord {
  WeightLayout layout = WeightLayout::unknown;
  /// Whether a matrix has been replaced or added since, perhaps to change its layout.
  bool edited = false;

  /// As files hold it: empty if the layout is unknown, which any other text also parses as.
  std::string text() const;
  static LayoutRecord parse(std::string_view text);
};

struct Origin {
  LayoutRecord record = {};
  /// Whether the file had a checksum, which was right.
  bool verified = false;
  /// The rules for the tensors that a store gave, by identity.
  std::unordered_map<uint64_t, Savable> originals = {};

  void add(const Tensor& x, Savable rule);
  /// Those of `tensors` that were not added may hold anything.
  void attach_to(TensorMap& tensors) &&;
  static const Origin& of(const TensorMap& tensors);
};

/// Known for a parameter's value and a matrix from a file with a record, in whichever map they are.
WeightLayout layout_of(const Tensor& x);
/// Takes account of the edits since `tensors` got their origin, or without one goes by its
/// matrices.
LayoutRecord layout_of(const TensorMap& tensors);

/// Refuses an undefined tensor, and a weight that training has spoilt, in the name of `path`.
void check_savable(std::string_view path, const TensorMap& tensors);

}  // namespace spool::detail
