// The ops that are waiting to run, in the order of their calls.
#pragma once

#include <memory>
#include <memory_resource>
#include <vector>

#include "autograd/op/dispatch.h"
#include "core/tensor_access.h"

namespace spool::graph {

using detail::OpType;
using detail::TensorAccess;

/// One call of an op. Its graph owns what it points at.
struct Node {
  const OpType* type = nullptr;  ///< Null once it has been dropped.
  void* op = nullptr;
  std::span<Tensor> inputs;
  /// Each is pending, or only remembers its spec: one that is empty, or a view of an input.
  std::span<Tensor> outputs;
  bool has_fixed_weights = false;  ///< A product whose input 1 exists already, and is not training.
  std::shared_ptr<kernels::KeptForms> kept = {};

  /// The op, if it is an `Op`.
  template <class Op>
  const Op* as() const {
    return type == &detail::op_type<Op> ? static_cast<const Op*>(op) : nullptr;
  }
  bool is(std::string_view name) const { return type && type->name == name; }
};

/// A pending storage, which all its views share.
struct Value {
  int producer = 0;
  int uses = 0;
  int last_user = 0;
  bool escapes = false;  ///< Something outside the graph refers to it.
};

inline bool are_same(const Tensor& a, const Tensor& b) {
  return &TensorAccess::storage(a) == &TensorAccess::storage(b) && a.spec() == b.spec() &&
         TensorAccess::offset(a) == TensorAccess::offset(b);
}

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { clear(); }

  /// A pending tensor, to be the output of the next node.
  Tensor new_value(const TensorSpec& spec, std::shared_ptr<detail::PendingWork> work);
  /// With copies of these. It must be put among `nodes` or dropped.
  Node make_node(const OpType& type, const void* op, Inputs inputs, Inputs outputs);
  /// Lets go of a node's tensors and op.
  static void drop(Node& node);

  /// Removes the nodes that have been dropped or that nothing needs, and works out `values`.
  void analyse();
  /// `x` must be pending.
  const Value& value_of(const Tensor& x) const { return values[TensorAccess::storage(x).number]; }

  /// The one node that reads pending `x`, if it does so once and nothing else refers to `x`.
  Node* only_user(const Tensor& x);

  /// Runs a node whose inputs are ready, fulfils its outputs, and drops it.
  void run(Node& node);
  /// Drops every node. What has not been computed is lost.
  void clear() noexcept;

  std::vector<Node> nodes;
  std::vector<Value> values;

 private:
  std::span<Tensor> copy_of(Inputs tensors);

  std::pmr::monotonic_buffer_resource arena_{16 << 10};
  std::vector<TensorSpec> specs_;
  std::vector<Tensor> results_;
};

}  // namespace spool::graph
