#include "graph/blocks/merge.h"

#include <algorithm>
#include <cmath>

#include "devices/kernels/reduce.h"
#include "devices/portable/rules/normalize_rule.h"
#include "graph/rewrite/norm_parts.h"
#include "ops/shared/checks.h"

namespace spool::graph {
namespace {

using detail::MomentsOp;

template <class T>
T* elements_of(const Tensor& x) {
  return static_cast<T*>(TensorAccess::writable(x));
}

double share_of(const BlockLayout& layout, int64_t block) {
  return static_cast<double>(layout.rows_of(block)) / static_cast<double>(layout.rows);
}

/// The variance is the mean of the blocks' variances, plus the variance of their means.
template <class T>
bool pool_moments(double eps, const BlockLayout& layout, Inputs partials, Inputs results) {
  const int64_t channels = results[0].numel();
  std::vector<double> means(channels);
  std::vector<double> variances(channels);
  const T* const block_means = elements_of<T>(partials[MomentsOp::mean]);
  const T* const block_variances = elements_of<T>(partials[MomentsOp::variance]);
  for (int64_t block = 0, i = 0; block < layout.blocks(); ++block) {
    const double share = share_of(layout, block);
    for (int64_t c = 0; c < channels; ++c, ++i) means[c] += share * block_means[i];
  }
  for (int64_t block = 0, i = 0; block < layout.blocks(); ++block) {
    const double share = share_of(layout, block);
    for (int64_t c = 0; c < channels; ++c, ++i) {
      const double gap = block_means[i] - means[c];
      variances[c] += share * (block_variances[i] + gap * gap);
    }
  }
  for (int64_t c = 0; c < channels; ++c) {
    const auto variance = static_cast<T>(variances[c]);
    const T deviation = std::sqrt(variance + static_cast<T>(eps));
    // Far from zero, the rounding of the blocks' means would show in the variance.
    if (!portable::is_ordinary(deviation) || !(means[c] * means[c] <= 1024 * variances[c]))
      return false;
    elements_of<T>(results[MomentsOp::mean])[c] = static_cast<T>(means[c]);
    elements_of<T>(results[MomentsOp::variance])[c] = variance;
    elements_of<T>(results[MomentsOp::deviation])[c] = deviation;
  }
  return true;
}

template <class T>
void weigh_means(const BlockLayout& layout, const Tensor& partial) {
  T* value = elements_of<T>(partial);
  for (int64_t block = 0; block < layout.blocks(); ++block) {
    const auto share = static_cast<T>(share_of(layout, block));
    for (const T* const end = value + partial.dim(1); value < end; ++value) *value *= share;
  }
}

}  // namespace

bool may_run_again(const OpType& type) {
  return &type == &detail::op_type<MomentsOp> || &type == &detail::op_type<NormSumsOp>;
}

std::vector<Tensor> merge(const Node& node, const BlockLayout& layout, Inputs partials) {
  const DType dtype = partials[0].dtype();
  std::vector<Tensor> results;
  for (const Tensor& partial : partials)
    results.push_back(TensorAccess::allocate(partial.dim(1), dtype));
  if (const auto* moments = node.as<MomentsOp>()) {
    const auto pool = [&]<class T>(T) {
      return pool_moments<T>(moments->eps, layout, partials, results);
    };
    return detail::visit_float(dtype, pool) ? results : std::vector<Tensor>();
  }
  for (std::size_t i = 0; i < partials.size(); ++i) {
    if (node.type->row_rule(node.op, node.inputs).use == RowRule::averaged) {
      detail::visit_float(dtype, [&]<class T>(T) { weigh_means<T>(layout, partials[i]); });
    }
    kernels::launch(Device::cpu(), kernels::Reduce{kernels::ReduceFn::sum,
                                                   dtype,
                                                   {1, layout.blocks(), results[i].numel()},
                                                   detail::data_of(partials[i]),
                                                   TensorAccess::writable(results[i])});
    if (may_run_again(*node.type) && !is_all_finite(results[i])) return {};
  }
  return results;
}

}  // namespace spool::graph
