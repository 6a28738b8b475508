// The way of every op call: check, run the forward rule, record.
#include "autograd/op/dispatch.h"

#include <algorithm>

#include "autograd/op/mapping.h"
#include "autograd/op/registry.h"
#include "autograd/op/views.h"
#include "autograd/tape/recording.h"
#include "core/fail.h"
#include "devices/backend.h"

namespace spool {

using detail::fail;
using detail::TensorAccess;

namespace {

bool take_over(const Tensor& input, const TensorSpec& spec, Tensor& output) {
  if (!TensorAccess::is_sole_owner(input) || input.spec() != spec) return false;
  TensorAccess::storage(input).derived.reset();
  output = input;
  TensorAccess::renew_identity(output);
  return true;
}

}  // namespace

const Tensor& Forward::input(int index) const {
  if (index < 0 || index >= input_count()) fail(type_.name, "it has no input {}", index);
  return inputs_[index];
}

const TensorSpec& Forward::output_spec(int index) const {
  if (index < 0 || index >= std::ssize(specs_)) fail(type_.name, "it has no output {}", index);
  return specs_[index];
}

void Forward::require_dtype(int index, DType dtype) const {
  if (output_spec(index).dtype != dtype) {
    fail(type_.name, "forward asked for output {} as dtype {}, but infer gave {}", index, dtype,
         specs_[index]);
  }
}

// The one place that decides whether an input's buffer is reused.
void* Forward::output_data(int index) {
  const TensorSpec& spec = output_spec(index);
  Tensor& output = outputs_[index];
  if (has_given_outputs_) return TensorAccess::writable(output);
  if (output.defined() && output.numel() > 0 && !TensorAccess::is_sole_owner(output) &&
      !(index == 0 && has_reused_input_)) {
    fail(type_.name, "forward cannot write into output {} after giving it with set_output", index);
  }
  for (int i = 0; index == 0 && !output.defined() && i < std::min(input_count(), 32); ++i) {
    if ((overwritable_ >> i & 1U) != 0) has_reused_input_ = take_over(inputs_[i], spec, output);
  }
  if (type_.updates_in_place && !output.defined()) take_over(inputs_[index], spec, output);
  if (!output.defined()) {
    output = TensorAccess::allocate(spec.shape, spec.dtype, kernels::backend(spec.device).memory());
  }
  return TensorAccess::writable(output);
}

void Forward::set_output(int index, Tensor value) {
  if (value.spec() != output_spec(index)) {
    fail(type_.name, "forward gave {} as output {}, but infer gave {}", value.spec(), index,
         specs_[index]);
  }
  TensorAccess::renew_identity(value);
  outputs_[index] = std::move(value);
  if (index == 0) has_reused_input_ = false;
}

namespace detail {
namespace {

// An input that some tape will save must survive the forward rule.
unsigned unsaved_overwritable_inputs(const ThreadState& state, const OpType& type, const void* op,
                                     Inputs inputs) {
  unsigned bits = type.overwritable_inputs;
  if (bits == 0) return 0;
  for_each_visible(state, [&](const Recording& recording) {
    const uint64_t wanted = recording.tracked_bits(inputs);
    if (wanted == 0 || recording.elision()) return;
    const SavePlan save(type, op, wanted);
    for (int i = 0; i < std::min<int64_t>(std::ssize(inputs), 32); ++i) {
      if (save.keeps_input(i)) bits &= ~(1U << i);
    }
  });
  return bits;
}

/// Calls `run` under `observer` and those that enclose it.
void run_observed(OpObserver* observer, const OpCall& call, FunctionRef<void()> run) {
  if (observer) {
    observer->observe(call, [&] { run_observed(observer->enclosing(), call, run); });
  } else {
    run();
  }
}

// A child that is forked while another thread first makes one of these would wait for it for ever.
[[maybe_unused]] const bool singletons_exist = [] {
  user_op_names();
  kernels::backend(Device::cpu()).memory();
  tape_memory();
  return !is_open_anywhere(0);
}();

}  // namespace

void check_call(OpType& type, Inputs inputs) {
  require_registered(type);
  const ThreadState& state = this_thread();
  for (const Tensor& x : inputs) {
    if (!x.defined()) {
      fail(type.name, "input {} is undefined: it was moved from, or never given a value",
           &x - inputs.data());
    }
    if (x.device() != inputs.front().device()) {
      fail(type.name, "its inputs are on different devices, {} and {}; move one with to(x, device)",
           inputs.front().device(), x.device());
    }
    const uint64_t tape = TensorAccess::tape(x);
    if (tape != 0 && !state.issued(tape) && state.paused_through == 0 && is_open_anywhere(tape)) {
      fail(type.name,
           "an input is tracked by a tape on another thread, so its gradient would be lost; call "
           "the op on that thread, or detach the tensor");
    }
  }
}

void run_as_forward(const OpCall& call, FunctionRef<void()> work) {
  ThreadState& state = this_thread();
  const auto unseen = [&] {
    const ScopedValue unrecorded(state.paused_through, state.next_serial());
    const ScopedValue unobserved(state.observer, nullptr);
    const ScopedValue unqueued(state.queue, nullptr);
    const ScopedValue unmapped(state.mapping, nullptr);
    work();
  };
  if (state.observer) {
    run_observed(state.observer, call, unseen);
  } else {
    unseen();
  }
}

void ForwardAccess::run(const void* op, Forward& call) {
  const OpType& type = call.type_;
  const Inputs inputs = call.inputs_;
  const std::span<const TensorSpec> specs = call.specs_;
  const std::span<Tensor> outputs = call.outputs_;
  const auto lacks_an_output = [&] {
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (!outputs[i].defined() && specs[i].shape.numel() > 0) return true;
    }
    return false;
  };
  const Device device = specs.empty() && inputs.empty() ? Device::cpu() : call.device();
  run_as_forward({type, op, device, inputs, outputs}, [&] {
    if (type.view && lacks_an_output()) type.view(op, {inputs, specs, outputs});
    // A built-in op without outputs checks its inputs.
    const bool is_check = outputs.empty() && type.is_built_in() && !type.view;
    if (is_check || lacks_an_output()) type.forward(op, call);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i].defined()) continue;
      if (specs[i].shape.numel() > 0) fail(type.name, "forward did not produce output {}", i);
      call.output_data(i);
    }
  });
}

