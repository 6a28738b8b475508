#include <algorithm>
#include <unordered_map>

#include "devices/portable/rules/normalize_rule.h"
#include "graph/rewrite/norm_parts.h"
#include "graph/rewrite/rewrites.h"
#include "graph/switches.h"
#include "ops/arrange/strided.h"
#include "ops/window/conv_op.h"

namespace spool::graph {
namespace {

/// Takes x, the filter, a bias, and then optionally a tensor to add.
struct FusedConvOp {
  static constexpr const char* name = "conv";
  static constexpr unsigned overwritable_inputs = 0b1000;
  detail::ConvOp conv;
  double ceiling = INFINITY;
  SPOOL_ATTRIBUTES(conv, ceiling);

  detail::RowRule row_rule(Inputs inputs) const { return conv.row_rule(inputs); }

  void forward(Forward& call) const {
    kernels::Conv kernel = conv.plan.kernel(kernels::ConvPass::forward, call);
    kernel.bias = detail::data_of(call.input(2));
    kernel.relu = conv.fuses_relu;
    kernel.ceiling = ceiling;
    kernel.accumulate = call.input_count() > 3;
    if (kernel.accumulate) detail::start_from(call.input(3), kernel.result);
    kernels::launch(call.device(), kernel);
  }
};

/// The same op under the names of what it stands for.
const OpType& fused_conv_type(bool has_norm, bool has_add, bool has_relu) {
  static constexpr std::array<OpType, 8> types = [] {
    constexpr std::array names = {"conv",
                                  "conv+relu",
                                  "conv+add",
                                  "conv+add+relu",
                                  "conv+batch_norm",
                                  "conv+batch_norm+relu",
                                  "conv+batch_norm+add",
                                  "conv+batch_norm+add+relu"};
    std::array<OpType, 8> named{};
    for (std::size_t i = 0; i < names.size(); ++i) {
      named[i] = detail::make_op_type<FusedConvOp>();
      named[i].name = names[i];
    }
    return named;
  }();
  return types[4 * has_norm + 2 * has_add + has_relu];
}

std::shared_ptr<kernels::KeptForms> forms_of(const std::shared_ptr<KeptWeight>& kept) {
  return {kept, &kept->forms};
}

using FoldedBytes = std::unordered_map<const detail::Storage*, int64_t>;

/// One convolution, and the nodes after it that it has taken in so far.
class Epilogue {
 public:
  Epilogue(Graph& graph, int index, KeptWeights& weights, FoldedBytes& folded_bytes)
      : graph_(graph),
        index_(index),
        weights_(weights),
        folded_bytes_(folded_bytes),
        node_(graph.nodes[index]),
        op_{*node_.as<detail::ConvOp>()},
        inputs_(node_.inputs.begin(), node_.inputs.end()) {
    inputs_.resize(3);
  }

  bool fuse() {
    const bool has_norm = take_norm();
    const bool has_add = take_add();
    take_relu();
    if (taken_.size() == 1) return false;
    if (!inputs_[2].defined()) inputs_[2] = bias_of([](int64_t) { return 0.0; });
    Node fused = graph_.make_node(fused_conv_type(has_norm, has_add, op_.conv.fuses_relu), &op_,
                                  inputs_, taken_.back()->outputs);
    fused.has_fixed_weights = node_.has_fixed_weights;
    if (folded_) fused.kept = forms_of(folded_);
    for (Node* node : taken_) Graph::drop(*node);
    node_ = std::move(fused);
    graph_.values[TensorAccess::storage(node_.outputs[0]).number].producer = index_;
    return true;
  }

 private:
  const Tensor& result() const { return taken_.back()->outputs[0]; }

  bool is_result(const Tensor& x) const { return are_same(x, result()); }

  /// The only reader of the result so far, if the epilogue can go on.
  Node* next() const { return op_.conv.fuses_relu ? nullptr : graph_.only_user(result()); }

  template <class At>
  Tensor bias_of(const At& at) const {
    return detail::visit_float(result().dtype(), [&]<class T>(T) {
      return detail::tabulate(result().dim(-1), [&](int64_t c) { return static_cast<T>(at(c)); });
    });
  }

