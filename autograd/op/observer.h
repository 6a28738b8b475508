// How the profiler, the NaN detector and a trace watch the ops of a thread.
#pragma once

#include "autograd/op/attributes.h"
#include "autograd/op/thread_state.h"
#include "core/function_ref.h"

namespace spool {
struct CompileProfile;
}  // namespace spool

namespace spool::detail {

struct OpCall {
  const OpType& type;
  const void* op;
  Device device;
  Inputs inputs;
  std::span<const Tensor> outputs;  ///< Undefined until the op has run.
};

/// A public function that is made of other ops, such as layer_norm, which have just given `output`.
struct CompositeCall {
  const char* name;
  Attributes attributes;
  Inputs inputs;
  const Tensor& output;
};

/// What an export must know of a parameter, beyond its name.
enum class ParameterKind : uint8_t { trained, dense_weight, untrained };

/// Sees each op that its thread runs while it exists, but for those inside another's `forward`.
class OpObserver : public ThreadLink<OpObserver, &ThreadState::observer> {
 public:
  OpObserver() : ThreadLink(this) {}
  virtual ~OpObserver() = default;

  /// Must call `run` once. An input may hold the output's values afterwards.
  virtual void observe(const OpCall& call, FunctionRef<void()> run) = 0;
  virtual void observe_whole(const CompositeCall& /*call*/) {}
  virtual void observe_parameter(const std::string& /*name*/, ParameterKind /*kind*/,
                                 const Tensor& /*value*/) {}
  /// Where `compile` counts what it does. It gives way to an observer that has none, which so sees
  /// each op as it is called.
  virtual CompileProfile* compile_profile() { return nullptr; }
};

/// Tells observers that `output` is a composite of `inputs`, and returns it. `settings` are as for
/// Attributes::add_each.
template <class... Settings>
Tensor as_composite(const char* name, Tensor output, std::initializer_list<Tensor> inputs,
                    std::string_view names, const Settings&... settings) {
  for (OpObserver* observer = this_thread().observer; observer; observer = observer->enclosing()) {
    CompositeCall call{name, {}, inputs, output};
    call.attributes.add_each(names, settings...);
    observer->observe_whole(call);
  }
  return output;
}

}  // namespace spool::detail
