#include "tests/support/kernel_choice.h"

#include <doctest/doctest.h>
#include <hwy/targets.h>
#include <spool/runtime.h>

#include "autograd/op/thread_state.h"

namespace spool::testing {
namespace {

class AtScopeEnd {
 public:
  explicit AtScopeEnd(void (*restore)()) : restore_(restore) {}
  AtScopeEnd(const AtScopeEnd&) = delete;
  AtScopeEnd& operator=(const AtScopeEnd&) = delete;
  ~AtScopeEnd() { restore_(); }

 private:
  void (*restore_)();
};

}  // namespace

void with_portable_kernels(Action action) {
  const detail::ScopedValue portable(kernels::settings().tuned, false);
  action();
}

void with_threads(int count, Action action) {
  const AtScopeEnd restore([] { set_num_threads(0); });
  set_num_threads(count);
  action();
}

void for_each_simd_target(Action action) {
  const AtScopeEnd restore([] { hwy::SetSupportedTargetsForTest(0); });
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    INFO("SIMD target ", std::string(hwy::TargetName(target)));
    action();
  }
}

std::string paths_taken(Action action) {
  const kernels::PathLog log;
  action();
  std::string paths;
  for (const kernels::Path path : log.paths()) {
    if (!paths.empty()) paths += ' ';
    paths += path;
  }
  return paths;
}

int64_t peak_of(Action action, Device device) {
  detail::Memory& memory = kernels::backend(device).memory();
  const int64_t before = memory_stats(device).live_bytes;
  memory.take_recent_peak();
  action();
  return memory.take_recent_peak() - before;
}

}  // namespace spool::testing