  bool take_norm() {
    Node* const user = next();
    const auto* norm = user ? user->as<detail::BatchNormOp>() : nullptr;
    if (!norm || !node_.has_fixed_weights || !switches.keeps_weights ||
        !is_result(user->inputs[0]) || norm->axis != result().rank() - 1 ||
        !std::ranges::all_of(user->inputs.subspan(1), TensorAccess::is_ready) ||
        (inputs_[2].defined() && !TensorAccess::is_ready(inputs_[2]))) {
      return false;
    }
    // A filter that many norms share would be folded afresh on every call.
    const detail::Storage& filter = TensorAccess::storage(inputs_[1]);
    folded_bytes_[&filter] += detail::byte_size(inputs_[1].spec());
    if (folded_bytes_[&filter] > (KeptWeights::most_copies - 1) * filter.bytes) return false;
    std::vector<double> gains(result().dim(-1));
    bool is_ordinary = true;
    const kernels::Normalize kernel = norm->numbers(user->inputs);
    Tensor bias = detail::visit_float(kernel.dtype, [&]<class T>(T) {
      const auto* const own = static_cast<const T*>(detail::data_of(inputs_[2]));
      return bias_of([&](int64_t c) {
        const auto channel = portable::NormChannel<T>::of(kernel, c);
        is_ordinary &= channel.ordinary;
        gains[c] = channel.gain;
        return ((own ? own[c] : 0.0) - channel.mean) * channel.gain + channel.bias;
      });
    });
    if (!is_ordinary || !is_all_finite(bias)) return false;
    auto folded = weights_.find(inputs_[1], std::move(gains));
    if (!folded->scaled.defined()) return false;
    folded_ = std::move(folded);
    inputs_[1] = folded_->scaled;
    inputs_[2] = std::move(bias);
    op_.conv.fuses_relu = norm->relu;
    taken_.push_back(user);
    return true;
  }

  bool take_add() {
    Node* const user = next();
    if (!user || !user->is("add") || user->inputs[0].spec() != user->inputs[1].spec()) return false;
    const int own = is_result(user->inputs[0]) ? 0 : 1;
    const Tensor& other = user->inputs[1 - own];
    if (!is_result(user->inputs[own]) ||
        (!TensorAccess::is_ready(other) && graph_.value_of(other).producer > index_)) {
      return false;
    }
    inputs_.push_back(other);
    taken_.push_back(user);
    return true;
  }

  void take_relu() {
    Node* const user = next();
    if (!user || !is_result(user->inputs[0])) return;
    if (user->is("clamp")) {
      const detail::Attributes bounds(*user->type, user->op);
      if (bounds.real("low") != 0) return;
      op_.ceiling = bounds.real("high");
    } else if (!user->is("relu")) {
      return;
    }
    op_.conv.fuses_relu = true;
    taken_.push_back(user);
  }

  Graph& graph_;
  int index_;
  KeptWeights& weights_;
  FoldedBytes& folded_bytes_;
  Node& node_;
  FusedConvOp op_;
  std::vector<Tensor> inputs_;
  std::vector<Node*> taken_ = {&node_};
  std::shared_ptr<KeptWeight> folded_;
};

}  // namespace

void fuse_products(Graph& graph, KeptWeights& weights) {
  FoldedBytes folded_bytes;
  bool has_changed = false;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    Node& node = graph.nodes[i];
    if (std::ranges::any_of(node.inputs, [](const Tensor& x) { return x.numel() == 0; })) continue;
    const bool is_conv = node.as<detail::ConvOp>() && !node.as<detail::ConvOp>()->plan.masked;
    if (is_conv && switches.fuses_epilogues)
      has_changed |= Epilogue(graph, i, weights, folded_bytes).fuse();
    if (node.has_fixed_weights && !node.kept && switches.keeps_weights) {
      node.kept = forms_of(weights.find(node.inputs[1]));
    }
  }
  if (has_changed) graph.analyse();
}

}  // namespace spool::graph
