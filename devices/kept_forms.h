#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/function_ref.h"
#include "core/memory/memory.h"

namespace spool::kernels {

/// What CPU kernels have derived from one operand that does not change, such as a filter's packed
/// panels, for later launches to use again. Threads may share it.
class KeptForms {
 public:
  /// A literal that names the kind of form, and every number that its bytes depend on.
  struct Key {
    const char* kind;
    std::array<int64_t, 16> numbers = {};
    bool operator==(const Key&) const = default;
  };
  using Form = std::shared_ptr<const detail::Scratch<std::byte>>;

  /// The oldest forms go when all together are many times the operand's size.
  explicit KeptForms(int64_t operand_bytes) : limit_(16 * operand_bytes + (1 << 16)) {}

  /// `fill` writes the form if it is not there. It must not call this.
  Form find(const Key& key, int64_t bytes, detail::FunctionRef<void(std::byte*)> fill);

 private:
  struct Entry {
    Key key;
    int64_t bytes;
    Form form;
  };

  detail::ForkSafeMutex mutex_;
  std::vector<Entry> entries_;
  int64_t limit_;
  int64_t bytes_ = 0;
};

}  // namespace spool::kernels
