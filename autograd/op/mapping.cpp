#include "autograd/op/mapping.h"

#include <spool/tape.h>

#include <algorithm>

#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool::detail {
namespace {

/// The keeper of a mapped tensor's storage.
struct Mapped {
  uint64_t mapping;
  uint64_t id;  ///< A handle with another one has been detached.
  mutable Tensor examples;
};

const Mapped& mapped(const Tensor& x) {
  return *static_cast<const Mapped*>(TensorAccess::storage(x).keeper.get());
}

}  // namespace

Mapping* Mapping::of(Inputs tensors) {
  if (std::ranges::none_of(tensors, TensorAccess::is_mapped)) return nullptr;
  for (Mapping* open = this_thread().mapping; open; open = open->enclosing_) {
    if (std::ranges::any_of(tensors, [&](const Tensor& x) { return open->maps(x); })) return open;
  }
  fail("vmap",
       "a tensor that it maps is used after its function has returned, on another thread, or by a "
       "gradient rule that reads values; return it from the function, or pass it to the rule");
}

Tensor Mapping::examples_of(const Tensor& x, bool is_last_use) {
  const Mapped& kept = mapped(x);
  Tensor examples =
      is_last_use && TensorAccess::is_sole_owner(x) ? std::move(kept.examples) : kept.examples;
  return kept.id == TensorAccess::id(x) ? std::move(examples) : detach(std::move(examples));
}

bool Mapping::maps(const Tensor& x) const {
  return TensorAccess::is_mapped(x) && mapped(x).mapping == id_;
}

Tensor Mapping::wrap(Tensor examples, const Shape& shape) const {
  Tensor x = TensorAccess::without_memory(shape, examples.dtype(), TensorAccess::memory(examples));
  Storage& storage = TensorAccess::storage(x);
  storage.readiness = Readiness::mapped;
  storage.keeper = std::make_shared<Mapped>(Mapped{id_, TensorAccess::id(x), std::move(examples)});
  return x;
}

}  // namespace spool::detail
