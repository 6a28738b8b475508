// What the engine knows of vmap, which is in ops/transforms.
//
// Inside it, a mapped tensor has the shape of one example and no values of its own. It stands for
// its *examples*, a tensor with one more axis in front. Tapes that were opened inside record ops on
// the former, and those outside record the ops that are run on the latter.
#pragma once

#include <spool/function.h>
#include <spool/op.h>

#include "autograd/op/thread_state.h"
#include "core/function_ref.h"

namespace spool::detail {

using TensorsFunction = FunctionRef<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// One call of a mapped function, open on this thread while it exists.
class Mapping {
 public:
  /// The innermost that maps any of `tensors`, or null. Refuses a tensor that has left its own.
  static Mapping* of(Inputs tensors);
  /// The examples of a mapped tensor. With `is_last_use`, they may be moved out of it.
  static Tensor examples_of(const Tensor& x, bool is_last_use = false);

  Mapping* enclosing() const { return enclosing_; }
  /// Tapes with a lower one are outside.
  uint64_t serial() const { return serial_; }
  uint64_t id() const { return id_; }
  int64_t count() const { return count_; }

  bool maps(const Tensor& x) const;
  /// The mapped tensor of `shape` that stands for `examples`.
  Tensor wrap(Tensor examples, const Shape& shape) const;

  /// Makes the mapped outputs of an op. `overwritable` is as for ForwardAccess::make.
  virtual void run(const OpType& type, const void* op, Inputs inputs,
                   std::span<const TensorSpec> specs, std::span<Tensor> outputs,
                   unsigned overwritable) const = 0;
  /// Calls a user's gradient rule. If that reads mapped values, it is called for each example.
  virtual std::vector<Tensor> call_rule(TensorsFunction rule,
                                        const std::vector<Tensor>& arguments) const = 0;

 protected:
  /// With the `id` of one that has ended, the tensors of that can be used again.
  explicit Mapping(int64_t count, uint64_t id = 0) : id_(id ? id : serial_), count_(count) {}
  ~Mapping() = default;

 private:
  Mapping* enclosing_ = this_thread().mapping;
  ScopedValue<Mapping*> open_{this_thread().mapping, this};
  uint64_t serial_ = this_thread().next_serial();
  uint64_t id_;
  int64_t count_;
};

}  // namespace spool::detail
