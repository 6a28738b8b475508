// custom_gradient and recompute: a whole function recorded as one node.
#include <spool/tape.h>
#include <spool/transforms.h>

#include <algorithm>

#include "autograd/op/primitives.h"
#include "autograd/op/registry.h"
#include "autograd/op/views.h"
#include "autograd/tape/elision.h"
#include "autograd/tape/shared_state.h"
#include "autograd/tape/sweep.h"
#include "autograd/transforms/custom_gradient_op.h"
#include "autograd/transforms/fingerprint.h"
#include "core/fail.h"

namespace spool {
namespace detail {

std::vector<TensorSpec> FinishedOutputs::infer(Inputs inputs) const {
  const Mapping* const of_inputs = Mapping::of(inputs);
  if (const Mapping* of_outputs = Mapping::of(*outputs);
      of_outputs && (!of_inputs || of_inputs->serial() < of_outputs->serial())) {
    fail(CustomGradientOp::name,
         "vmap maps a result of the function but none of its inputs, so a gradient would be lost; "
         "pass in what it captures");
  }
  std::vector<TensorSpec> specs;
  specs.reserve(outputs->size());
  for (const Tensor& y : *outputs) specs.push_back(y.spec());
  return specs;
}

void FinishedOutputs::view(const Views& call) const {
  for (int i = 0; i < std::ssize(*outputs); ++i) call.declare(i, (*outputs)[i]);
}

void CustomGradientOp::save(Save& call) const {
  call.all_inputs();
  for (int i = 0; i < output_count; ++i) call.output(i);
}

void CustomGradientOp::backward(Backward& call) const {
  std::vector<Tensor> arguments;
  arguments.reserve(call.input_count() + 2 * output_count);
  for (int i = 0; i < call.input_count(); ++i) arguments.push_back(call.input(i));
  for (int i = 0; i < output_count; ++i) arguments.push_back(call.output(i));
  for (int i = 0; i < output_count; ++i) {
    arguments.push_back(is_floating(call.output(i).dtype()) ? call.take_grad(i) : Tensor());
  }
  const Mapping* const mapping = this_thread().mapping;
  std::vector<Tensor> gradients = mapping ? mapping->call_rule(rule, arguments) : rule(arguments);
  if (std::ssize(gradients) != call.input_count()) {
    fail(name, "the rule gave {} gradients for {} inputs", gradients.size(), call.input_count());
  }
  for (int i = 0; i < call.input_count(); ++i) call.add_gradient(i, std::move(gradients[i]));
}

namespace {

/// Applies an op of FinishedOutputs. Its results stay stamped, as a captured parameter is no input
/// of it on a thread where no tape watches that parameter.
template <class Op>
std::vector<Tensor> apply_finished(const Op& op, const std::vector<Tensor>& inputs, bool lends) {
  std::vector<Tensor> results = apply_op(op, inputs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (lends && is_only_lent((*op.outputs)[i])) continue;
    const std::array<Tensor, 2> sources{(*op.outputs)[i], results[i]};
    stamp_outputs(this_thread(), sources, {&results[i], 1});
  }
  return results;
}

/// Its inputs are the tracked tensors that the function used, whether passed or captured.
struct RecomputeOp : FinishedOutputs {
  static constexpr const char* name = "recompute";
  Function f;
  std::vector<Tensor> arguments;
  Journal::Entries first_states = {};
  std::vector<Tensor> fingerprints = {};  ///< Of the first run's results.

  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    Recording recording;
    std::vector<Tensor> leaves(call.input_count());
    for (int i = 0; i < call.input_count(); ++i) {
      leaves[i] = call.input(i);
      if (call.wants(i)) recording.track(leaves[i]);
    }
    const int64_t leaf_count = recording.slot_count();
    recording.repeat_from(Sweep::recording_of(call));
    const std::vector<Tensor> again = [&] {
      const Journal replay(first_states);
      const ScopedValue as_at_first(this_thread().mapping, nullptr);
      return f(arguments);
    }();
    constexpr const char* complaint =
        "the function gave another result when it ran again, so its gradient would be wrong; what "
        "it captures has changed since, or another thread uses its Generator";
    if (std::ssize(again) != call.output_count()) fail(name, "{}", complaint);
    for (int i = 0; i < call.output_count(); ++i) {
      require_same_fingerprint(name, complaint, fingerprints[i], fingerprint(again[i]));
    }
    require_all_used(recording, leaf_count, again);
    backward_over(call, recording, leaves, again);
  }

  static void require_all_used(Recording& recording, int64_t leaf_count, Inputs results) {
    std::vector<bool> is_used(leaf_count);
    const auto use = [&](int64_t slot) {
      if (slot != no_slot && slot < leaf_count) is_used[slot] = true;
    };
    for (const Tensor& y : results) {
      recording.admit(y);
      use(recording.slot_of(y));
    }
    for (const Node& node : recording.nodes()) {
      for (const Edge& edge : node.inputs()) use(edge.slot);
    }
    if (std::find(is_used.begin(), is_used.end(), false) != is_used.end()) {
      throw_lost_gradient({0, 0, Gap::second_run});
    }
  }
};

/// A tape outside a vmap could not run the function again, and jvp would have to at once.
bool recompute_gives_way() {
  bool gives_way = this_thread().mapping != nullptr;
  for_each_visible(this_thread(), [&](const Recording& open) { gives_way |= !open.keeps_nodes(); });
  return gives_way;
}

}  // namespace

OpTypes custom_rule_ops() { return op_types<CustomGradientOp, RecomputeOp>(); }

}  // namespace detail

Function custom_gradient(const Function& f, const Function& gradient) {
  return [f, gradient](const std::vector<Tensor>& inputs) {
    std::vector<Tensor> outputs;
    {
      // The rule answers for whatever becomes of the inputs, on any thread.
      detail::Elision elision("custom_gradient", /*lends_to_threads=*/true);
      std::vector<Tensor> stand_ins;
      stand_ins.reserve(inputs.size());
      for (const Tensor& x : inputs) stand_ins.push_back(elision.stand_in(x));
      outputs = f(stand_ins);
      for (Tensor& y : outputs) {
        // Tapes outside a vmap see a use only in an op.
        if (detail::TensorAccess::is_mapped(y)) y = detail::identity(y);
      }
      elision.note_returned(outputs);
      if (!elision.uses().empty()) {
        detail::fail("custom_gradient",
                     "the function uses a tracked {} that is not one of its "
                     "inputs, so that gradient would be lost; pass it in, or detach it",
                     elision.uses().front().spec());
      }
    }
    return detail::apply_finished(
        detail::CustomGradientOp{{&outputs}, gradient, static_cast<int>(outputs.size())}, inputs,
        /*lends=*/true);
  };
}

Function recompute(const Function& f) {
  return [f](const std::vector<Tensor>& inputs) {
    if (detail::recompute_gives_way()) return f(inputs);
    std::vector<Tensor> outputs;
    std::vector<Tensor> used;
    detail::RecomputeOp op{{&outputs}, f, inputs};
    {
      detail::Journal journal;
      detail::Elision elision("recompute", /*lends_to_threads=*/false);
      outputs = f(inputs);
      elision.note_returned(outputs);
      used = elision.uses();
      op.first_states = journal.take_notes();
    }
    if (!used.empty()) {
      for (const Tensor& y : outputs) op.fingerprints.push_back(detail::fingerprint(y));
    }
    return detail::apply_finished(op, used, /*lends=*/false);
  };
}

}  // namespace spool