void run_op(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
            std::span<Tensor> outputs) {
  ThreadState& state = this_thread();
  const bool is_stamped = std::ranges::any_of(inputs, [&](const Tensor& x) {
    const uint64_t tape = TensorAccess::tape(x);
    return TensorAccess::stamp(x) != 0 || (tape != 0 && !state.issued(tape));
  });
  // Otherwise no tape can have missed an input, since every second run has a journal.
  if ((is_stamped || state.journal) &&
      std::ranges::any_of(specs, [](const TensorSpec& spec) { return is_floating(spec.dtype); })) {
    for_each_visible(state, [&](Recording& recording) {
      for (const Tensor& x : inputs) recording.admit(x);
    });
  }
  const Mapping* const mapping = Mapping::of(inputs);
  if (mapping) {
    mapping->run(type, op, inputs, specs, outputs,
                 unsaved_overwritable_inputs(state, type, op, inputs));
  } else if (!state.queue || !state.queue->accept(type, op, inputs, specs, outputs)) {
    Forward call = ForwardAccess::make(type, inputs, specs, outputs,
                                       unsaved_overwritable_inputs(state, type, op, inputs));
    ForwardAccess::run(op, call);
  }
  if (is_stamped) stamp_outputs(state, inputs, outputs);
  const uint64_t unseen_through = std::max(state.paused_through, mapping ? mapping->serial() : 0);
  // Outermost first, since jvp computes with the outputs as soon as it sees them.
  const auto record_from = [&](const auto& self, Recording* recording) -> void {
    if (!recording || recording->serial() <= unseen_through) return;
    recording->expect(inputs, outputs);
    self(self, recording->enclosing());
    recording->record(type, op, inputs, outputs);
  };
  record_from(record_from, state.innermost);
}

}  // namespace detail
}  // namespace spool
