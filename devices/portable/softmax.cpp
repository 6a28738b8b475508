#include "devices/kernels/softmax.h"

#include <cmath>

#include "devices/kernels/element_functions.h"
#include "devices/portable/portable.h"

namespace spool::portable {
namespace {

/// What a line of logits comes to once its largest is taken from each.
struct LogitSummary {
  double largest;
  double log_of_exps;  ///< log(sum(exp(logit - largest)))
  double total;        ///< sum(logit - largest)

  SPOOL_HD double log_probability(double logit) const { return logit - largest - log_of_exps; }
};

/// A NaN may lose here; it reaches the result through the sum of exps.
template <class T>
struct LargestLogitReducer {
  using Value = T;
  const T* logits;
  LogitSummary* summaries;

  SPOOL_HD Value load(ReducePosition at) const { return logits[at.offset]; }
  SPOOL_HD Value combine(Value a, Value b) const { return a > b ? a : b; }
  SPOOL_HD void store(int64_t line, Value largest) const { summaries[line].largest = largest; }
};

template <class T>
struct ShiftedLogitReducer {
  struct Value {
    double exps;
    double total;
  };
  const T* logits;
  LogitSummary* summaries;

  SPOOL_HD Value load(ReducePosition at) const {
    const double shifted = logits[at.offset] - summaries[at.output].largest;
    return {std::exp(shifted), shifted};
  }
  SPOOL_HD Value combine(Value a, Value b) const { return {a.exps + b.exps, a.total + b.total}; }
  SPOOL_HD void store(int64_t line, Value sums) const {
    summaries[line].log_of_exps = std::log(sums.exps);
    summaries[line].total = sums.total;
  }
};

template <class T>
void summarize_logits(const Executor& executor, const kernels::AxisExtents& extents,
                      const void* logits, LogitSummary* summaries) {
  executor.reduce(extents, LargestLogitReducer<T>{static_cast<const T*>(logits), summaries});
  executor.reduce(extents, ShiftedLogitReducer<T>{static_cast<const T*>(logits), summaries});
}

SPOOL_HD inline int64_t line_of(const kernels::AxisExtents& extents, int64_t index) {
  return index / (extents.length * extents.inner) * extents.inner + index % extents.inner;
}

template <class T>
struct SoftmaxBody {
  kernels::Softmax kernel;
  const LogitSummary* summaries;

  SPOOL_HD void operator()(int64_t index) const {
    const int64_t line = line_of(kernel.extents, index);
    const double log_p = summaries[line].log_probability(static_cast<const T*>(kernel.x)[index]);
    static_cast<T*>(kernel.y)[index] = static_cast<T>(kernel.log ? log_p : std::exp(log_p));
  }
};

template <class T>
struct SoftmaxGradReducer {
  using Value = double;
  kernels::SoftmaxGrad kernel;
  double* totals;

  SPOOL_HD Value load(ReducePosition at) const {
    const double dy = static_cast<const T*>(kernel.dy)[at.offset];
    return kernel.log
               ? dy
               : kernels::masked_product<double>(dy, static_cast<const T*>(kernel.y)[at.offset]);
  }
  SPOOL_HD Value combine(Value a, Value b) const { return a + b; }
  SPOOL_HD void store(int64_t line, Value total) const { totals[line] = total; }
};

template <class T>
struct SoftmaxGradBody {
  kernels::SoftmaxGrad kernel;
  const double* totals;

  SPOOL_HD void operator()(int64_t index) const {
    const auto total = static_cast<T>(totals[line_of(kernel.extents, index)]);
    const T y = static_cast<const T*>(kernel.y)[index];
    const T dy = static_cast<const T*>(kernel.dy)[index];
    static_cast<T*>(kernel.dx)[index] = kernel.log
                                            ? dy - kernels::masked_product(std::exp(y), total)
                                            : kernels::masked_product(y, dy - total);
  }
};

template <class T>
struct CrossEntropyLossBody {
  kernels::CrossEntropy kernel;
  const LogitSummary* summaries;

  SPOOL_HD void operator()(int64_t row) const {
    const LogitSummary summary = summaries[row];
    const int64_t label = kernel.labels[row];
    double loss = 0;
    if (kernel.smoothing < 1 && label >= 0 && label < kernel.classes) {
      const T logit = static_cast<const T*>(kernel.logits)[row * kernel.classes + label];
      loss -= (1 - kernel.smoothing) * summary.log_probability(logit);
    }
    if (kernel.smoothing > 0) {
      const double mean_shifted = summary.total / static_cast<double>(kernel.classes);
      loss += kernel.smoothing * (summary.log_of_exps - mean_shifted);
    }
    static_cast<T*>(kernel.y)[row] = static_cast<T>(loss);
  }
};

template <class T>
struct CrossEntropyGradBody {
  kernels::CrossEntropy kernel;
  const LogitSummary* summaries;

  SPOOL_HD void operator()(int64_t index) const {
    const int64_t row = index / kernel.classes;
    const double log_p =
        summaries[row].log_probability(static_cast<const T*>(kernel.logits)[index]);
    double target = kernel.smoothing / static_cast<double>(kernel.classes);
    if (index % kernel.classes == kernel.labels[row]) target += 1 - kernel.smoothing;
    static_cast<T*>(kernel.y)[index] = static_cast<T>(kernels::masked_product<double>(
        static_cast<const T*>(kernel.dy)[row], std::exp(log_p) - target));
  }
};

constexpr int64_t cost_of_exp = 16;

}  // namespace

void run(const Executor& executor, const kernels::Softmax& kernel) {
  const kernels::AxisExtents& extents = kernel.extents;
  const detail::Scratch<LogitSummary> summaries(extents.outer * extents.inner, executor.memory());
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    summarize_logits<T>(executor, extents, kernel.x, summaries.data());
    executor.map(extents.count(), SoftmaxBody<T>{kernel, summaries.data()}, cost_of_exp);
  });
}

void run(const Executor& executor, const kernels::SoftmaxGrad& kernel) {
  const kernels::AxisExtents& extents = kernel.extents;
  const detail::Scratch<double> totals(extents.outer * extents.inner, executor.memory());
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    executor.reduce(extents, SoftmaxGradReducer<T>{kernel, totals.data()});
    executor.map(extents.count(), SoftmaxGradBody<T>{kernel, totals.data()}, cost_of_exp);
  });
}

void run(const Executor& executor, const kernels::CrossEntropy& kernel) {
  const kernels::AxisExtents extents{kernel.rows, kernel.classes, 1};
  const detail::Scratch<LogitSummary> summaries(kernel.rows, executor.memory());
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    summarize_logits<T>(executor, extents, kernel.logits, summaries.data());
    if (kernel.dy) {
      executor.map(extents.count(), CrossEntropyGradBody<T>{kernel, summaries.data()}, cost_of_exp);
    } else {
      executor.map(kernel.rows, CrossEntropyLossBody<T>{kernel, summaries.data()});
    }
  });
}

}  // namespace spool::portable
