#include "autograd/tape/sweep.h"

#include <algorithm>

#include "autograd/op/primitives.h"
#include "core/fail.h"

namespace spool {

using detail::fail;
using detail::no_slot;
using detail::TensorAccess;

const detail::Edge& Backward::input_edge(int index) const {
  if (index < 0 || index >= input_count_) fail(name_, "it has no input {}", index);
  return edges_[index];
}

const detail::Edge& Backward::output_edge(int index) const {
  if (index < 0 || index >= output_count_) fail(name_, "it has no output {}", index);
  return edges_[input_count_ + index];
}

bool Backward::wants(int input) const { return input_edge(input).slot != no_slot; }

const Tensor& Backward::input(int index) const {
  const Tensor& value = input_edge(index).value;
  if (!value.defined()) fail(name_, "backward reads input {}, which save did not keep", index);
  return value;
}

const Tensor& Backward::output(int index) const {
  const Tensor& value = output_edge(index).value;
  if (!value.defined()) fail(name_, "backward reads output {}, which save did not keep", index);
  return value;
}

const TensorSpec& Backward::input_spec(int index) const {
  return TensorAccess::remembered_spec(input_edge(index).value);
}

bool Backward::has_grad(int output) const {
  const int64_t slot = output_edge(output).slot;
  return slot != no_slot && sweep_.gradients_[slot].defined();
}

const Tensor& Backward::grad(int output) {
  const detail::Edge& edge = output_edge(output);
  if (edge.slot == no_slot) fail(name_, "output {} is not floating, so it has no gradient", output);
  Tensor& cotangent = sweep_.gradients_[edge.slot];
  if (!cotangent.defined())
    cotangent = detail::filled(TensorAccess::remembered_spec(edge.value), 0);
  return cotangent;
}

Tensor Backward::take_grad(int output) {
  grad(output);
  return std::move(sweep_.gradients_[output_edge(output).slot]);
}

void Backward::add_gradient(int input, Tensor value) {
  if (!wants(input) || !value.defined()) return;
  if (value.spec() != input_spec(input)) {
    fail(name_,
         "its gradient rule gave {} for input {}, which is {}; shape, dtype and device must match",
         value.spec(), input, input_spec(input));
  }
  if (must_stay_tracked_ && !sweep_.linear_for_->tracks(value)) {
    fail(name_,
         "jvp needs gradient rules made of differentiable ops, but the gradient of input {} "
         "does not depend on the cotangent through any; give no gradient where it is zero",
         input);
  }
  sweep_.accumulate(input_edge(input).slot, std::move(value));
}

namespace detail {
namespace {

void add_to(Tensor& total, Tensor&& value) {
  if (total.defined()) value = add_alike(std::move(total), std::move(value));
  total = std::move(value);
}

}  // namespace

Sweep::Sweep(Recording& recording, const Recording* linear_for, int64_t slots)
    : recording_(recording),
      linear_for_(linear_for),
      gradients_(slots, tape_memory()),
      terms_(slots, tape_memory()) {}

std::vector<Tensor> Sweep::apply_rule(Recording& recording, const OpType& type, const void* op,
                                      std::span<Edge> edges, std::vector<Tensor> cotangents,
                                      const Recording* linear_for) {
  for (Edge& edge : edges) {
    if (edge.slot != no_slot) edge.slot = &edge - edges.data();
  }
  const auto outputs = static_cast<int>(cotangents.size());
  const int inputs = static_cast<int>(edges.size()) - outputs;
  Sweep sweep(recording, linear_for, std::ssize(edges));
  std::ranges::move(cotangents, sweep.gradients_.begin() + inputs);
  sweep.differentiate({&type, const_cast<void*>(op), edges.data(), inputs, outputs}, false);
  for (int i = 0; i < inputs; ++i) sweep.settle(i);
  return {sweep.gradients_.begin(), sweep.gradients_.begin() + inputs};
}

void Sweep::seed(const char* caller, const Tensor& output, Tensor cotangent) {
  if (!cotangent.defined()) return;
  const TensorSpec& spec = TensorAccess::remembered_spec(output);
  if (cotangent.spec() != spec) {
    fail(caller, "the cotangent is {} but the output is {}; shape, dtype and device must match",
         cotangent.spec(), spec);
  }
  if (recording_.tracks(output)) accumulate(recording_.slot_of(output), std::move(cotangent));
}

void Sweep::run_and_free_nodes() {
  while (!recording_.nodes().empty()) {
    differentiate(recording_.nodes().back());
    recording_.drop_last_node();
  }
  finish();
}

void Sweep::run_and_keep_nodes() {
  const std::span nodes = recording_.nodes();
  std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node& node) { differentiate(node); });
  finish();
}

void Sweep::finish() {
  while (!earlier_blocks_.empty()) settle(earlier_blocks_.begin()->first);
  for (const Gap& gap : recording_.gaps()) {
    for (int64_t slot = gap.begin; slot < std::min(gap.end, recording_.slot_count()); ++slot) {
      if (gradients_[slot].defined()) throw_lost_gradient(gap);
    }
  }
}

Tensor Sweep::gradient(uint64_t id) const {
  const int64_t slot = recording_.slot_of(id);
  return slot == no_slot ? Tensor() : gradients_[slot];
}

Tensor Sweep::gradient_or_zeros(const Tensor& leaf) const {
  Tensor found = gradient(TensorAccess::id(leaf));
  return found.defined() ? found : filled(TensorAccess::remembered_spec(leaf), 0);
}

