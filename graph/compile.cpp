#include <spool/compile.h>

#include "autograd/tape/recording.h"
#include "graph/record/recorder.h"

namespace spool {
namespace graph {
namespace {

/// An outer tape would keep every value, and an outer compiled call records the ops already.
bool gives_way() {
  bool has_tape = false;
  detail::for_each_visible(detail::this_thread(),
                           [&](const detail::Recording&) { has_tape = true; });
  return has_tape || detail::PendingWork::of_this_thread() || !Recorder::is_only_profiled();
}

std::vector<Tensor> call_recorded(const Function& f, const std::vector<Tensor>& inputs,
                                  Planner& planner) {
  const auto recorder = std::make_shared<Recorder>(planner);
  std::vector<Tensor> outputs;
  try {
    const detail::ScopedValue queue(detail::this_thread().queue, recorder.get());
    const detail::ScopedValue work(detail::PendingWork::of_this_thread(), recorder.get());
    outputs = f(inputs);
  } catch (...) {
    recorder->close();  // Eager code would have done all that came before the throw.
    throw;
  }
  recorder->close();
  return outputs;
}

}  // namespace
}  // namespace graph

Function compile(const Function& f) {
  return [f, planner = std::make_shared<graph::Planner>()](const std::vector<Tensor>& inputs) {
    return graph::gives_way() ? f(inputs) : graph::call_recorded(f, inputs, *planner);
  };
}

}  // namespace spool
