#include "graph/record/recorder.h"

#include <spool/profiler.h>
#include <spool/tape.h>

#include <algorithm>
#include <ranges>

#include "autograd/op/exact_products.h"
#include "autograd/op/views.h"
#include "core/fail.h"
#include "graph/switches.h"

namespace spool::graph {
namespace {

/// Bounds the memory that the nodes themselves take.
constexpr std::size_t most_waiting_ops = 1 << 14;
/// Waiting costs a small op about as much as running does.
constexpr int most_small_ops = 64;

template <class Count>
void for_each_profile(const Count& count) {
  for (auto* observer = detail::this_thread().observer; observer;
       observer = observer->enclosing()) {
    if (CompileProfile* profile = observer->compile_profile()) count(*profile);
  }
}

/// The right side of a matmul may well be data, and so counts only if it is a parameter.
bool has_fixed_weights(const OpType& type, Inputs inputs) {
  const bool has_weights = type.name == std::string_view("conv") ||
                           (type.name == std::string_view("matmul") &&
                            TensorAccess::stamp(inputs[1]) == detail::parameter_stamp);
  return has_weights && TensorAccess::is_ready(inputs[1]) && !detail::this_thread().backward_of &&
         !is_tracked(inputs[1]);
}

/// A large result is not made early even by an op that fuses with nothing. Integers are mostly
/// indices, whose check would soon need them. Kept weights gain even in the cache.
bool gains_from_waiting(const OpType& type, Inputs inputs, std::span<const TensorSpec> specs) {
  if (specs[0].dtype == DType::i64 || specs[0].dtype == DType::i32) return false;
  int64_t read = 0;
  int64_t written = 0;
  for (const Tensor& x : inputs) read += detail::byte_size(x.spec());
  for (const TensorSpec& spec : specs) written += detail::byte_size(spec);
  return written + (type.row_rule ? read : 0) >= switches.least_bytes ||
         (written + read >= switches.least_bytes / 8 && has_fixed_weights(type, inputs));
}

}  // namespace

bool Recorder::is_only_profiled() {
  for (auto* observer = detail::this_thread().observer; observer;
       observer = observer->enclosing()) {
    if (!observer->compile_profile()) return false;
  }
  return true;
}

bool Recorder::is_waiting(const Tensor& x) const {
  const detail::Storage& storage = TensorAccess::storage(x);
  return storage.readiness == detail::Readiness::pending &&
         storage.keeper.get() == static_cast<const PendingWork*>(this);
}

const char* Recorder::reason_to_run_now(const OpType& type, Inputs inputs,
                                        std::span<const TensorSpec> specs) const {
  if (!type.is_built_in()) return "is an op of yours";
  if (type.cannot_wait || specs.empty()) return "cannot wait";
  if (!specs[0].device.is_cpu() || !(inputs.empty() || inputs[0].device().is_cpu()))
    return "uses a GPU";
  // Its two runs must give the same bits.
  if (detail::this_thread().journal) return "is inside recompute";
  // Their owner may change them as soon as the op returns.
  for (const Tensor& x : inputs) {
    if (TensorAccess::storage(x).borrowed) return "reads memory of yours";
  }
  if (detail::this_thread().observer != observer_ || detail::ExactProducts::is_on())
    return "is being checked";
  return nullptr;
}

bool Recorder::accept(const OpType& type, const void* op, Inputs inputs,
                      std::span<const TensorSpec> specs, std::span<Tensor> outputs) {
  if (!type.forward) return false;  // It only makes views.
  bool has_waiting_input = false;
  for (const Tensor& x : inputs) {
    if (is_waiting(x)) {
      has_waiting_input = true;
    } else {
      TensorAccess::wait_for(x);
    }
  }
  const auto is_unmade = [&](std::size_t i) {
    return !outputs[i].defined() && specs[i].shape.numel() > 0;
  };
  const auto lacks_an_output = [&] {
    return std::ranges::any_of(std::views::iota(0UL, specs.size()), is_unmade);
  };
  if (type.view && has_waiting_input && lacks_an_output()) type.view(op, {inputs, specs, outputs});
  if (!specs.empty() && !lacks_an_output()) return false;

  const char* reason = reason_to_run_now(type, inputs, specs);
  const bool gains = !reason && gains_from_waiting(type, inputs, specs);
  if (gains) small_ops_ = 0;
  if (!reason && !gains && has_waiting_input && ++small_ops_ > most_small_ops)
    reason = "ends a long run of small ops";
  if (reason || (!gains && !has_waiting_input)) {
    if (has_waiting_input) finish(fmt::format("{} {}", type.name, reason));
    for_each_profile([](CompileProfile& profile) { ++profile.eager_ops; });
    return false;
  }
  if (type.view && !has_waiting_input) type.view(op, {inputs, specs, outputs});
  if (!lacks_an_output()) return false;

  const std::scoped_lock lock(mutex_);
  if (graph_->nodes.size() >= most_waiting_ops) run_graph("too many ops were waiting");
  // Another thread may have had them computed meanwhile, and failed.
  for (const Tensor& x : inputs) {
    if (!is_waiting(x)) TensorAccess::wait_for(x);
  }
  append(type, op, inputs, specs, outputs);
  return true;
}

void Recorder::append(const OpType& type, const void* op, Inputs inputs,
                      std::span<const TensorSpec> specs, std::span<Tensor> outputs) {
  Graph& graph = *graph_;
  if (graph.nodes.empty()) bytes_taken_ = 0;
  const auto first_value = static_cast<int32_t>(graph.values.size());
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (outputs[i].defined()) continue;
    outputs[i] = specs[i].shape.numel() > 0
                     ? graph.new_value(specs[i], shared_from_this())
                     : TensorAccess::allocate(specs[i].shape, specs[i].dtype);
  }
  Node& node = graph.nodes.emplace_back();
  node = graph.make_node(type, op, inputs, outputs);
  for (Tensor& y : node.outputs) {
    if (TensorAccess::is_ready(y) || TensorAccess::storage(y).number < first_value) {
      y = TensorAccess::without_values(y);
    }
  }
  node.has_fixed_weights = has_fixed_weights(type, inputs);
}

void Recorder::make_room(int64_t bytes) {
  constexpr int64_t most_bytes = 256 << 10;
  bytes_taken_ += bytes;
  if (bytes_taken_ > most_bytes) finish("a large tensor was made at once");
}

void Recorder::run_graph(std::string_view cause) {
  Graph& graph = *graph_;
  if (graph.nodes.empty()) return;
  const detail::ScopedValue running(PendingWork::of_this_thread(), nullptr);
  detail::ThreadState& state = detail::this_thread();
  const detail::ScopedValue observer(state.observer, is_only_profiled() ? state.observer : nullptr);
  try {
    const bool was_planned = planner_.run(graph);
    for_each_profile([&](CompileProfile& profile) {
      ++(was_planned ? profile.plans_reused : profile.plans_made);
      if (!cause.empty()) ++profile.breaks[std::string(cause)];
    });
  } catch (...) {
    graph.clear();
    throw;
  }
  graph.clear();
}

void Recorder::finish(std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  if (graph_) run_graph(cause);
}

void Recorder::close() {
  const std::scoped_lock lock(mutex_);
  try {
    run_graph({});
  } catch (...) {
    graph_.reset();
    throw;
  }
  graph_.reset();
}

}  // namespace spool::graph
