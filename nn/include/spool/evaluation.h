// Measures of a classifier, gathered batch by batch. No result depends on how the samples were
// batched or ordered. A sample with a NaN score is refused, unless its label is ignored. Each
// measure is a plain value: a copy goes on by itself, and a new one starts from nothing.
#pragma once

#include <spool/tensor.h>

#include <memory>
#include <optional>

namespace SPOOL_API spool {

namespace detail {

struct TallyState;

/// What a measure has gathered. A copy has a state of its own.
struct Tally {
  Tally();
  Tally(const Tally& other);
  Tally& operator=(const Tally& other);

  std::shared_ptr<TallyState> state;
};

}  // namespace detail

struct AccuracyOptions {
  detail::NamedFields named = {};
  /// A sample is correct if its label is among this many highest scores. A ConfusionMatrix needs 1.
  int64_t top_k = 1;
  /// Samples with this label do not count.
  std::optional<int64_t> ignore_index = {};
  /// -1 for channels-last, 1 for NCHW.
  int64_t class_axis = -1;
};

class Accuracy {
 public:
  explicit Accuracy(const AccuracyOptions& options = {});

  /// `labels` are whole numbers or bool, of any shape. `scores` have a class axis besides, and of
  /// equal ones the lower class wins. Or they are the guessed classes, shaped like the labels. It
  /// does not wait for a GPU, which refuses a bad value when one is next read back. A refused batch
  /// adds nothing.
  void add(const Tensor& scores, const Tensor& labels);

  /// `correct()` over `count()`. Refused while no sample has counted.
  double value() const;
  int64_t correct() const;
  int64_t count() const;

 private:
  AccuracyOptions options_;
  detail::Tally tally_;
};

/// Counts how often each class was taken for each other.
class ConfusionMatrix {
 public:
  explicit ConfusionMatrix(int64_t classes, const AccuracyOptions& options = {});
  /// Carries on from what `counts` gave, such as its sum over several processes.
  explicit ConfusionMatrix(const Tensor& counts, const AccuracyOptions& options = {});

  /// As Accuracy's.
  void add(const Tensor& scores, const Tensor& labels);

  /// i64 [classes, classes] on the CPU, with a row for each label and a column for each guess.
  Tensor counts() const;
  /// Refused while no sample has counted.
  double accuracy() const;

 private:
  AccuracyOptions options_;
  int64_t classes_;
  detail::Tally tally_;
};

struct RocAucOptions {
  detail::NamedFields named = {};
  std::optional<int64_t> ignore_index = {};
};

/// The exact area under a binary classifier's ROC curve, as scikit-learn's roc_auc_score. It keeps
/// every score on the host, in 8 bytes.
class RocAuc {
 public:
  explicit RocAuc(const RocAucOptions& options = {}) : options_(options) {}

  /// Floating `scores` for class 1, such as logits, and `labels` of 0 or 1 in the same shape and
  /// any dtype. It waits for their device.
  void add(const Tensor& scores, const Tensor& labels);

  /// The share of pairs of a 1 and a 0 in which the 1 scores higher; a tie counts half. Refused
  /// until both classes have been seen.
  double value() const;

 private:
  RocAucOptions options_;
  detail::Tally tally_;
};

}  // namespace spool
