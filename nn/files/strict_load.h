// Loading that is all or nothing: take everything, hear every complaint, and only then assign.
#pragma once

#include <spool/store.h>

#include "io/origin.h"

namespace spool::detail {

/// The key of the metadata that makes a file a checkpoint.
inline constexpr const char* checkpoint_version_key = "spool_checkpoint";

/// Hands out named tensors, and notes each one that is missing, different or left over.
class StrictReader {
 public:
  explicit StrictReader(TensorMap tensors) : unread_(std::move(tensors)) {}

  bool contains(const std::string& name) const { return unread_.contains(name); }
  /// The tensor, on `expected`'s device. It is undefined after a complaint.
  Tensor take(const std::string& name, const TensorSpec& expected);
  /// The rest of each name that begins with `prefix`.
  std::vector<std::string> names_after(const std::string& prefix) const;
  /// All those whose names begin with `prefix`, under the rest of their names.
  TensorMap take_all(const std::string& prefix);
  void pass_over(const std::string& name) { unread_.erase(name); }
  void complain(const std::string& problem) { problems_.push_back(problem); }

  /// `finish` will give `parameter` this value, or the tensor of this name.
  void assign(const Parameter& parameter, const Tensor& value) {
    values_.emplace_back(parameter, value);
  }
  void assign(const Parameter& parameter, const std::string& name) {
    assign(parameter, take(name, parameter.value().spec()));
  }

  /// Throws in the name of `subject` if there was a complaint, or a tensor was not taken.
  /// Otherwise it makes the assignments.
  void finish(std::string_view subject);

 private:
  TensorMap unread_;
  std::vector<std::string> problems_;
  std::vector<std::pair<Parameter, Tensor>> values_;
};

}  // namespace spool::detail
