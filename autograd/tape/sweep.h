#pragma once

#include <map>

#include "autograd/op/mapping.h"
#include "autograd/tape/recording.h"

namespace spool::detail {

/// One reverse pass over a closed recording.
class Sweep {
 public:
  /// With `linear_for`, throws if a rule hides its use of a cotangent from that recording.
  explicit Sweep(Recording& recording, const Recording* linear_for = nullptr)
      : Sweep(recording, linear_for, recording.slot_count()) {}

  /// Gives `output` its cotangent, which must match it. An undefined cotangent adds nothing.
  void seed(const char* caller, const Tensor& output, Tensor cotangent);

  void run_and_free_nodes();
  void run_and_keep_nodes();

  /// The gradient of a tracked leaf; undefined if nothing reached it.
  Tensor gradient(uint64_t id) const;
  /// The same, with zeros in place of nothing. `leaf` needs no values.
  Tensor gradient_or_zeros(const Tensor& leaf) const;

  /// What one op's rule gives for its inputs, apart from any sweep. An edge's slot says only
  /// whether it is tracked.
  static std::vector<Tensor> apply_rule(Recording& recording, const OpType& type, const void* op,
                                        std::span<Edge> edges, std::vector<Tensor> cotangents,
                                        const Recording* linear_for);

  /// Removes and returns what other uses of an input have added so far, or an undefined tensor, so
  /// that a kernel can add to it. The rule must then include it in `add_gradient`.
  static Tensor take_accumulated(Backward& call, int input);
  /// The same, or else that of the tensor from which ops of type `view` made the input, in that
  /// tensor's shape. Their gradient must be a reshape, and `view` the same in every call.
  static Tensor take_accumulated(Backward& call, int input, const OpType& view);
  /// Those of the sweep which made `call`.
  static const Recording& recording_of(const Backward& call) { return call.sweep_.recording_; }
  static const Recording* linear_for(const Backward& call) { return call.sweep_.linear_for_; }

 private:
  friend class spool::Backward;

  Sweep(Recording& recording, const Recording* linear_for, int64_t slots);

  void differentiate(const Node& node, bool may_loop = true);
  void differentiate_mapped(const Node& node, Backward& call);
  void accumulate(int64_t slot, Tensor&& value);
  void settle(int64_t slot);
  void finish();

  Recording& recording_;
  const Recording* linear_for_;
  std::pmr::vector<Tensor> gradients_;
  /// A long sum is taken in blocks, which keeps it accurate. These are, by slot, the terms in the
  /// present block, and the sum of the blocks before.
  std::pmr::vector<int64_t> terms_;
  std::map<int64_t, Tensor> earlier_blocks_;
  std::pmr::vector<int64_t> viewed_slots_{tape_memory()};  ///< By slot, once it is needed.
};

/// `cotangent` if there is one, or else ones for an output of one element.
Tensor cotangent_or_one(const char* caller, const Tensor& output, const Tensor& cotangent);

/// A gradient rule by way of a plain decomposition: `plain` maps the op's inputs, all of which must
/// have been saved, to its outputs with other ops. It is right to any order.
void backward_through(Backward& call, TensorsFunction plain);

/// Passes `call`'s cotangents back from `outputs` through `recording` to `leaves`, which stand for
/// its inputs.
void backward_over(Backward& call, Recording& recording, Inputs leaves, Inputs outputs);

}  // namespace spool::detail
