#include <spool/arrange.h>
#include <spool/evaluation.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <algorithm>

#include "autograd/op/dispatch.h"
#include "autograd/tape/shared_state.h"
#include "core/tensor_access.h"
#include "devices/kernels/walk.h"
#include "ops/arrange/strided.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"

namespace spool {

/// It is reached through Held, so that a function that runs again does not add again.
struct detail::TallyState {
  Tensor correct = scalar<int64_t>(0);
  Tensor count = correct;
  Tensor cells = {};                               ///< A ConfusionMatrix's, flat.
  std::array<std::vector<double>, 2> scores = {};  ///< A RocAuc's, by label.
  StateMutex mutex = {};
};

detail::Tally::Tally() : state(std::make_shared<TallyState>()) {}
detail::Tally::Tally(const Tally& other)
    : state(std::make_shared<TallyState>(*Held(other.state))) {}

detail::Tally& detail::Tally::operator=(const Tally& other) {
  if (this == &other) return *this;
  TallyState copy = *Held(other.state);
  *Held(state) = std::move(copy);
  return *this;
}

using detail::Held;

namespace {

/// A batch, with one row for each sample.
struct JudgedBatch {
  Tensor guesses;  ///< i64 [samples, top_k]
  Tensor labels;   ///< i64 [samples, 1]
  Tensor counted;  ///< bool [samples, 1]. All false if a GPU is going to refuse the batch.
};

Tensor as_classes(const Tensor& x) { return cast(detach(x), DType::i64); }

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
  const auto column = [](const Tensor& x) { return reshape(x, {x.numel(), 1}); };
  const auto is_outside = [&](const Tensor& x) { return logical_or(x < 0, x >= bound); };
  const Tensor whole = as_classes(labels);
  const auto checked = detail::checked_labels(op, whole, bound, options.ignore_index);
  const Tensor truth = column(checked.classes);
  const Tensor counted = checked.counted.defined() ? column(checked.counted) : truth >= 0;
  Tensor is_refused = any(is_outside(truth));
  const auto require_none = [&](const Tensor& flags, const char* complaint) {
    detail::require_none(op, flags, complaint);
    is_refused = logical_or(is_refused, any(flags));
  };
  if (is_floating(labels.dtype())) {
    require_none(not_equal(cast(whole, DType::f64), cast(detach(labels), DType::f64)),
                 "a label is not a whole number");
  }
  if (are_guesses) {
    const Tensor guesses =
        detail::checked_indices(op, "guess", where(counted, column(as_classes(scores)), 0), bound);
    is_refused = logical_or(is_refused, any(is_outside(guesses)));
    return {guesses, truth, logical_and(counted, logical_not(is_refused))};
  }
  const auto [outer, length, inner] = kernels::extents_around(scores.shape(), axis, axis);
  const auto [best, guesses] =
      top_k(reshape(detach(scores), {outer, length, inner}), options.top_k, 1);
  const auto by_sample = [&](const Tensor& x) {
    return reshape(transpose(x, {0, 2, 1}), {labels.numel(), options.top_k});
  };
  // A NaN sorts first, so the best scores show it.
  require_none(logical_and(is_nan(cast(by_sample(best), DType::f32)), counted), "a score is NaN");
  return {by_sample(guesses), truth, logical_and(counted, logical_not(is_refused))};
}

void add_batch(const char* op, const detail::Tally& tally, const Tensor& scores,
               const Tensor& labels, std::optional<int64_t> classes,
               const AccuracyOptions& options) {
  // A total that waited for a compiled call would be lost if that failed.
  const detail::OpsAtOnce at_once(op);
  const auto [guesses, truth, counted] = judge(op, scores, labels, classes, options);
  const Device device = labels.device();
  const Held state(tally.state);
  Tensor correct = to(state->correct, device) + sum(logical_and(equal(guesses, truth), counted));
  Tensor count = to(state->count, device) + sum(counted);
  detail::TensorAccess::wait_for(correct);  // It throws for a mapped one.
  if (classes) {
    const Tensor places = where(counted, truth * *classes + guesses, 0);
    const Tensor ones = cast(counted, DType::i64);
    Tensor& cells = state->cells = to(state->cells, device);
    // In place if it can be. Otherwise the old ones must outlast a copy that finds no memory.
    cells =
        scatter_add(detail::TensorAccess::is_sole_owner(cells) ? std::move(cells) : Tensor(cells),
                    places, ones);
  }
  state->correct = std::move(correct);
  state->count = std::move(count);
}

double share_correct(const char* op, const detail::Tally& tally) {
  const Held state(tally.state);
  const double count = state->count.item();
  if (count == 0) detail::fail(op, "no sample has counted, so there is no accuracy");
  return state->correct.item() / count;
}

Tensor no_confusions(int64_t classes) {
  detail::require_at_least("ConfusionMatrix", "the number of classes", classes, 1);
  return zeros({classes, classes}, {.dtype = DType::i64});
}

}  // namespace

Accuracy::Accuracy(const AccuracyOptions& options) : options_(options) {
  detail::require_at_least("Accuracy", "top_k", options.top_k, 1);
}

void Accuracy::add(const Tensor& scores, const Tensor& labels) {
  add_batch("Accuracy", tally_, scores, labels, {}, options_);
}

double Accuracy::value() const { return share_correct("Accuracy", tally_); }
int64_t Accuracy::correct() const { return Held(tally_.state)->correct.item<int64_t>(); }
int64_t Accuracy::count() const { return Held(tally_.state)->count.item<int64_t>(); }

ConfusionMatrix::ConfusionMatrix(int64_t classes, const AccuracyOptions& options)
    : ConfusionMatrix(no_confusions(classes), options) {}

ConfusionMatrix::ConfusionMatrix(const Tensor& counts, const AccuracyOptions& options)
    : options_(options), classes_(counts.rank() == 2 ? counts.dim(0) : 0) {
  constexpr const char* op = "ConfusionMatrix";
  if (counts.dtype() != DType::i64 || counts.shape() != Shape{classes_, classes_}) {
    detail::fail(op, "the counts are {}, but must be i64 [classes, classes]", counts.spec());
  }
  if (options.top_k != 1) detail::fail(op, "top_k is {}, but it counts one guess", options.top_k);
  const detail::OpsAtOnce at_once(op);
  const Held state(tally_.state);
  const Tensor rows = arange(classes_, {.dtype = DType::i64, .device = counts.device()});
  state->cells = flatten(counts);
  state->correct = sum(take(state->cells, rows * (classes_ + 1)));
  state->count = sum(counts);
}

void ConfusionMatrix::add(const Tensor& scores, const Tensor& labels) {
  add_batch("ConfusionMatrix", tally_, scores, labels, classes_, options_);
}

Tensor ConfusionMatrix::counts() const {
  return to(reshape(Held(tally_.state)->cells, {classes_, classes_}), Device::cpu());
}

double ConfusionMatrix::accuracy() const { return share_correct("ConfusionMatrix", tally_); }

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
  const Held state(tally_.state);
  for (const int label : {0, 1}) {
    std::ranges::copy(batch[label], std::back_inserter(state->scores[label]));
  }
}

double RocAuc::value() const {
  auto [zeros, ones] = Held(tally_.state)->scores;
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
