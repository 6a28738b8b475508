#include "autograd/tape/recording.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "autograd/op/mapping.h"
#include "autograd/op/primitives.h"
#include "autograd/tape/elision.h"
#include "core/fail.h"

namespace spool::detail {

void throw_lost_gradient(const Gap& gap) {
  if (gap.cause == Gap::second_run) {
    fail("recompute",
         "the function used other tracked tensors when it ran again, so their gradient would be "
         "lost; capture by value, and keep nothing from one run for the next");
  }
  if (gap.cause == Gap::capture) {
    fail(gap.op,
         "a tensor left the function by another way than its results, such as a capture, so its "
         "gradient would be lost; return it too, or detach it");
  }
  fail("Tape",
       "another thread computed a tensor from what it watches, so its gradient would be lost; "
       "compute it on the tape's thread, give that thread a tape of its own, or detach it");
}

Recording::Recording(std::vector<uint64_t> parameter_ids)
    : ThreadLink(this), serial_(this_thread().next_serial()) {
  for (const uint64_t id : parameter_ids) slots_.insert(id);
  opened_at_ = announce_tape(serial_, std::move(parameter_ids));
}

Recording::~Recording() {
  close();
  while (!nodes_.empty()) drop_last_node();
}

void Recording::close() {
  if (!std::exchange(open_, false)) return;
  leave_thread();
  withdraw_tape(serial_);
}

void Recording::require_within_reach(const Tensor& x) const {
  if (const Mapping* mapping = Mapping::of({&x, 1}); mapping && mapping->serial() > serial_) {
    fail("vmap",
         "a tape from outside its function cannot watch or differentiate what it maps; make the "
         "tape inside, or use the function's result");
  }
}

Tensor Recording::watch(const Tensor& x) {
  require_within_reach(x);
  Tensor alias = identity(x);
  if (tracks(alias) && !elision()) nodes_.back().is_watch = true;
  track(alias);
  bind(alias);
  return alias;
}

void Recording::admit_missed(const Tensor& x) {
  const Gap gap{slot_count(), slot_count() + 1, has_missed(x) ? Gap::thread : Gap::second_run};
  if (!elision()) {
    gaps_.reserve(std::bit_ceil(gaps_.size() + 1));
    track(x);
    gaps_.push_back(gap);
  } else if (elision()->lends_to_threads() && is_only_lent(x)) {
    track(x);
  } else {
    // It would count as made by the function, and no gradient would be seen to reach it.
    throw_lost_gradient(gap);
  }
}

void Recording::begin_elision(Elision& elision) {
  elided_.reserve(elided_.size() + 1);
  if (elided_.empty()) gaps_.push_back({slot_count(), INT64_MAX, Gap::capture, elision.op()});
  elided_.push_back({&elision, slot_count()});
}

void Recording::end_elision() {
  elided_.pop_back();
  if (elided_.empty()) gaps_.back().end = slot_count();
}

void Recording::report_uses(Inputs tensors) const {
  const auto [elision, first_slot] = elided_.back();
  for (const Tensor& x : tensors) {
    if (const int64_t slot = slot_of(x); slot != no_slot && slot < first_slot) elision->note_use(x);
  }
}

void Recording::bind(Tensor& x) const {
  TensorAccess::set_tape(x, std::max(TensorAccess::tape(x), serial_));
}

void Recording::track_outputs(std::span<Tensor> outputs, bool bound_to_thread) {
  for (Tensor& y : outputs) {
    if (!is_floating(y.dtype())) continue;
    track(y);
    if (bound_to_thread) bind(y);
  }
}

uint64_t Recording::tracked_bits(Inputs inputs) const {
  uint64_t bits = 0;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (tracks(inputs[i])) bits |= SavePlan::bit(i);
  }
  return bits;
}

void Recording::record(const OpType& type, const void* op, Inputs inputs,
                       std::span<Tensor> outputs) {
  const uint64_t wanted = tracked_bits(inputs);
  const auto carries_gradient = [](const Tensor& y) { return is_floating(y.dtype()); };
  if (wanted == 0 || std::none_of(outputs.begin(), outputs.end(), carries_gradient)) return;
  if (elision()) {
    report_uses(inputs);
    track_outputs(outputs, !elision()->lends_to_threads());
  } else {
    append(type, op, inputs, outputs, wanted);
  }
}

void Recording::append(const OpType& type, const void* op, Inputs inputs, std::span<Tensor> outputs,
                       uint64_t wanted) {
  const SavePlan save(type, op, wanted);

  // All that can throw comes first, so that a node is whole or absent.
  const Node node{&type, arena_.allocate(type.size, type.alignment),
                  static_cast<Edge*>(arena_.allocate(
                      (inputs.size() + outputs.size()) * sizeof(Edge), alignof(Edge))),
                  static_cast<int>(inputs.size()), static_cast<int>(outputs.size())};
  track_outputs(outputs, true);
  if (nodes_.size() == nodes_.capacity()) nodes_.reserve(2 * nodes_.size() + 16);
  type.copy(node.op, op);

  Edge* edge = node.edges;
  const auto connect = [&](const Tensor& x, bool saved) { new (edge++) Edge(edge_to(x, saved)); };
  for (int i = 0; i < node.input_count; ++i) connect(inputs[i], save.keeps_input(i));
  for (int i = 0; i < node.output_count; ++i) connect(outputs[i], save.keeps_output(i));
  nodes_.push_back(node);
}

void Recording::drop_last_node() {
  const Node& node = nodes_.back();
  std::destroy_n(node.edges, node.input_count + node.output_count);
  node.type->destroy(node.op);
  nodes_.pop_back();
}

}  // namespace spool::detail
