// The flat list of nodes behind a Tape. Tensors never point at it; it knows them by identity.
#pragma once

#include <spool/op.h>

#include <memory_resource>

#include "autograd/op/thread_state.h"
#include "autograd/tape/open_tapes.h"
#include "autograd/tape/slot_table.h"
#include "core/tensor_access.h"

namespace spool::detail {

class Elision;

/// One input or output of a recorded op.
struct Edge {
  Tensor value;  ///< Undefined unless saved, but its spec is remembered either way.
  int64_t slot;  ///< Where its gradient gathers; no_slot if it is not tracked.
};

struct Node {
  const OpType* type;
  void* op;
  Edge* edges;  ///< The inputs, then the outputs.
  int input_count;
  int output_count;
  bool is_watch = false;  ///< Its output's gradient is asked for, so it outlasts the sweep.

  std::span<const Edge> inputs() const { return {edges, edges + input_count}; }
  std::span<const Edge> outputs() const {
    return {edges + input_count, edges + input_count + output_count};
  }
};

/// Slots of tensors that depend on what is watched, by ops that were not recorded.
struct Gap {
  enum Cause : uint8_t { thread, capture, second_run };

  int64_t begin;
  int64_t end;
  Cause cause;
  const char* op = nullptr;  ///< The one whose function a capture left.
};

/// What an op's `save` keeps when the inputs with a bit in `wanted` need gradients.
class SavePlan {
 public:
  SavePlan(const OpType& type, const void* op, uint64_t wanted) : save_(wanted) {
    if (type.save) type.save(op, save_);
  }

  static uint64_t bit(int index) { return Save::bit(index); }
  bool keeps_input(int index) const { return (save_.inputs_ & bit(index)) != 0; }
  bool keeps_output(int index) const { return (save_.outputs_ & bit(index)) != 0; }

 private:
  Save save_;
};

class Recording : public ThreadLink<Recording, &ThreadState::innermost> {
 public:
  /// Opens it on this thread, tracking the parameter values with these identities.
  explicit Recording(std::vector<uint64_t> parameter_ids = {});
  virtual ~Recording();

  /// Stops recording, and keeps the nodes.
  void close();
  /// False for the recording of a jvp.
  virtual bool keeps_nodes() const { return true; }
  bool is_open() const { return open_; }
  uint64_t serial() const { return serial_; }

  int64_t slot_count() const { return slots_.size(); }
  int64_t slot_of(uint64_t id) const { return slots_.find(id); }
  /// For a jvp, all that has a tangent shares slot 0, so that nothing grows.
  int64_t slot_of(const Tensor& x) const {
    return TensorAccess::tangent(x) && has_tangent(x) ? 0 : slot_of(TensorAccess::id(x));
  }
  bool tracks(const Tensor& x) const { return slot_of(x) != no_slot; }

  /// Refuses a tensor of a vmap that began later, since this sees only the ops on its examples.
  void require_within_reach(const Tensor& x) const;
  /// Tracks `x` and all its copies.
  void track(const Tensor& x) { slots_.insert(TensorAccess::id(x)); }
  /// Tracks and returns an alias of `x`.
  Tensor watch(const Tensor& x);

  uint64_t opened_at() const { return opened_at_; }
  /// Whether another thread made `x` from what this may follow, while this was open.
  bool has_missed(const Tensor& x) const {
    return TensorAccess::stamp(x) != 0 && was_made_elsewhere_since(x, opened_at_);
  }
  /// Makes this the second run of a function that `first` has as a node, and whose inputs this
  /// tracks. All else that `first` tracks is then missed too.
  void repeat_from(const Recording& first) { first_run_ = &first; }
  /// Whether `x` is missed and not yet tracked.
  bool must_admit(const Tensor& x) const {
    return (has_missed(x) || (first_run_ && first_run_->tracks(x))) && !tracks(x);
  }
  /// Tracks a missed tensor as a gap. Call it on whatever is about to be used.
  void admit(const Tensor& x) {
    if (must_admit(x)) admit_missed(x);
  }

  /// Call this on every recording before `record` on any, since they may save the outputs.
  virtual void expect(Inputs /*inputs*/, std::span<Tensor> /*outputs*/) const {}
  /// Appends a node if any input is tracked and any output is floating.
  void record(const OpType& type, const void* op, Inputs inputs, std::span<Tensor> outputs);
  /// Which inputs are tracked, as bits for SavePlan.
  uint64_t tracked_bits(Inputs inputs) const;

  std::span<const Node> nodes() const { return nodes_; }
  void drop_last_node();
  std::span<const Gap> gaps() const { return gaps_; }

  /// Until the end, what ops make joins a gap, and what they use goes to `elision`. These nest.
  void begin_elision(Elision& elision);
  void end_elision();
  Elision* elision() const { return elided_.empty() ? nullptr : elided_.back().elision; }
  /// Tells that elision which of `tensors` were tracked before it began.
  void report_uses(Inputs tensors) const;

 protected:
  virtual bool has_tangent(const Tensor& /*x*/) const { return false; }
  /// What `record` does with such an op, outside an elision.
  virtual void append(const OpType& type, const void* op, Inputs inputs, std::span<Tensor> outputs,
                      uint64_t wanted);
  Edge edge_to(const Tensor& x, bool saved) const {
    return {saved ? x : TensorAccess::without_values(x), slot_of(x)};
  }
  /// Other threads then refuse `x` while this is open.
  void bind(Tensor& x) const;

 private:
  struct Elided {
    Elision* elision;
    int64_t first_slot;
  };

  void admit_missed(const Tensor& x);
  void track_outputs(std::span<Tensor> outputs, bool bound_to_thread);

  uint64_t serial_;
  uint64_t opened_at_ = 0;
  bool open_ = true;
  const Recording* first_run_ = nullptr;
  SlotTable slots_;
  std::pmr::monotonic_buffer_resource arena_{tape_memory()};
  std::pmr::vector<Node> nodes_{tape_memory()};
  std::vector<Gap> gaps_;
  std::vector<Elided> elided_;
};

/// Calls `visit` on each recording that sees this thread's ops, innermost first.
template <class Visit>
void for_each_visible(const ThreadState& state, const Visit& visit) {
  for (Recording* recording = state.innermost;
       recording && recording->serial() > state.paused_through;
       recording = recording->enclosing()) {
    visit(*recording);
  }
}

/// Refuses a gradient that would pass through `gap`.
[[noreturn]] void throw_lost_gradient(const Gap& gap);

}  // namespace spool::detail
