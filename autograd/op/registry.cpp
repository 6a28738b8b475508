#include "autograd/op/registry.h"

#include <atomic>

#include "autograd/op/builtin_ops.h"
#include "core/fail.h"
#include "core/fork_safe_mutex.h"

namespace spool {
namespace {

class Registry {
 public:
  Registry() {
    for (detail::OpType* type : detail::builtin_ops()) add(*type);
  }

  void add(detail::OpType& type) {
    const std::scoped_lock lock(mutex_);
    if (type.registered) return;
    for (const std::string& name : names_) {
      if (name == type.name) detail::fail(name, "another op is already registered by this name");
    }
    names_.emplace_back(type.name);
    std::atomic_ref(type.registered).store(true, std::memory_order_release);
  }

  std::vector<std::string> names() const {
    const std::scoped_lock lock(mutex_);
    return names_;
  }

 private:
  mutable detail::ForkSafeMutex mutex_;
  std::vector<std::string> names_;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

}  // namespace

void detail::register_op_type(OpType& type) { registry().add(type); }

void detail::require_registered(OpType& type) {
  const std::atomic_ref registered(type.registered);
  if (registered.load(std::memory_order_acquire)) return;
  registry();
  if (!registered.load(std::memory_order_acquire)) {
    fail(type.name, "the op is not registered; call register_op<YourOp>() once before using it");
  }
}

std::vector<std::string> registered_ops() { return registry().names(); }

}  // namespace spool
