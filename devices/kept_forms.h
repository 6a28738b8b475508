#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "core/function_ref.h"
#include "core/memory/memory.h"

namespace spool::kernels {

/// What CPU kernels have derived from one operand that does not change, such as a filter's packed
/// panels, for later launches to use again. Threads may share it, and none waits for another.
class KeptForms {
 public:
  /// A literal that names the kind of form, and every number that its bytes depend on.
  struct Key {
    const char* kind;
    std::array<int64_t, 17> numbers = {};
    bool operator==(const Key&) const = default;
  };
  /// Must not outlive the object that gave it.
  using Form = std::shared_ptr<const detail::Scratch<std::byte>>;
  using Fill = detail::FunctionRef<void(std::byte*)>;

  /// Once the forms are many times the operand's size, further ones serve one launch each.
  explicit KeptForms(int64_t operand_bytes) : limit_(16 * operand_bytes + (1 << 16)) {}
  KeptForms(const KeptForms&) = delete;
  KeptForms& operator=(const KeptForms&) = delete;
  ~KeptForms();

  /// `fill` writes the form if it is not there. Threads that miss it at once each write their own.
  Form find(const Key& key, int64_t bytes, Fill fill);

 private:
  struct Entry;

  std::atomic<const Entry*> newest_ = nullptr;
  int64_t limit_;
};

/// `kept->find`, or a form for one launch if `kept` is null.
KeptForms::Form find_or_make(KeptForms* kept, const KeptForms::Key& key, int64_t bytes,
                             KeptForms::Fill fill);

}  // namespace spool::kernels
