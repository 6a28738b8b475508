#include "autograd/op/registry.h"

#include <algorithm>
#include <atomic>

#include "core/fail.h"
#include "core/fork_safe_mutex.h"

namespace spool::detail {
namespace {

struct UserOps {
  ForkSafeMutex mutex;
  std::vector<std::string> names;
};

UserOps& user_ops() {
  static UserOps& ops = *new UserOps;
  return ops;
}

}  // namespace

void register_op_type(OpType& type) {
  auto& [mutex, names] = user_ops();
  const std::scoped_lock lock(mutex);
  if (type.registered) return;
  if (std::ranges::count(names, type.name) > 0) {
    fail(type.name, "another op of yours is already registered by this name");
  }
  names.emplace_back(type.name);
  std::atomic_ref(type.registered).store(true, std::memory_order_release);
}

void require_registered(OpType& type) {
  if (std::atomic_ref(type.registered).load(std::memory_order_acquire)) return;
  fail(type.name, "the op is not registered; call register_op<YourOp>() once before using it");
}

std::vector<std::string> user_op_names() {
  const std::scoped_lock lock(user_ops().mutex);
  return user_ops().names;
}

}  // namespace spool::detail