Tensor Sweep::take_accumulated(Backward& call, int input) {
  if (!call.wants(input)) return {};
  return std::move(call.sweep_.gradients_[call.input_edge(input).slot]);
}

Tensor Sweep::take_accumulated(Backward& call, int input, const OpType& view) {
  Tensor total = take_accumulated(call, input);
  if (total.defined() || !call.wants(input)) return total;
  Sweep& sweep = call.sweep_;
  if (sweep.viewed_slots_.empty()) {
    sweep.viewed_slots_.assign(sweep.gradients_.size(), no_slot);
    for (const Node& node : sweep.recording_.nodes()) {
      if (node.type != &view) continue;
      const int64_t source = node.inputs()[0].slot;
      const int64_t origin = sweep.viewed_slots_[source];
      sweep.viewed_slots_[node.outputs()[0].slot] = origin == no_slot ? source : origin;
    }
  }
  const int64_t origin = sweep.viewed_slots_[call.input_edge(input).slot];
  return origin == no_slot ? Tensor() : std::move(sweep.gradients_[origin]);
}

void Sweep::differentiate(const Node& node, bool may_loop) {
  Backward call(node.type->name, *this, node.edges, node.input_count, node.output_count);
  if (!earlier_blocks_.empty()) {
    for (const Edge& edge : node.outputs()) settle(edge.slot);
  }
  bool reached = false;
  for (int i = 0; i < node.output_count; ++i) {
    if (!call.has_grad(i)) continue;
    reached = true;
    if (linear_for_ && linear_for_->tracks(call.grad(i))) call.must_stay_tracked_ = true;
  }
  if (!reached) return;
  const ScopedValue blame(this_thread().backward_of, node.type->name);
  if (node.is_watch) return call.add_gradient(0, call.grad());
  if (!node.type->backward) {
    fail(node.type->name, "it has no gradient rule; give the op a backward, or detach its inputs");
  }
  if (may_loop && this_thread().mapping && !node.type->is_built_in()) {
    differentiate_mapped(node, call);
  } else {
    node.type->backward(node.op, call);
  }
  for (const Edge& edge : node.outputs()) {
    if (edge.slot != no_slot) gradients_[edge.slot] = Tensor();
  }
}

void Sweep::differentiate_mapped(const Node& node, Backward& call) {
  std::vector<Edge> edges(node.edges, node.edges + node.input_count + node.output_count);
  std::vector<Tensor> arguments(edges.size());
  std::ranges::transform(edges, arguments.begin(), &Edge::value);
  for (int i = 0; i < node.output_count; ++i)
    arguments.push_back(call.has_grad(i) ? call.take_grad(i) : Tensor());
  const auto rule = [&](const std::vector<Tensor>& given) {
    for (std::size_t i = 0; i < edges.size(); ++i) edges[i].value = given[i];
    return apply_rule(recording_, *node.type, node.op, edges,
                      {given.end() - node.output_count, given.end()}, linear_for_);
  };
  std::vector<Tensor> gradients = this_thread().mapping->call_rule(rule, arguments);
  for (int i = 0; i < node.input_count; ++i) call.add_gradient(i, std::move(gradients[i]));
}

void Sweep::accumulate(int64_t slot, Tensor&& value) {
  Tensor& total = gradients_[slot];
  add_to(total, std::move(value));
  // Ending a block takes a pass over the whole, which must not outweigh adding small parts to it.
  constexpr int64_t block = 1024;
  ++terms_[slot];
  if (terms_[slot] < block || terms_[slot] < total.numel() / block) return;
  terms_[slot] = 0;
  add_to(earlier_blocks_[slot], std::move(total));
}

void Sweep::settle(int64_t slot) {
  if (auto blocks = earlier_blocks_.extract(slot))
    add_to(gradients_[slot], std::move(blocks.mapped()));
}

Tensor cotangent_or_one(const char* caller, const Tensor& output, const Tensor& cotangent) {
  if (!is_floating(output.dtype())) {
    fail(caller, "the output has dtype {}, but only floating tensors have gradients",
         output.dtype());
  }
  if (cotangent.defined()) return cotangent;
  if (output.numel() != 1) {
    fail(
        caller,
        "the output has shape {}, not one element; reduce it with sum or mean, or give a cotangent",
        output.shape());
  }
  return filled(output.spec(), 1);
}

void backward_through(Backward& call, TensorsFunction plain) {
  Recording recording;
  std::vector<Tensor> inputs(call.input_count());
  for (int i = 0; i < call.input_count(); ++i) {
    inputs[i] = call.wants(i) ? recording.watch(call.input(i)) : call.input(i);
  }
  backward_over(call, recording, inputs, plain(inputs));
}

void backward_over(Backward& call, Recording& recording, Inputs leaves, Inputs outputs) {
  const char* const op = this_thread().backward_of;
  recording.close();
  Sweep sweep(recording, Sweep::linear_for(call));
  for (int i = 0; i < call.output_count(); ++i) {
    if (call.has_grad(i)) sweep.seed(op, outputs[i], call.take_grad(i));
  }
  // Rules that add a small part to a large total can then do so in place.
  for (int i = 0; i < call.input_count(); ++i) {
    sweep.seed(op, leaves[i], Sweep::take_accumulated(call, i));
  }
  sweep.run_and_free_nodes();
  for (int i = 0; i < call.input_count(); ++i) {
    call.add_gradient(i, sweep.gradient(TensorAccess::id(leaves[i])));
  }
}

}  // namespace detail
}  // namespace spool
