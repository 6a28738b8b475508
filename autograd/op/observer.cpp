#include "autograd/op/observer.h"

namespace spool::detail {

void run_observed(OpObserver* observer, const OpCall& call, FunctionRef<void()> run) {
  if (observer) {
    observer->observe(call, [&] { run_observed(observer->enclosing(), call, run); });
  } else {
    run();
  }
}

}  // namespace spool::detail
