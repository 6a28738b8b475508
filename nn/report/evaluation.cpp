#include <spool/arrange.h>
#include <spool/evaluation.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <algorithm>

#include "devices/kernels/walk.h"
#include "ops/arrange/strided.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"

namespace spool {
namespace {

/// A batch, with one row for each sample.
struct JudgedBatch {
  Tensor guesses;  ///< i64 [samples, top_k]
  Tensor labels;   ///< i64 [samples, 1]
  Tensor counted;  ///< bool [samples, 1]
};

Tensor as_classes(const Tensor& x) { return x.dtype() == DType::boolean ? cast(x, DType::i64) : x; }

/// The class axis of scores that fit the labels.
int class_axis_of(const char* op, const Tensor& scores, const Tensor& labels,
                  std::optional<int64_t> classes, const AccuracyOptions& options) {
  const int axis = detail::resolve_axis(op, options.class_axis, scores.rank());
  if (const Shape needed = detail::spliced(scores.shape(), axis, 1, {}); labels.shape() != needed) {
    detail::fail(op, "scores {} with class_axis {} need labels of shape {}, not {}", scores.shape(),
                 options.class_axis, needed, labels.shape());
  }
  if (classes && scores.dim(axis) != *classes) {
    detail::fail(op, "scores {} need {} classes on axis {}", scores.shape(), *classes, axis);
  }
  // A lone logit would always be right for label 0.
  if (scores.dim(axis) < std::max<int64_t>(options.top_k, 2)) {
    detail::fail(op, "scores {} have {} classes, but need at least 2, and top_k, which is {}",
                 scores.shape(), scores.dim(axis), options.top_k);
  }
  return axis;
}

JudgedBatch judge(const char* op, const Tensor& scores, const Tensor& labels,
                  std::optional<int64_t> classes, const AccuracyOptions& options) {
  if (scores.device() != labels.device()) {
    detail::fail(op, "scores {} and labels {} must be on one device", scores.spec(), labels.spec());
  }
  const bool are_guesses = scores.shape() == labels.shape();
  if (are_guesses && (is_floating(scores.dtype()) || options.top_k > 1)) {
    detail::fail(op,
                 "scores {} need a class axis that the labels lack; for top_k 1, pass guessed "
                 "classes instead, such as logits > 0",
                 scores.spec());
  }
  const int axis = are_guesses ? 0 : class_axis_of(op, scores, labels, classes, options);
  const int64_t bound = are_guesses ? classes.value_or(INT64_MAX) : scores.dim(axis);
  const auto checked = detail::checked_labels(op, as_classes(labels), bound, options.ignore_index);
  const auto column = [](const Tensor& x) { return reshape(x, {x.numel(), 1}); };
  const Tensor truth = column(checked.classes);
  const Tensor counted = checked.counted.defined() ? column(checked.counted) : truth >= 0;
  if (are_guesses) {
    const Tensor guesses = where(counted, column(as_classes(scores)), 0);
    return {detail::checked_indices(op, "guess", guesses, bound), truth, counted};
  }
  const auto [outer, length, inner] = kernels::extents_around(scores.shape(), axis, axis);
  const auto [best, guesses] =
      top_k(reshape(detach(scores), {outer, length, inner}), options.top_k, 1);
  const auto by_sample = [&](const Tensor& x) {
    return reshape(transpose(x, {0, 2, 1}), {labels.numel(), options.top_k});
  };
  // A NaN sorts first, so the best scores show it.
  detail::require_none(op, logical_and(is_nan(cast(by_sample(best), DType::f32)), counted),
                       "a score is NaN");
  return {by_sample(guesses), truth, counted};
}

double share_correct(const char* op, int64_t correct, int64_t count) {
  if (count == 0) detail::fail(op, "no sample has counted, so there is no accuracy");
  return static_cast<double>(correct) / static_cast<double>(count);
}

Tensor no_confusions(int64_t classes) {
  detail::require_at_least("ConfusionMatrix", "the number of classes", classes, 1);
  return zeros({classes, classes}, {.dtype = DType::i64});
}

}  // namespace

Accuracy::Accuracy(const AccuracyOptions& options)
    : options_(options), correct_(scalar<int64_t>(0)), count_(correct_) {
  detail::require_at_least("Accuracy", "top_k", options.top_k, 1);
}

void Accuracy::add(const Tensor& scores, const Tensor& labels) {
  const auto [guesses, truth, counted] = judge("Accuracy", scores, labels, {}, options_);
  Tensor correct = to(correct_, labels.device()) + sum(logical_and(equal(guesses, truth), counted));
  count_ = to(count_, labels.device()) + sum(counted);
  correct_ = std::move(correct);
}

double Accuracy::value() const { return share_correct("Accuracy", correct(), count()); }

ConfusionMatrix::ConfusionMatrix(int64_t classes, const ConfusionOptions& options)
    : options_(options), counts_(no_confusions(classes)) {}

ConfusionMatrix::ConfusionMatrix(const Tensor& counts, const ConfusionOptions& options)
    : options_(options), counts_(counts) {
  if (counts.dtype() != DType::i64 || counts.rank() != 2 || counts.dim(0) != counts.dim(1)) {
    detail::fail("ConfusionMatrix", "the counts are {}, but must be i64 [classes, classes]",
                 counts.spec());
  }
}

void ConfusionMatrix::add(const Tensor& scores, const Tensor& labels) {
  const int64_t classes = counts_.dim(0);
  const auto [guesses, truth, counted] =
      judge("ConfusionMatrix", scores, labels, classes,
            {.ignore_index = options_.ignore_index, .class_axis = options_.class_axis});
  counts_ = reshape(scatter_add(flatten(to(counts_, labels.device())), truth * classes + guesses,
                                cast(counted, DType::i64)),
                    {classes, classes});
}

Tensor ConfusionMatrix::counts() const { return to(counts_, Device::cpu()); }

double ConfusionMatrix::accuracy() const {
  return share_correct("ConfusionMatrix", sum(tril(triu(counts_))).item<int64_t>(),
                       sum(counts_).item<int64_t>());
}

void RocAuc::add(const Tensor& scores, const Tensor& labels) {
  constexpr const char* op = "RocAuc";
  if (!is_floating(scores.dtype()) || scores.shape() != labels.shape()) {
    detail::fail(op, "scores {} must be floating, one for each of the labels {}: that of class 1",
                 scores.spec(), labels.spec());
  }
  const std::vector<double> values = scores.to_vector<double>();
  const std::vector<double> truth = labels.to_vector<double>();
  std::array<std::vector<double>, 2> batch;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (options_.ignore_index && truth[i] == static_cast<double>(*options_.ignore_index)) continue;
    if (truth[i] != 0 && truth[i] != 1) {
      detail::fail(op, "label {} at position {} is neither 0 nor 1", truth[i], i);
    }
    if (std::isnan(values[i])) detail::fail(op, "the score at position {} is NaN", i);
    batch[truth[i] == 1].push_back(values[i]);
  }
  for (const int label : {0, 1}) {
    scores_[label].insert(scores_[label].end(), batch[label].begin(), batch[label].end());
  }
}

double RocAuc::value() const {
  auto [zeros, ones] = scores_;
  if (zeros.empty() || ones.empty()) {
    detail::fail("RocAuc", "it needs both classes, but has {} samples of label 0 and {} of label 1",
                 zeros.size(), ones.size());
  }
  std::ranges::sort(zeros);
  std::ranges::sort(ones);
  __uint128_t half_wins = 0;
  std::size_t below = 0;
  std::size_t not_above = 0;
  for (const double score : ones) {
    while (below < zeros.size() && zeros[below] < score) ++below;
    while (not_above < zeros.size() && zeros[not_above] <= score) ++not_above;
    half_wins += below + not_above;
  }
  return static_cast<double>(half_wins) /
         static_cast<double>(__uint128_t{2} * zeros.size() * ones.size());
}

}  // namespace spool
