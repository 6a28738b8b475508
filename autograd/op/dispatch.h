// The parts of an op's call, for code that runs ops later than they were called.
#pragma once

#include "autograd/op/observer.h"
#include "core/memory/pending.h"

namespace spool::detail {

/// While it is ThreadState::queue, it is offered each op of the thread before that runs.
class OpQueue {
 public:
  /// Returns false for an op that must run now. Otherwise it has made `outputs`, which may be
  /// pending.
  virtual bool accept(const OpType& type, const void* op, Inputs inputs,
                      std::span<const TensorSpec> specs, std::span<Tensor> outputs) = 0;

 protected:
  ~OpQueue() = default;
};

/// A break, after which this thread's ops run as they are called, for as long as it exists.
class OpsAtOnce {
 public:
  explicit OpsAtOnce(std::string_view cause) {
    if (work_) work_->finish(cause);
  }

 private:
  PendingWork* work_ = PendingWork::of_this_thread();
  ScopedValue<PendingWork*> no_work_{PendingWork::of_this_thread(), nullptr};
  ScopedValue<OpQueue*> no_queue_{this_thread().queue, nullptr};
};

struct ForwardAccess {
  /// An input whose bit is in `overwritable` may be overwritten if nothing else refers to it.
  static Forward make(const OpType& type, Inputs inputs, std::span<const TensorSpec> specs,
                      std::span<Tensor> outputs, unsigned overwritable,
                      kernels::KeptForms* kept = nullptr) {
    return {type, inputs, specs, outputs, overwritable, kept};
  }
  /// Lets the op write into outputs that are defined already, whoever else refers to their storage.
  static void entrust_outputs(Forward& call) { call.has_given_outputs_ = true; }
  /// Those of input 1, for a product whose weights will be used again.
  static kernels::KeptForms* kept(const Forward& call) { return call.kept_; }

  /// Makes every output of `call`, under this thread's observers.
  static void run(const void* op, Forward& call);
};

/// Runs `work` as the forward rule of `call`: observers see it as one op, and no tape sees into it.
void run_as_forward(const OpCall& call, FunctionRef<void()> work);

}  // namespace spool::detail
